"""The entry point of the processes that the launcher starts.

A template receives only the features to load. Config, environment and secrets go directly to each keeper.
"""

import gc
import os
import socket
import sys
from functools import partial
from typing import NoReturn

from deephost.process.child import GRAPH_REQUEST
from deephost.process.keeper import adopt_orphans, run_and_exit, run_keeper
from deephost.process.templates.forker import REQUEST_SIZE, Forker
from deephost.process.templates.graph_template import run_graph_template
from deephost.process.templates.peer_auth import peer_pid
from deephost.process.templates.resident_server import run_resident


def main() -> None:
    """Run as a keeper or a template. Garbage collection is off until a keeper starts, for faster imports."""
    match sys.argv[1:]:
        case ["spawn", lifeline, channel]:
            gc.enable()
            run_and_exit(partial(run_keeper, int(lifeline), int(channel)))
        case ["resident", name, began_ns, folder]:
            run_resident(int(folder), name, int(began_ns))
        case ["template", control]:
            _serve_caller(socket.socket(fileno=int(control)))


def _serve_caller(control: socket.socket) -> NoReturn:
    """Fork a keeper for each request, until the caller closes the socket."""
    forker = Forker(peer_pid(control), control.close)
    while True:
        request, sockets, _, _ = socket.recv_fds(control, REQUEST_SIZE, 2)
        if not request:
            os._exit(0)
        words = request.decode().split()
        forker.load([word for word in words if word != GRAPH_REQUEST])
        if GRAPH_REQUEST in words:
            adopt_orphans()  # Keepers outlive a graph's template, and a container's process 1 may reap none.
            control_fd, preload_fd = sockets
            forker.fork_child(partial(run_graph_template, control_fd, preload_fd, forker.rehearse()))
            for descriptor in sockets:
                os.close(descriptor)
        else:
            forker.fork(sockets, control)
