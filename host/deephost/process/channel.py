"""A line-based channel over a socket."""

import asyncio
import selectors
import socket
from contextlib import suppress

_READ_SIZE = 256 * 1024
_MAX_LINE = 1024**3


class Channel:
    """Sends and receives lines. It is bound to no event loop, so a runtime can outlive `asyncio.run`."""

    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        self._socket = sock
        self._incoming = bytearray()
        self._searched = 0
        self._outgoing = bytearray()
        self._flushing_on: asyncio.AbstractEventLoop | None = None
        self._readable: asyncio.Event | None = None

    @property
    def backlog(self) -> int:
        """The number of bytes that are still waiting to be sent."""
        return len(self._outgoing)

    def send(self, line: bytes) -> None:
        """Queue a line, without blocking or raising. A closed peer is reported by `receive`."""
        self._outgoing += line + b"\n"
        self._flush()

    def _flush(self) -> None:
        try:
            del self._outgoing[: self._socket.send(self._outgoing)]
        except BlockingIOError:
            pass
        except OSError:
            self._outgoing.clear()
        if not self._outgoing:
            self._stop_flushing()
        elif self._flushing_on is None:
            self._flushing_on = asyncio.get_running_loop()
            self._flushing_on.add_writer(self._socket.fileno(), self._flush)

    def _stop_flushing(self) -> None:
        if self._flushing_on is not None:
            self._flushing_on.remove_writer(self._socket.fileno())
            self._flushing_on = None

    async def receive(self, timeout: float | None = None) -> bytes:
        """The next line. Raises `EOFError`, or `TimeoutError` after `timeout` seconds of silence.

        Nothing is lost if this is cancelled or times out.
        """
        while (end := self._incoming.find(b"\n", self._searched)) < 0:
            self._searched = len(self._incoming)
            await self._wait_until_readable(timeout)
            try:
                data = self._socket.recv(_READ_SIZE)
            except BlockingIOError:
                if timeout is None:
                    continue  # `receive_blocking` has read what came.
                raise TimeoutError from None
            except OSError:
                data = b""
            if not data or self._searched > _MAX_LINE:
                raise EOFError
            self._incoming += data
        line = bytes(self._incoming[:end])
        del self._incoming[: end + 1]
        self._searched = 0
        return line

    def receive_blocking(self, start: bytes) -> bytes:
        """Block the event loop until a line that begins with `start` comes. Others are left for `receive`."""
        if self._readable:
            self._readable.set()
        begin = searched = 0
        while True:
            end = self._incoming.find(b"\n", searched)
            if end < 0:
                searched = len(self._incoming)
                self._transfer_blocking()
            elif self._incoming.startswith(start, begin):
                line = bytes(self._incoming[begin:end])
                del self._incoming[begin : end + 1]
                self._searched = 0
                return line
            else:
                begin = searched = end + 1

    def _transfer_blocking(self) -> None:
        """Wait until something can be sent or read, and do so. Raises `EOFError`."""
        events = selectors.EVENT_READ | (selectors.EVENT_WRITE if self._outgoing else 0)
        with selectors.PollSelector() as selector:
            selector.register(self._socket, events)
            selector.select()
        if self._outgoing:
            self._flush()
        with suppress(BlockingIOError):
            data = self._socket.recv(_READ_SIZE)
            if not data:
                raise EOFError
            self._incoming += data

    async def _wait_until_readable(self, timeout: float | None) -> None:
        loop = asyncio.get_running_loop()
        descriptor = self._socket.fileno()
        if descriptor < 0:
            raise EOFError
        ready = self._readable = asyncio.Event()
        loop.add_reader(descriptor, ready.set)
        timer = None if timeout is None else loop.call_later(timeout, ready.set)
        try:
            await ready.wait()
        finally:
            loop.remove_reader(descriptor)
            if timer:
                timer.cancel()

    def close(self, flush_seconds: float = 0) -> None:
        self._stop_flushing()
        if self._outgoing and flush_seconds:
            with suppress(OSError):
                self._socket.settimeout(flush_seconds)
                self._socket.sendall(self._outgoing)
        self._outgoing.clear()
        self._socket.close()
