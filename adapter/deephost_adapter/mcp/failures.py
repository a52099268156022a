"""Errors that fail one request and leave its session open."""

from collections.abc import Callable

MAX_MESSAGE_BYTES = 16 * 1024 * 1024

Fail = Callable[[int | None, Exception], None]
"""Fails the pending request with this id, or all pending requests if the id is None."""


class MessageTooLarge(Exception):
    def __str__(self) -> str:
        return f"its answer is over the limit of {MAX_MESSAGE_BYTES // 2**20} MiB"


class HttpStatusError(Exception):
    def __init__(self, status: int, body: str) -> None:
        hint = "; OAuth is not supported, so send a token in its headers" if status == 401 else ""
        super().__init__(f"it answered HTTP {status}{f' ({body})' if body else ''}{hint}")
        self.status = status
