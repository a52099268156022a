"""Identifies the user of a request, through the function named by `--auth`."""

import asyncio
import inspect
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

from deephost.frontends.server.errors import startup_error


class User(BaseModel):
    """An authenticated user. It is kept in memory only, as `env` and `context` may hold keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    id: str = Field(min_length=1, max_length=1000)
    env: dict[str, str] = Field(default_factory=dict, repr=False)
    context: dict[str, Any] = Field(default_factory=dict, repr=False)


ANONYMOUS = User.model_construct(id="")
"""The one user of a server without `--auth`. No function can return this id."""


_REMEMBER_SECONDS = 60


class RecentUsers:
    """Users with an open or recent request. A queued run whose request is gone takes its user from here."""

    def __init__(self) -> None:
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
            del self._visits[user_id], self.users[user_id]


class AuthHook:
    """Loads and calls the `--auth` function, which may be sync or async."""

    def __init__(self, reference: str, folders: Sequence[Path]) -> None:
        before = list(sys.path)
        sys.path[:0] = map(str, folders)
        try:
            self._function: Callable[[Request], Any] = pkgutil.resolve_name(reference)
        except Exception as error:
            raise startup_error(f"--auth {reference} cannot be loaded: {error!r}") from None
        finally:
            sys.path[:] = before  # Hosts are started with this path.
        if not callable(self._function):
            raise startup_error(f"--auth {reference} is not a function. Give it as module:name.")

    async def __call__(self, request: Request) -> User | None:
        if inspect.iscoroutinefunction(self._function):
            answer = self._function(request)
        else:
            answer = await run_in_threadpool(self._function, request)
        if inspect.isawaitable(answer):
            answer = await answer
        if not answer:
            return None
        return User.model_validate({"id": answer} if isinstance(answer, str) else answer)
