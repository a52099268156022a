"""Keep each user's OAuth tokens for each MCP server, in the state folder."""

import asyncio
import hashlib
import json
import os
import shlex
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from deephost.resolve.mcp.servers import Endpoint, make_token_folder, token_folder
from deephost.system.files import atomic_write, try_lock
from deephost.types.reports import RunPlan

_LOCK_POLL_SECONDS = 0.02


class Challenge(BaseModel):
    """What a server asked for when it refused a request."""

    model_config = ConfigDict(defer_build=True)

    resource_metadata: str | None = None
    scope: str | None = None
    is_step_up: bool = False
    """The token was good, but lacked `scope`."""
    seen_at: float = 0


class Credentials(BaseModel):
    """One sign-in. The mappings are in OAuth's own formats."""

    model_config = ConfigDict(defer_build=True, hide_input_in_errors=True)

    access_token: str | None = None
    refresh_token: str | None = None
    renew_at: float | None = None
    scope: str | None = None
    client: dict[str, Any] | None = None
    """The client that deephost registered. One from the config is not stored."""
    authorization_server: dict[str, Any] | None = None
    resource: dict[str, Any] | None = None
    challenge: Challenge | None = None
    """The last refusal that only a new sign-in can mend."""

    @property
    def secrets(self) -> list[str]:
        values = (self.access_token, self.refresh_token, (self.client or {}).get("client_secret"))
        return [value for value in values if value]


def login_command(plan: RunPlan, server: str, user: str | None) -> str:
    """Return the command that signs a user in, from any folder. CONFIG stands for a config with no file."""
    config, *options = plan.cli_arguments or ["CONFIG"]
    if user is not None:
        options += ["--user", user]
    return shlex.join(["deephost", "mcp", "login", config, server, *options])


class CredentialFile:
    """The file of one user's sign-in at one server.

    It is found by the server's URL, not its name, so that another config cannot send the token elsewhere.
    """

    def __init__(self, plan: RunPlan, endpoint: Endpoint, user: str | None) -> None:
        client_id = endpoint.authentication.client_id if endpoint.authentication else None
        key = hashlib.sha256(json.dumps([user, endpoint.url, client_id]).encode()).hexdigest()
        self._plan = plan
        self.path = token_folder(plan) / f"{key}.json"

    def read(self) -> Credentials:
        """Return what is stored. A damaged file counts as none, so that a new sign-in mends it."""
        try:
            return Credentials.model_validate_json(self.path.read_bytes())
        except (FileNotFoundError, NotADirectoryError, ValidationError):
            return Credentials()

    def write(self, credentials: Credentials) -> None:
        """Replace what is stored. Hold the lock."""
        with atomic_write(self.path, mode=0o600) as file:
            file.write(credentials.model_dump_json().encode())

    @asynccontextmanager
    async def lock(self) -> AsyncIterator[None]:
        """Keep other processes from changing the file. A refresh token may be good for one use only."""
        make_token_folder(self._plan)
        with open(self.path.with_suffix(".lock"), "ab", opener=partial(os.open, mode=0o600)) as file:
            while not try_lock(file):
                await asyncio.sleep(_LOCK_POLL_SECONDS)
            yield
