"""A Deep Agents sandbox backend as a `Handle`, through the four members that every one has."""

import errno
import posixpath
import secrets
import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from deepagents.backends.protocol import (
    FILE_NOT_FOUND,
    IS_DIRECTORY,
    PERMISSION_DENIED,
    SandboxBackendProtocol,
    execute_accepts_timeout,
)

from deephost.types.errors import root_cause
from deephost_adapter.environments.remote.handle import ServiceError

# A backend may quote or encode a command, which must still fit in one argument of 128 KiB.
MAX_COMMAND_BYTES = 60_000
PROBE_PAUSES = (0.0, 1.0, 2.0)
_ERRNO = {FILE_NOT_FOUND: errno.ENOENT, IS_DIRECTORY: errno.EISDIR, PERMISSION_DENIED: errno.EACCES}


class BackendHandle:
    """A `Handle` for a Deep Agents sandbox backend."""

    def __init__(self, backend: SandboxBackendProtocol, clean_up: Callable[[], object]) -> None:
        self._backend = backend
        self._clean_up = clean_up

    @property
    def id(self) -> str:
        return self._backend.id

    def exec(self, argv: Sequence[str], user: str, seconds: int) -> None:
        """Run a command. `user` is ignored, as the backend decides that."""
        command = shlex.join(argv)
        if len(command) > MAX_COMMAND_BYTES:
            script = f"/tmp/.script-{secrets.token_hex(12)}"
            self.write(script, f"rm -f {script}\n{command}\n".encode())
            command = f"sh {script}"
        limit = {"timeout": seconds} if execute_accepts_timeout(type(self._backend)) else {}
        with self._service_errors():
            done = self._backend.execute(command, **limit)
        if done.exit_code != 0:
            raise self._failure(f"exit code {done.exit_code}: {done.output.strip()[-500:]}")

    def read(self, path: str) -> bytes:
        with self._service_errors():
            [response] = self._backend.download_files([path])
        if response.error or response.content is None:
            raise self._failure(response.error or "no content")
        return response.content

    def write(self, path: str, data: bytes) -> None:
        try:
            self._upload(path, data)
        except ServiceError as error:
            if error.gone:
                raise
            # Not every backend makes the folders.
            self.exec(["mkdir", "-p", posixpath.dirname(path)], "", 60)
            self._upload(path, data)

    def kill(self) -> None:
        try:
            self._clean_up()
        except Exception as error:
            raise ServiceError(root_cause(error)) from error

    def _upload(self, path: str, data: bytes) -> None:
        with self._service_errors():
            [response] = self._backend.upload_files([(path, data)])
        if response.error:
            raise self._failure(response.error)

    @contextmanager
    def _service_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise self._failure(root_cause(error)) from error

    def _failure(self, cause: str) -> ServiceError:
        if cause in _ERRNO:
            return ServiceError(cause, errno=_ERRNO[cause])
        # Backends have no common error for a sandbox that has ended, so probe it.
        alive = any(map(self._probe, PROBE_PAUSES))
        return ServiceError(cause, gone=not alive, answer_lost=alive)

    def _probe(self, pause: float) -> bool:
        """Wait `pause` seconds, then return whether the sandbox still runs commands."""
        time.sleep(pause)
        with suppress(Exception):
            return self._backend.execute("true").exit_code == 0
        return False
