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
from deephost.process.keeper import run_and_exit, run_keeper

REQUEST_SIZE = 4096


class Forker:
    """Loads the libraries in a template process, and forks keepers from it."""

    def __init__(self, caller: int | None) -> None:
        """`caller` is the parent process, if this one must not outlive it."""
        self._caller = caller
        self.loaded: set[str] = set()

    def load(self, features: Sequence[str]) -> None:
        missing = [feature for feature in features if feature not in self.loaded]
        if not missing:
            return
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # An import may run a command and wait for it.
        if self._caller is not None:
            # Nothing reads the caller's socket during the seconds of loading, so poll for its death.
            signal.signal(signal.SIGALRM, self._exit_if_orphaned)
            signal.setitimer(signal.ITIMER_REAL, 0.25, 0.25)
        try:
            load_adapter().warm_up(missing)
        except Exception:
            traceback.print_exc()  # The host hits the same error, and reports it to its caller.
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

    def _exit_if_orphaned(self, *_: object) -> None:
        if os.getppid() != self._caller:
            os._exit(0)

    def fork(self, sockets: Sequence[int], close_inherited: Callable[[], None]) -> None:
        """Fork a keeper. The child first calls `close_inherited`, to close the template's descriptors."""
        try:
            child = os.fork()
        except OSError:
            traceback.print_exc()  # Closing its sockets tells the caller.
            return
        if child == 0:
            close_inherited()
            gc.enable()
            run_and_exit(partial(run_keeper, *sockets))
