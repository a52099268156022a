"""Terminal modes for the keys that are pressed while a turn runs."""

import os
import sys
import termios
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from deephost.frontends.cli.output.terminal import live_display


class _BracketedPaste:
    """Turns bracketed paste on and off.

    It is a display so that it restarts after a prompt, which turns it off.
    """

    def start(self) -> None:
        print("\x1b[?2004h", end="", file=sys.stderr, flush=True)

    def stop(self) -> None:
        print("\x1b[?2004l", end="", file=sys.stderr, flush=True)


@contextmanager
def no_echo(*, whole_lines: bool = True) -> Iterator[None]:
    """Turn off the terminal's echo. An echoed key, even `^C`, would move the cursor and spoil the next redraw."""
    with ExitStack() as cleanup:
        with suppress(OSError, termios.error):
            # Not from the background, nor in a pipe, where a pager may be setting the terminal too.
            if os.tcgetpgrp(sys.stdout.fileno()) == os.getpgrp():
                before = termios.tcgetattr(sys.stdout)
                mode = termios.tcgetattr(sys.stdout)
                mode[3] &= ~termios.ECHO if whole_lines else ~(termios.ECHO | termios.ICANON)
                termios.tcsetattr(sys.stdout, termios.TCSANOW, mode)
                cleanup.callback(termios.tcsetattr, sys.stdout, termios.TCSANOW, before)
        yield


@contextmanager
def unbuffered_keys() -> Iterator[None]:
    """Deliver each key at once, and a paste as one key. Ctrl-C still sends a signal."""
    with no_echo(whole_lines=False), live_display(_BracketedPaste()):
        yield
