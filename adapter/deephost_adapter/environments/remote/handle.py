"""All that deephost needs of a sandbox service."""

from collections.abc import Sequence
from typing import Protocol


class ServiceError(OSError):
    """A call to the sandbox service failed. `errno` is set if the cause is an ordinary file error."""

    def __init__(
        self,
        summary: str,
        *,
        errno: int | None = None,
        gone: bool = False,
        answer_lost: bool = False,
        request_id: str | None = None,
    ) -> None:
        """`gone`: the sandbox has ended. `answer_lost`: the service may have done what was asked."""
        super().__init__()
        self.summary = summary
        self.errno = errno
        self.gone = gone
        self.answer_lost = answer_lost
        self._request_id = request_id

    def __str__(self) -> str:
        return f"{self.summary} (request {self._request_id})" if self._request_id else self.summary


class Handle(Protocol):
    """A client for one remote sandbox. All calls block, and raise `ServiceError`."""

    @property
    def id(self) -> str: ...

    def exec(self, argv: Sequence[str], user: str, seconds: int) -> None:
        """Run a program as `user`, and wait up to `seconds` for it to end. Its results are read from files."""

    def read(self, path: str) -> bytes:
        """Read a file. If it is missing, the `ServiceError` must have the errno `ENOENT`."""

    def write(self, path: str, data: bytes) -> None:
        """Write a file, creating any missing folders."""

    def kill(self) -> None:
        """Destroy the sandbox."""
