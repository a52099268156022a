"""Moves bytes between sockets inside the kernel, with splice(2)."""

import asyncio
import fcntl
import os
import socket
from contextlib import suppress

_PIPE_BYTES = 1 << 20


class Relay:
    """Copies between sockets through one shared pipe, which is empty whenever another task may run."""

    def __init__(self) -> None:
        self._pipe_out, self._pipe_in = os.pipe()
        with suppress(OSError):  # The default size is only slower.
            fcntl.fcntl(self._pipe_in, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    def close(self) -> None:
        os.close(self._pipe_out)
        os.close(self._pipe_in)

    async def copy(self, source: socket.socket, target: socket.socket) -> None:
        """Copy until `source` ends, then shut down `target` for writing. Both must be non-blocking."""
        while True:
            await _readable(source)
            try:
                size = os.splice(source.fileno(), self._pipe_in, _PIPE_BYTES, flags=os.SPLICE_F_NONBLOCK)
            except BlockingIOError:
                continue
            if not size:
                target.shutdown(socket.SHUT_WR)
                return
            with suppress(OSError):  # A full socket is waited for below, and a broken one raises there.
                size -= os.splice(self._pipe_out, target.fileno(), size, flags=os.SPLICE_F_NONBLOCK)
            if size:
                await asyncio.get_running_loop().sock_sendall(target, os.read(self._pipe_out, size))


async def _readable(source: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    ready = asyncio.Event()
    loop.add_reader(source, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(source)
