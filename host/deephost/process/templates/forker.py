"""A template's work: import and warm the libraries once, then fork a keeper for each host."""

import gc
import math
import os
import select
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from deephost.process.host import load_adapter
from deephost.process.keeper import run_and_exit, run_keeper
from deephost.process.templates.hot_code import pack_hot_code
from deephost.process.templates.pages import HostPages

REQUEST_SIZE = 4096
_MAX_PAUSE_SECONDS = 0.1


class Forker:
    """Loads the libraries in a template process, and forks keepers from it.

    It keeps one spare: a keeper and its host, forked before any caller has asked for them.
    """

    def __init__(
        self,
        caller: int | None,
        close_inherited: Callable[[], None],
        pages: HostPages | None = None,
        *,
        has_variables: bool = False,
    ) -> None:
        """`caller` is the parent process, if this one must not outlive it.

        Each child calls `close_inherited`, to close the template's descriptors. `pages` come from a parent
        template that has rehearsed. `has_variables` says that this process has the variables of its runtimes.
        """
        self._run_keeper = partial(run_keeper, has_variables=has_variables)
        self._close_inherited = close_inherited
        self._last_request = -math.inf
        self._spare: list[socket.socket] = []
        self._pages = pages
        self._caller = caller
        self.loaded: set[str] = set()

    def load(self, features: Sequence[str]) -> None:
        missing = [feature for feature in features if feature not in self.loaded]
        if not missing:
            return
        self._drop_spare()
        self._pages = None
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
        self.settle()

    def settle(self) -> None:
        """Get ready to fork, after imports."""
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

    def fork(self, sockets: Sequence[int], requests: socket.socket) -> None:
        """Give a caller's lifeline and channel to the spare or to a new keeper, and close them here.

        Then make the next spare. `requests` is where the next request will come.
        """
        spare = self._spare
        self._spare = []
        if not (spare and _hand_over(spare, sockets)):
            self.fork_child(partial(self._run_keeper, sockets[0], sockets[1]))
        for descriptor in sockets:
            os.close(descriptor)
        previous, self._last_request = self._last_request, time.monotonic()
        if self._pages or previous > -math.inf:  # Many programs need one host, and so no rehearsal.
            # The new host's first turn needs the CPU more, unless requests come in quick succession.
            pause = min((self._last_request - previous) / 4, _MAX_PAUSE_SECONDS)
            with suppress(OSError):
                wait_until_readable(requests, pause)
                self._fork_spare()

    def rehearse(self) -> HostPages:
        """Pack the code that hosts run, and return the pages that they still copy. The work is done once."""
        if self._pages is None:
            rehearse = load_adapter().rehearse
            pack_hot_code(partial(rehearse, is_thorough=True))
            gc.freeze()
            self._pages = HostPages(rehearse)
        return self._pages

    def _fork_spare(self) -> None:
        copy = self.rehearse().copy
        lifeline, their_lifeline = socket.socketpair()
        channel, their_channel = socket.socketpair()
        self._spare = [lifeline, channel]
        with their_lifeline, their_channel:
            self.fork_child(lambda: self._run_keeper(their_lifeline.detach(), their_channel.detach(), copy))

    def _drop_spare(self) -> None:
        while self._spare:
            self._spare.pop().close()

    def fork_child(self, function: Callable[[], object]) -> None:
        """Run a function in a child that has none of the template's descriptors."""
        try:
            child = os.fork()
        except OSError:
            traceback.print_exc()  # Closing its sockets tells the caller.
            return
        if child == 0:
            self._close_inherited()
            self._drop_spare()
            gc.enable()
            run_and_exit(function)


def wait_until_readable(sock: socket.socket, seconds: float | None = None) -> None:
    poll = select.poll()  # Inherited descriptors keep their numbers, which may be too high for `select`.
    poll.register(sock, select.POLLIN)
    poll.poll(None if seconds is None else seconds * 1000)


def _hand_over(spare: Sequence[socket.socket], sockets: Sequence[int]) -> bool:
    """Send the sockets to a spare's host and keeper. Returns False if either has died."""
    to_keeper, to_host = spare
    lifeline, channel = sockets
    with to_keeper, to_host, suppress(OSError):
        socket.send_fds(to_host, [b"."], [channel])
        socket.send_fds(to_keeper, [b"."], [lifeline])
        return True
    return False
