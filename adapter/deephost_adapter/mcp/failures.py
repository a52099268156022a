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
        super().__init__(f"it answered HTTP {status}{f' ({body})' if body else ''}")
        self.status = status


class AuthorizationError(Exception):
    """The server did not act on a request, as there is no token that it accepts."""


class SignInRequired(AuthorizationError):
    def __init__(self, scope: str | None, advice: str) -> None:
        self.need = f"it needs a sign-in with the scope {scope}" if scope else "it needs a sign-in"
        self.advice = advice
        super().__init__(f"{self.need}. {advice}")
