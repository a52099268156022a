"""A machine that is a child process of the host: the runner, alone or inside bubblewrap."""

import asyncio
import json
import os
import select
import socket
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from deephost_adapter.environments.commands.machine import AnswerLost, Job, SandboxLost
from deephost_adapter.environments.files.transfers import TransferError
from deephost_adapter.environments.guest import python_arguments
from deephost_adapter.environments.guest.runner import PAUSE, RESUME
from deephost_adapter.environments.threads import in_thread

START_SECONDS = 30
STOP_SECONDS = 0.7
TRANSFER_SECONDS = 60
# How long past a command's timeout to wait for a runner that the command may have stopped.
GRACE_SECONDS = 10
MAX_REPLY_BYTES = 65 << 20


class ProcessMachine:
    """A `Machine` whose runner is a child process, reached over Unix sockets."""

    def __init__(self, python: Callable[[], Sequence[str]], variables: Mapping[str, str]) -> None:
        """`python` returns the command line that starts an interpreter. It is called at each start."""
        self._python = python
        self._variables = variables
        self._process: subprocess.Popen[bytes] | None = None
        self._control: socket.socket | None = None
        self.lost: SandboxLost | None = None
        self.commands: set[socket.socket] = set()
        """The connection of each command that is running."""

    @property
    def id(self) -> str:
        return f"process-{self.pid}"

    @property
    def pid(self) -> int:
        return self._process.pid if self._process else 0

    async def start(self) -> None:
        """Start the runner and wait until it is ready. Raises `OSError` with the cause."""
        self._control, theirs = socket.socketpair()
        with theirs, tempfile.TemporaryFile() as stderr:
            # On the loop's thread, since bubblewrap ends with the thread that started it.
            self._process = subprocess.Popen(
                [*self._python(), *python_arguments("runner"), "serve", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=stderr,
                pass_fds=[theirs.fileno()],
                env=self._variables,
                cwd="/",
                start_new_session=True,
            )
            theirs.close()
            self._control.setblocking(False)
            ready = asyncio.get_running_loop().sock_recv(self._control, 1)
            if not await asyncio.wait_for(ready, START_SECONDS):
                stderr.seek(0)
                raise OSError(stderr.read(2000).decode(errors="replace").strip())
        self._control.setblocking(True)
        self.lost = None

    async def stop(self) -> None:
        if self._control:
            self._control.close()
        if self._process:
            await in_thread(_wait_or_kill, self._process)

    def job(self, request: Mapping[str, Any]) -> Job:
        return _SocketJob(self, request, b"", request["timeout"] + GRACE_SECONDS)

    def read(self, path: str) -> bytes:
        return self._transfer("read", path, b"")

    def write(self, path: str, data: bytes) -> None:
        self._transfer("write", path, data)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Suspend the running commands, and their timeouts, for the length of the block."""
        commands = self.commands.copy()
        _send_control(commands, PAUSE)
        try:
            yield
        finally:
            _send_control(commands, RESUME)

    def open_socket(self, family: int, kind: int) -> socket.socket:
        """Create a socket in the runner's network namespace. Raises `OSError`."""
        try:
            peer = self.connect()
        except SandboxLost as lost:
            raise OSError(lost.cause) from None
        with peer:
            peer.settimeout(START_SECONDS)
            peer.sendall(json.dumps({"socket": [family, kind]}).encode() + b"\n")
            _, descriptors, _, _ = socket.recv_fds(peer, 1, 1)
        if not descriptors:
            raise OSError("it cannot open a socket")
        os.set_inheritable(descriptors[0], False)
        return socket.socket(fileno=descriptors[0])

    def connect(self) -> socket.socket:
        """Open a new connection to the runner, for one request."""
        assert self._control is not None
        ours, theirs = socket.socketpair()
        with theirs:
            try:
                socket.send_fds(self._control, [b"."], [theirs.fileno()])
            except OSError:
                ours.close()
                raise self._mark_lost() from None
        return ours

    def check_alive(self) -> None:
        """Raise `SandboxLost` if the runner has ended."""
        assert self._control is not None
        # The runner sends nothing after its first byte, so a readable socket is a closed one.
        poll = select.poll()
        poll.register(self._control, select.POLLIN)
        if poll.poll(100):
            raise self._mark_lost()

    def _mark_lost(self) -> SandboxLost:
        self.lost = SandboxLost("its process has ended")
        return self.lost

    def _transfer(self, action: str, path: str, data: bytes) -> bytes:
        os.fsencode(path)  # Raises `UnicodeError` for a path that no file can have.
        request = {"action": action, "path": path, "size": len(data)}
        try:
            line, _, content = _SocketJob(self, request, data, TRANSFER_SECONDS).run().partition(b"\n")
        except SandboxLost as lost:
            raise TransferError(f"sandbox_not_running: {lost.cause}") from None
        except AnswerLost as lost:
            raise TransferError(f"stream_interrupted: {lost}") from None
        code = json.loads(line).get("errno")
        if code:
            raise OSError(code, os.strerror(code))
        return content


class _SocketJob:
    """One request and its reply, on a socket of their own."""

    def __init__(
        self, machine: ProcessMachine, request: Mapping[str, Any], data: bytes, seconds: float
    ) -> None:
        self._machine = machine
        self._seconds = seconds
        self._message = json.dumps(request).encode() + b"\n" + data
        self._is_command = "command" in request
        self._peer: socket.socket | None = None
        self._cancelled = threading.Event()

    def run(self, progress: Callable[[bytes], object] = lambda _: None) -> bytes:
        reply = b""
        with self._machine.connect() as self._peer, suppress(OSError):
            self._peer.settimeout(self._seconds)
            if not self._cancelled.is_set():
                self._peer.sendall(self._message)
                if self._is_command:
                    self._machine.commands.add(self._peer)
                try:
                    reply = _read_reply(self._peer, progress)
                finally:
                    self._machine.commands.discard(self._peer)
        if not reply:
            self._machine.check_alive()
            raise AnswerLost("The sandbox gave no answer")
        return reply

    def cancel(self) -> None:
        self._cancelled.set()
        if self._peer:
            with suppress(OSError):
                self._peer.shutdown(socket.SHUT_WR)


def _send_control(commands: set[socket.socket], control: bytes) -> None:
    for peer in commands:
        with suppress(OSError):  # It has ended, or was cancelled.
            peer.send(control)


def _read_reply(peer: socket.socket, progress: Callable[[bytes], object]) -> bytes:
    """Read the runner's reply, passing each line of progress before it to `progress`."""
    received = bytearray()
    # A command that ended with a control byte unread resets the connection, after its whole reply.
    with suppress(ConnectionResetError):
        while len(received) < MAX_REPLY_BYTES:
            chunk = peer.recv(1 << 18)
            if not chunk:
                break
            received += chunk
            while received.startswith(b"+") and b"\n" in received:
                end = received.index(b"\n") + 1
                progress(bytes(received[:end]))
                del received[:end]
    return bytes(received)


def _wait_or_kill(process: subprocess.Popen[bytes]) -> None:
    """Wait for the runner, which exits once its socket is closed, and kill it if it is slow."""
    try:
        process.wait(STOP_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
