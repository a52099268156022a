"""The resident template: a template that outlives the caller that started it.

A request is one packet, `SECONDS FEATURE...`, with a keeper's two sockets. There is no reply: a request that
is not served has its sockets closed, and the caller tries again.
"""

import os
import socket
import time
from contextlib import suppress
from typing import NoReturn

from deephost.process.templates import peer_auth
from deephost.process.templates.forker import REQUEST_SIZE, Forker
from deephost.process.templates.freshness import LoadedCode

_FIRST_REQUEST_SECONDS = 60.0
_LONGEST_WAIT_SECONDS = 3600.0


def run_resident(folder: int, name: str, started_ns: int) -> NoReturn:
    """Daemonize and serve. The parent exits once the socket listens, which signals the starter."""
    ready_read, ready_write = os.pipe()
    if os.fork():
        os.close(ready_write)
        os._exit(0 if os.read(ready_read, 1) else 1)
    resident = ResidentServer(folder, name, started_ns)
    os.write(ready_write, b".")
    os.close(ready_write)
    os.close(ready_read)
    try:
        resident.serve()
    finally:
        resident.remove_socket()
    os._exit(0)


class ResidentServer:
    """Accepts requests on a Unix socket, and forks a keeper for each."""

    def __init__(self, folder: int, name: str, started_ns: int) -> None:
        self._folder = folder
        self._address = peer_auth.address(folder, name)
        self._code = LoadedCode(started_ns)
        self._forker = Forker(None, self._close)
        self._deadline = time.monotonic() + _FIRST_REQUEST_SECONDS
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with suppress(FileNotFoundError):
            os.unlink(self._address)  # The starter holds the lock, and found nothing listening here.
        self._listener.bind(self._address)
        os.chmod(self._address, 0o600)
        self._inode = os.stat(self._address).st_ino
        self._listener.listen(socket.SOMAXCONN)

    def serve(self) -> None:
        """Serve requests until the idle time has passed or the loaded code is stale."""
        while (left := self._deadline - time.monotonic()) > 0:
            self._listener.settimeout(min(left, _LONGEST_WAIT_SECONDS))
            try:
                words, sockets = self._receive()
            except OSError:
                continue
            if sockets and self._code.is_stale():
                return
            if len(sockets) == 2:
                self._fork(words[1:], sockets)
                self._deadline = time.monotonic() + float(words[0])
            else:
                for descriptor in sockets:
                    os.close(descriptor)

    def _receive(self) -> tuple[list[str], list[int]]:
        with self._listener.accept()[0] as connection:
            if not peer_auth.is_equal(connection):
                return [], []
            connection.settimeout(peer_auth.PATIENCE_SECONDS)
            request, sockets, _, _ = socket.recv_fds(connection, REQUEST_SIZE, 2)
            return request.decode().split(), sockets

    def _fork(self, features: list[str], sockets: list[int]) -> None:
        if not self._forker.loaded.issuperset(features):
            with self._code.loading():
                self._forker.load(features)
        self._forker.fork(sockets, self._listener)

    def _close(self) -> None:
        self._listener.close()
        os.close(self._folder)

    def remove_socket(self) -> None:
        """Remove the socket file, unless a newer template has replaced it."""
        with suppress(OSError):
            if os.stat(self._address).st_ino == self._inode:
                os.unlink(self._address)
