"""The template: a process that imports and warms the libraries once, then forks a keeper for each host.

It is told only which features to load. Config, environment and secrets go straight to each keeper.
"""

import gc
import os
import signal
import socket
import sys
import traceback
from functools import partial

REQUEST_SIZE = 4096


def main() -> None:
    """Where the launcher's processes begin: `template CONTROL_FD` or `spawn LIFELINE_FD CHANNEL_FD`."""
    gc.disable()  # Imports make no garbage worth looking for.
    from deephost.process.keeper import keep, run_and_exit

    mode, *descriptors = sys.argv[1:]
    if mode == "spawn":
        gc.enable()
        run_and_exit(partial(keep, *map(int, descriptors)))
    control = socket.socket(fileno=int(descriptors[0]))
    loaded: set[str] = set()
    caller = int.from_bytes(control.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 4), sys.byteorder)
    while True:
        request, sockets, _, _ = socket.recv_fds(control, REQUEST_SIZE, 2)
        if not request:
            os._exit(0)
        if missing := [feature for feature in request.decode().split() if feature not in loaded]:
            _warm_up(missing, caller)
            loaded.update(missing)
        try:
            child = os.fork()
        except OSError:
            traceback.print_exc()  # Closing its sockets tells the caller.
        else:
            if child == 0:
                control.close()
                gc.enable()
                run_and_exit(partial(keep, *sockets))
        for descriptor in sockets:
            os.close(descriptor)


def _warm_up(features: list[str], caller: int) -> None:
    from deephost.process.server import load_adapter

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # An import may run a command and wait for it.
    # Loading takes seconds, in which nothing reads the socket that would tell of the caller's death.
    signal.signal(signal.SIGALRM, lambda *_: os.getppid() == caller or os._exit(0))
    signal.setitimer(signal.ITIMER_REAL, 0.25, 0.25)
    try:
        load_adapter().warm_up(features)
    except Exception:
        traceback.print_exc()  # The host meets the same fault, and reports it to its caller.
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel reaps ended keepers.
    _reap_ended()
    sys.stdout.flush()
    # A collection in a host would write to every shared object, and so copy its page.
    gc.freeze()


def _reap_ended() -> None:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        pass
