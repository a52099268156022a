"""Every name that deephost uses of the `b3os` SDK. All calls block.

Inferred, as the SDK's reference is not public: `user=`, the `timeout_s` key, and an error's
`code`, `detail` and `request_id`. Of what `exec` returns only `.stdout` is known. That lacks the exit status and
bytes that are not text, so a command's outcome is read from files.
"""

import errno
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from deephost_adapter.environments.remote.handle import ServiceError

_GONE = ("sandbox_not_found", "sandbox_not_running")
_ANSWER_LOST = ("stream_interrupted", "timeout", "connection_error")


def _errno(code: str, detail: str) -> int | None:
    if code == "path_invalid" and "is a directory" in detail:
        return errno.EISDIR
    if code == "path_invalid" and "permission denied" in detail:
        return errno.EACCES
    return errno.ENOENT if code == "file_not_found" else None


@contextmanager
def _service_errors() -> Iterator[None]:
    """Convert the SDK's errors to `ServiceError`."""
    from b3os import B3OSError

    try:
        yield
    except B3OSError as error:
        code = str(getattr(error, "code", "error"))
        detail = str(getattr(error, "detail", error))
        raise ServiceError(
            f"{code}: {detail}",
            errno=_errno(code, detail.casefold()),
            gone=code in _GONE,
            answer_lost=code in _ANSWER_LOST,
            request_id=getattr(error, "request_id", None),
        ) from None


class B3OSHandle:
    """A `Handle` for one B3OS sandbox."""

    def __init__(self, sandbox: Any) -> None:
        self._sandbox = sandbox

    @classmethod
    def create(cls, template: str, lifetime_seconds: int) -> "B3OSHandle":
        from b3os import B3OS

        with _service_errors():
            return cls(B3OS().sandboxes.create({"template": template, "timeout_s": lifetime_seconds}))

    @property
    def id(self) -> str:
        return str(self._sandbox.id)

    def exec(self, argv: Sequence[str], user: str, seconds: int) -> None:
        with _service_errors():
            self._sandbox.exec(
                list(argv), cwd="/", user=user, timeout_ms=seconds * 1000, max_output_bytes=4096
            )

    def read(self, path: str) -> bytes:
        with _service_errors():
            return bytes(self._sandbox.files.read(path))

    def write(self, path: str, data: bytes) -> None:
        with _service_errors():
            self._sandbox.files.write(path, data, mkdir=True)

    def kill(self) -> None:
        with _service_errors():
            self._sandbox.kill()
