"""Runs a dummy turn in a forked child, so that a template can learn what its hosts will use."""

import os
import signal
from array import array
from collections.abc import Callable
from contextlib import AbstractContextManager

from deephost.process.keeper import run_and_exit

Rehearse = Callable[[AbstractContextManager[None]], None]
"""Runs the turn. What a host would do is inside its argument."""
Report = Callable[["array[int]"], None]

_MAX_SECONDS = 10


def observe(rehearse: Rehearse, observer: Callable[[Report], AbstractContextManager[None]]) -> "array[int]":
    """Return the numbers that `observer` reports from a child. None come if it fails."""
    reading, writing = os.pipe()

    def report(numbers: "array[int]") -> None:
        with open(writing, "wb") as pipe:
            pipe.write(numbers)

    def in_child() -> None:
        signal.alarm(_MAX_SECONDS)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        rehearse(observer(report))

    with open(reading, "rb") as pipe:
        try:
            if os.fork() == 0:
                run_and_exit(in_child)
        finally:
            os.close(writing)
        return array("Q", pipe.read())
