"""Ctrl-C while the `deephost` command is still importing ends it quietly. No other program is affected.

The command's own code comes too late for that, as Python first runs the package's `__init__`.
"""

import os
import signal
import sys


def _is_the_command() -> bool:
    program, *arguments = sys.argv or [""]
    if program == "-m":  # Until the module is found.
        return sys.orig_argv[-len(arguments) - 1] in ("deephost", "-mdeephost")
    return os.path.basename(program) == "deephost"


def _leave(*_: object) -> None:
    os._exit(130)  # An exception could be wrapped or swallowed by the module that is being imported.


def end() -> None:
    """From here on there may be something to clean up, so Ctrl-C raises as usual."""
    if signal.getsignal(signal.SIGINT) is _leave:
        signal.signal(signal.SIGINT, signal.default_int_handler)


if _is_the_command() and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
    signal.signal(signal.SIGINT, _leave)
