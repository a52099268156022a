"""Where the launcher's processes begin.

A template is told only which features to load. Config, environment and secrets go straight to each keeper.
"""

import gc
import os
import socket
import sys
from functools import partial
from typing import NoReturn

from deephost.process.keeper import keep, run_and_exit
from deephost.process.templates.forker import REQUEST_SIZE, Forker
from deephost.process.templates.peer_auth import peer_pid
from deephost.process.templates.resident_server import reside


def main() -> None:
    """The collector is off until a keeper begins: imports make no garbage worth looking for."""
    match sys.argv[1:]:
        case ["spawn", lifeline, channel]:
            gc.enable()
            run_and_exit(partial(keep, int(lifeline), int(channel)))
        case ["resident", name, began_ns, folder]:
            reside(int(folder), name, int(began_ns))
        case ["template", control]:
            _serve_caller(socket.socket(fileno=int(control)))


def _serve_caller(control: socket.socket) -> NoReturn:
    forker = Forker(caller=peer_pid(control))
    while True:
        request, sockets, _, _ = socket.recv_fds(control, REQUEST_SIZE, 2)
        if not request:
            os._exit(0)
        forker.load(request.decode().split())
        forker.fork(sockets, control.close)
        for descriptor in sockets:
            os.close(descriptor)
