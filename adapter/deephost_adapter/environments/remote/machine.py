"""Reach the runner in a remote sandbox: `exec` starts it, and its reply is fetched as a file."""

import base64
import errno
import json
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from deephost_adapter.environments.commands.machine import AnswerLost, SandboxLost
from deephost_adapter.environments.commands.sandbox import MAX_TIMEOUT_SECONDS
from deephost_adapter.environments.files.transfers import TransferError
from deephost_adapter.environments.guest import python_arguments
from deephost_adapter.environments.remote.handle import Handle, ServiceError
from deephost_adapter.environments.threads import drain

# The runner times the command itself. The service's own limit is only a backstop.
GRACE_SECONDS = 10
# After a lost answer: how long to wait for a sign that the command started.
SILENCE_SECONDS = 2.0
PROGRESS_SECONDS = 1.0
ARGUMENT_BYTES = 100_000


class RemoteMachine:
    """A `Machine` on a remote sandbox's `Handle`, which runs commands as `user`."""

    def __init__(self, handle: Handle, user: str) -> None:
        self.handle = handle
        self.user = user
        self.lost: SandboxLost | None = None
        # Fetched replies, for the next command's runner to delete.
        self.fetched: deque[str] = deque()

    @property
    def id(self) -> str:
        return self.handle.id

    def job(self, request: Mapping[str, Any]) -> "_RemoteJob":
        return _RemoteJob(self, request)

    def read(self, path: str) -> bytes:
        with self._transfer_errors():
            return self.handle.read(path)

    def write(self, path: str, data: bytes) -> None:
        with self._transfer_errors():
            self.handle.write(path, data)
            if self.user != "root":
                # The files API acts as root, and would leave the user's commands unable to change the file.
                self.handle.exec(["chown", "-h", "--", f"{self.user}:", path], "root", GRACE_SECONDS)

    @contextmanager
    def detecting_loss(self) -> Iterator[None]:
        """Wrap a call to the service, and raise `SandboxLost` if the sandbox is gone, now or earlier."""
        if self.lost is None:
            try:
                yield
                return
            except ServiceError as error:
                if not error.gone:
                    raise
                self.lost = SandboxLost(error.summary)
        raise SandboxLost(self.lost.cause)

    @contextmanager
    def _transfer_errors(self) -> Iterator[None]:
        """Convert a failure that has no errno to `TransferError`."""
        try:
            with self.detecting_loss():
                yield
        except SandboxLost as lost:
            raise TransferError(lost.cause) from None
        except ServiceError as error:
            if error.errno:
                raise
            raise TransferError(error.summary) from None


class _RemoteJob:
    """One command in a remote sandbox."""

    def __init__(self, machine: RemoteMachine, request: Mapping[str, Any]) -> None:
        self._machine = machine
        self._request = request
        self._reply_file = f"/tmp/.command-{secrets.token_hex(12)}"
        self._cancelled = threading.Event()

    def run(self, progress: Callable[[bytes], object]) -> bytes:
        ended = threading.Event()
        if self._request["progress"]:
            threading.Thread(target=self._poll_progress, args=(progress, ended), daemon=True).start()
        try:
            return self._exec_and_fetch()
        finally:
            ended.set()

    def _poll_progress(self, progress: Callable[[bytes], object], ended: threading.Event) -> None:
        """Poll the file that holds the command's output so far, as `exec` returns only at the end."""
        seen = 0
        while not ended.wait(PROGRESS_SECONDS):
            with suppress(OSError, TransferError):
                lines = self._machine.read(f"{self._reply_file}.progress").split(b"\n")[:-1]
                if ended.is_set():
                    return
                for line in lines[seen:]:
                    progress(line)
                seen = len(lines)

    def _exec_and_fetch(self) -> bytes:
        seconds = self._request["timeout"] + GRACE_SECONDS
        deadline = time.monotonic() + seconds
        cause = "The command left no result; the sandbox needs python3, bash and a writable /tmp"
        max_silence = 0.0
        try:
            with self._machine.detecting_loss():
                self._machine.handle.exec(self._argv(), self._machine.user, min(seconds, MAX_TIMEOUT_SECONDS))
        except ServiceError as error:
            if not error.answer_lost:
                raise AnswerLost(str(error)) from None
            cause = str(error)
            max_silence = SILENCE_SECONDS
        return self._fetch(cause, max_silence, deadline)

    def cancel(self) -> None:
        self._cancelled.set()
        for _ in range(3):
            with suppress(ServiceError), self._machine.detecting_loss():
                return self._machine.handle.write(f"{self._reply_file}.cancel", b"")
        return None

    def _argv(self) -> list[str]:
        forget = drain(self._machine.fetched)
        packed = base64.b64encode(json.dumps({**self._request, "forget": forget}).encode()).decode()
        pieces = (packed[start : start + ARGUMENT_BYTES] for start in range(0, len(packed), ARGUMENT_BYTES))
        return ["python3", *python_arguments("runner"), "once", self._reply_file, *pieces]

    def _fetch(self, cause: str, max_silence: float, deadline: float) -> bytes:
        """Wait for the reply while the command is seen to be running. It is never run again."""
        last_seen = time.monotonic()
        pause = 0.05
        while True:
            try:
                with self._machine.detecting_loss():
                    reply = self._machine.handle.read(self._reply_file)
                if reply:
                    self._machine.fetched.append(self._reply_file)
                    return reply
                last_seen = time.monotonic()
                max_silence = SILENCE_SECONDS
            except ServiceError as error:
                if error.errno != errno.ENOENT:
                    cause = str(error)
                    max_silence = SILENCE_SECONDS
            if time.monotonic() >= min(deadline, last_seen + max_silence) or self._cancelled.wait(pause):
                # If the request is still on its way, it must not run after the agent has moved on.
                self.cancel()
                raise AnswerLost(cause)
            pause = min(pause * 2, SILENCE_SECONDS / 4)
