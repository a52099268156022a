"""Runs a dummy turn in a forked child, so that a template can learn what its hosts will use."""

import os
import signal
from array import array
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager
from typing import BinaryIO

from deephost.process.keeper import run_and_exit, set_variables

Rehearse = Callable[[AbstractContextManager[None]], None]
"""Runs the turn. What a host would do is inside its argument."""
Report = Callable[["array[int]"], None]

_MAX_SECONDS = 10


def observe(
    rehearse: Rehearse, observer: Callable[[Report], AbstractContextManager[None]]
) -> Generator[BinaryIO, None, "array[int]"]:
    """Return the numbers that `observer` reports from a child without a runtime's variables. None come if it fails.

    It first yields the pipe that they come through, so that the template can do other work until then.
    """
    reading, writing = os.pipe()

    def report(numbers: "array[int]") -> None:
        with open(writing, "wb") as pipe:
            pipe.write(numbers)

    def in_child() -> None:
        os.close(reading)
        signal.alarm(_MAX_SECONDS)
        # The template has loaded these certificates, as a host will find.
        set_variables({name: value for name, value in os.environ.items() if name.startswith("SSL_CERT_")})
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        rehearse(observer(report))

    with open(reading, "rb") as pipe:
        try:
            if os.fork() == 0:
                run_and_exit(in_child)
        finally:
            os.close(writing)
        yield pipe
        return array("Q", pipe.read())
