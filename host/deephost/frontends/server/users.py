"""Identifies the user of a request, through the function named by `--auth`."""

import asyncio
import inspect
import logging
import pkgutil
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from deephost.frontends.server.errors import ApiError, startup_error

logger = logging.getLogger("deephost.server")


class User(BaseModel):
    """An authenticated user. It is kept in memory only, as `env` and `context` may hold keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    id: str = Field(min_length=1, max_length=1000)
    env: dict[str, str] = Field(default_factory=dict, repr=False)
    context: dict[str, Any] = Field(default_factory=dict, repr=False)
    max_cost_usd_per_day: float | None = Field(default=None, ge=0, allow_inf_nan=False)

    @property
    def is_personal(self) -> bool:
        """Whether the user's runs need more than the id."""
        return bool(self.env or self.context)


ANONYMOUS = User.model_construct(id="")
"""The one user of a server without `--auth`. No function can return this id."""


_REMEMBER_SECONDS = 60
_LOOKUP_SECONDS = 5


class RecentUsers:
    """Users with an open or recent request. A queued run whose request is gone takes its user from here."""

    def __init__(self, lookup: "AuthHook | None" = None) -> None:
        self.lookup = lookup
        self.kept: set[str] = set()
        """The ids of those who stay though they send no request."""
        self.users: dict[str, User] = {}
        self._visits = Counter[str]()

    @contextmanager
    def visit(self, user: User) -> Iterator[None]:
        self.users[user.id] = user
        self._visits[user.id] += 1
        try:
            yield
        finally:
            asyncio.get_running_loop().call_later(_REMEMBER_SECONDS, self._forget, user.id)

    def _forget(self, user_id: str) -> None:
        self._visits[user_id] -= 1
        if not self._visits[user_id]:
            del self._visits[user_id]
            if user_id not in self.kept:
                del self.users[user_id]

    def keep(self, user_ids: set[str]) -> None:
        for user_id in self.kept - user_ids - self._visits.keys():
            self.users.pop(user_id, None)
        self.kept = user_ids

    def __contains__(self, user_id: object) -> bool:
        """Whether `find` has an answer for this user."""
        return bool(self.lookup) or user_id in self.users

    async def find(self, user_id: str) -> User | None:
        """Return a user without a request, or None if unknown. Raises if --auth-lookup fails or refuses them."""
        if not (self.lookup and user_id):
            return self.users.get(user_id)
        try:
            async with asyncio.timeout(_LOOKUP_SECONDS):
                user = await self.lookup(user_id)
        except Exception as error:  # Its message may quote a token.
            logger.error("--auth-lookup raised %s", type(error).__name__)
            raise ApiError(503, "auth_failed", "The server could not look up the run's user.") from None
        if user is None or user.id != user_id:
            raise ApiError(401, "unauthorized", "The run's user is no longer accepted.")
        return user


class AuthHook:
    """Loads and calls the function of `--auth` or `--auth-lookup`, which may be sync or async."""

    def __init__(self, reference: str, folders: Sequence[Path], flag: str = "--auth") -> None:
        before = list(sys.path)
        sys.path[:0] = map(str, folders)
        try:
            self._function: Callable[[Request | str], Any] = pkgutil.resolve_name(reference)
        except Exception as error:
            raise startup_error(f"{flag} {reference} cannot be loaded: {error!r}") from None
        finally:
            sys.path[:] = before  # Hosts are started with this path.
        if not callable(self._function):
            raise startup_error(f"{flag} {reference} is not a function. Give it as module:name.")

    async def __call__(self, request: Request | str) -> User | None:
        if inspect.iscoroutinefunction(self._function):
            answer = self._function(request)
        else:
            answer = await run_in_threadpool(self._function, request)
        if inspect.isawaitable(answer):
            answer = await answer
        if not answer:
            return None
        return User.model_validate({"id": answer} if isinstance(answer, str) else answer)
