"""A template's work: import and warm the libraries once, then fork a keeper for each host."""

import gc
import os
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from deephost.process.host import load_adapter
from deephost.process.keeper import keep, run_and_exit

REQUEST_SIZE = 4096


class Forker:
    def __init__(self, caller: int | None) -> None:
        """`caller` is the parent process, if this one must not outlive it."""
        self._caller = caller
        self.loaded: set[str] = set()

    def load(self, features: Sequence[str]) -> None:
        if not (missing := [feature for feature in features if feature not in self.loaded]):
            return
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # An import may run a command and wait for it.
        if self._caller is not None:
            # Loading takes seconds, in which nothing reads the socket that would tell of the caller's death.
            signal.signal(signal.SIGALRM, lambda *_: os.getppid() == self._caller or os._exit(0))
            signal.setitimer(signal.ITIMER_REAL, 0.25, 0.25)
        try:
            load_adapter().warm_up(missing)
        except Exception:
            traceback.print_exc()  # The host meets the same fault, and reports it to its caller.
        self.loaded.update(missing)
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel reaps ended keepers.
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        sys.stdout.flush()
        # A collection in a host would write to every shared object, and so copy its page.
        gc.freeze()

    def fork(self, sockets: Sequence[int], let_go: Callable[[], None]) -> None:
        """`let_go` closes, in the child, what is the template's alone."""
        try:
            child = os.fork()
        except OSError:
            traceback.print_exc()  # Closing its sockets tells the caller.
            return
        if child == 0:
            let_go()
            gc.enable()
            run_and_exit(partial(keep, *sockets))
