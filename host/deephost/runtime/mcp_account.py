"""`McpAccount`: sign a user in to one of a config's MCP servers, or out of it."""

import shlex
from collections.abc import Awaitable, Callable
from pkgutil import resolve_name

from deephost.resolve.mcp.credentials import CredentialFile, login_command
from deephost.resolve.mcp.servers import Endpoint, Unusable, check_tokens_out_of_reach, locate
from deephost.resolve.protection.activity import STATE_VARIABLE
from deephost.types.errors import error_for
from deephost.types.reports import RunPlan, raise_failures


class McpAccount:
    """One user's sign-in at one server. Raises `config_invalid` for a server that has no sign-in."""

    def __init__(self, plan: RunPlan, server: str, user: str | None = None) -> None:
        self.server = server
        servers = plan.config.mcp.servers
        try:
            if server not in servers:
                raise Unusable(
                    f"the config has only {', '.join(servers)}" if servers else "the config has none"
                )
            endpoint = locate(servers[server], plan)
            if not isinstance(endpoint, Endpoint):
                raise Unusable("it is a program, which takes its credentials in env")
            if not endpoint.authentication:
                raise Unusable("its entry sends an Authorization header")
            if endpoint.authentication.type == "service_account":
                raise Unusable("it uses a service account")
        except Unusable as cause:
            raise error_for("config_invalid", f"MCP server {server!r} has no sign-in: {cause}.") from None
        self.settings = endpoint.authentication
        self._plan = plan
        self._user = user
        self._endpoint = endpoint
        self._file = CredentialFile(plan, endpoint, user)

    @property
    def operator_command(self) -> str:
        """The command that signs in a user who is elsewhere, whatever state folder the shell has."""
        command = f"{login_command(self._plan, self.server, self._user)} --no-browser"
        state = self._plan.state_folder
        return f"{STATE_VARIABLE}={shlex.quote(str(state.parent))} {command}" if state else command

    def is_signed_in(self) -> bool:
        """Whether there is a sign-in that the server has not refused."""
        stored = self._file.read()
        return bool(stored.access_token) and stored.challenge is None

    def was_refused_since(self, moment: float) -> bool:
        """Whether the server has asked a host for a new sign-in since this time."""
        challenge = self._file.read().challenge
        return challenge is not None and challenge.seen_at >= moment

    async def login(
        self, redirect_uri: str, authorize: Callable[[str], Awaitable[tuple[str, str | None]]]
    ) -> None:
        """Sign in. `authorize` gets the page's address, and returns the redirect's code and state."""
        raise_failures(list(check_tokens_out_of_reach(self._plan)))
        sign_in = resolve_name("deephost_adapter.mcp.login:sign_in")
        try:
            await sign_in(self._endpoint, self._file, redirect_uri, authorize)
        except Unusable as cause:
            message = f"The sign-in to MCP server {self.server!r} failed: {str(cause).removesuffix('.')}."
            raise error_for("mcp_sign_in_required", message) from None

    async def logout(self) -> bool:
        """Delete the tokens. Returns whether there were any."""
        async with self._file.lock():
            was_signed_in = bool(self._file.read().access_token)
            self._file.path.unlink(missing_ok=True)
        return was_signed_in
