"""Keys that are pressed while a turn runs."""

import os
import sys
import termios
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from deephost.frontends.cli.output.terminal import live_display


class _BracketedPaste:
    """Bracketed paste. A question's prompt turns it off, so it is started again after one."""

    def start(self) -> None:
        print("\x1b[?2004h", end="", file=sys.stderr, flush=True)

    def stop(self) -> None:
        print("\x1b[?2004l", end="", file=sys.stderr, flush=True)


@contextmanager
def no_echo(*, whole_lines: bool = True) -> Iterator[None]:
    """An echoed key, even `^C`, moves the cursor and spoils the next redraw. The next prompt shows it."""
    with ExitStack() as restoring:
        with suppress(OSError, termios.error):
            # Not from the background, nor in a pipe, where a pager may be setting the terminal too.
            if os.tcgetpgrp(sys.stdout.fileno()) == os.getpgrp():
                before, mode = termios.tcgetattr(sys.stdout), termios.tcgetattr(sys.stdout)
                mode[3] &= ~termios.ECHO if whole_lines else ~(termios.ECHO | termios.ICANON)
                termios.tcsetattr(sys.stdout, termios.TCSANOW, mode)
                restoring.callback(termios.tcsetattr, sys.stdout, termios.TCSANOW, before)
        yield


@contextmanager
def unbuffered_keys() -> Iterator[None]:
    """Each key can be read at once, and a pasted text as one. Ctrl-C is still a signal."""
    with no_echo(whole_lines=False), live_display(_BracketedPaste()):
        yield
