"""Lets a remote subagent without a `url` run on this server, as the user whose turn starts it."""

import hashlib
import hmac
import ipaddress
import re
import secrets
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from deephost import FabricConfig
from deephost.frontends.server.errors import ApiError, startup_error
from deephost.frontends.server.state.records import Thread
from deephost.frontends.server.users import User

TOKEN_HEADER = "x-deephost-turn-token"
_URL_VARIABLE = "DEEPHOST_OWN_URL"
_TOKEN_VARIABLE = "DEEPHOST_TURN_TOKEN"
_SUBAGENT_ROUTES = re.compile(
    "POST /threads(/[^/]+/runs(/[^/]+/cancel)?)?|GET /threads/[^/]+(/runs(/[^/]+)?)?"
)
"""What Deep Agents calls to start, check and cancel a remote subagent."""


class TurnUser(User):
    """A user as their running turn knows them, which may be less than `--auth` would say now."""


class Loopback:
    """A thread's host gets a token in place of the server's key. It counts only during a run here."""

    def __init__(self) -> None:
        self._url = ""
        self._key = secrets.token_bytes()
        self._agents: set[str] = set()
        self._users: dict[str, User] = {}

    def connect(self, config: FabricConfig, served: Collection[str]) -> None:
        """Give this server's address to the config's remote subagents that have none."""
        name = config.metadata.name
        settings = config.harness.read_settings()
        for subagent in settings.subagents:
            if not subagent.graph_id or subagent.url is not None:
                continue
            if subagent.graph_id not in served:
                raise startup_error(
                    f"{name!r} has a subagent for {subagent.graph_id!r}, which is not served. "
                    "Serve that agent too, or give the subagent the url of its server."
                )
            # Only a thread's host has these variables, so the checks at startup need the defaults.
            subagent.url = f"${{{_URL_VARIABLE}:-}}"
            subagent.headers = {**subagent.headers, TOKEN_HEADER: f"${{{_TOKEN_VARIABLE}:-}}"}
            config.harness.write_settings(settings)
            self._agents.add(name)

    def set_address(self, host: str, port: int) -> None:
        address = ipaddress.ip_address(host)
        if address.is_unspecified:
            host = "::1" if address.version == 6 else "127.0.0.1"
        self._url = f"http://[{host}]:{port}" if address.version == 6 else f"http://{host}:{port}"

    @contextmanager
    def acting_as(self, agent_name: str, thread: Thread, user: User | None) -> Iterator[User | None]:
        """Take the thread's token as this user's credentials. Yields the user with the token in their `env`."""
        if user is None or agent_name not in self._agents:
            yield user
            return
        # The same for each turn, as a host restarts when its `env` changes.
        token = hmac.new(self._key, thread.runtime_name.encode(), hashlib.sha256).hexdigest()
        self._users[token] = TurnUser.model_construct(**dict(user))
        try:
            yield user.model_copy(
                update={"env": {**user.env, _URL_VARIABLE: self._url, _TOKEN_VARIABLE: token}}
            )
        finally:
            self._users.pop(token, None)

    def identify(self, token: str, method: str, path: str) -> User:
        """Return the user of a request that an agent's host makes to its subagent, or raise."""
        user = self._users.get(token)
        if user is None or not _SUBAGENT_ROUTES.fullmatch(f"{method} {path}"):
            message = "A turn's token counts only while it runs, and only to run subagents."
            raise ApiError(401, "unauthorized", message)
        return user


loopback = Loopback()
"""A process runs one server."""
