"""Supply the access token for each request to an HTTP server, and renew it when it expires or is refused."""

import asyncio
import time
from abc import ABC, abstractmethod
from contextlib import suppress

from mcp.client.auth import OAuthFlowError, OAuthTokenError

from deephost.resolve.mcp.credentials import Challenge, CredentialFile, Credentials, login_command
from deephost.resolve.mcp.servers import Endpoint
from deephost.resolve.redaction.redactor import Secret
from deephost.types.reports import RunPlan
from deephost_adapter.mcp.caller import Caller
from deephost_adapter.mcp.failures import AuthorizationError, SignInRequired
from deephost_adapter.mcp.oauth import Grant


class TokenSource(ABC):
    def __init__(self, name: str, endpoint: Endpoint, caller: Caller) -> None:
        self._endpoint = endpoint
        self._redactor = caller.redactor
        self._secret = Secret(f"the sign-in to MCP server {name!r}", can_be_overruled=False)
        if endpoint.authentication and endpoint.authentication.client_secret:
            self._redactor.add({endpoint.authentication.client_secret: self._secret})

    @abstractmethod
    async def current(self) -> str | None:
        """Return the token to send, if there is one."""

    @abstractmethod
    async def replace(self, refused: str | None, challenge: Challenge) -> str | None:
        """Return a token to try in place of one that the server refused, if one can be had."""

    @abstractmethod
    async def give_up(self, challenge: Challenge) -> Exception:
        """Return the error for a refusal that no new token has mended."""

    def _token_of(self, credentials: Credentials) -> str | None:
        """Return the access token, and hide the credentials' secrets from now on."""
        self._redactor.add(dict.fromkeys(credentials.secrets, self._secret))
        return credentials.access_token


def token_source(name: str, endpoint: Endpoint, plan: RunPlan, caller: Caller) -> TokenSource | None:
    if not endpoint.authentication:
        return None
    if endpoint.authentication.type == "service_account":
        return ServiceAccountTokens(name, endpoint, caller)
    return UserTokens(name, endpoint, plan, caller)


def _is_due(credentials: Credentials) -> bool:
    return credentials.renew_at is not None and time.time() >= credentials.renew_at


class UserTokens(TokenSource):
    """A user's stored sign-in. It is read for each request, so a login or a logout applies at once."""

    def __init__(self, name: str, endpoint: Endpoint, plan: RunPlan, caller: Caller) -> None:
        super().__init__(name, endpoint, caller)
        self._file = CredentialFile(plan, endpoint, caller.user)
        self._advice = _login_advice(name, plan, caller)

    async def current(self) -> str | None:
        stored = self._file.read()
        token = self._token_of(stored)
        if _is_due(stored):
            # The token may have some time left. If not, `replace` reports the fault.
            with suppress(Exception):
                return await asyncio.shield(self._refresh(token)) or token
        return token

    async def replace(self, refused: str | None, challenge: Challenge) -> str | None:
        if challenge.is_step_up or refused is None:
            return None
        # Shielded, as a refresh token that is spent must be replaced in the file.
        return await asyncio.shield(self._refresh(refused))

    async def _refresh(self, stale: str | None) -> str | None:
        async with self._file.lock():
            stored = self._file.read()
            if stored.access_token != stale:  # Another host has refreshed it meanwhile.
                return self._token_of(stored)
            fresh = await Grant(self._endpoint, stored).refresh() if stored.refresh_token else None
            if not fresh:
                return None
            self._file.write(fresh)
            return self._token_of(fresh)

    async def give_up(self, challenge: Challenge) -> Exception:
        with suppress(OSError):  # A login then asks the server what it wants.
            async with self._file.lock():
                self._file.write(self._file.read().model_copy(update={"challenge": challenge}))
        return SignInRequired(challenge.scope if challenge.is_step_up else None, self._advice)


def _login_advice(name: str, plan: RunPlan, caller: Caller) -> str:
    """Say how to sign in. A served user is not shown this machine's paths."""
    if caller.is_served:
        return (
            "Ask the agent's operator to sign you in, with the command that is in the server's log. "
            "They will send you a page to sign in on. Your browser then ends on an address that may not load: "
            "send it back, for the operator to paste."
        )
    legend = "" if plan.cli_arguments else " (CONFIG is a config file that has this MCP server.)"
    return f"Run: {login_command(plan, name, caller.user)}{legend}"


class ServiceAccountTokens(TokenSource):
    """Tokens from the client's own credentials. They are kept in memory, as another can always be had."""

    def __init__(self, name: str, endpoint: Endpoint, caller: Caller) -> None:
        super().__init__(name, endpoint, caller)
        self._credentials = Credentials()
        self._lock = asyncio.Lock()
        knows_endpoint = endpoint.authentication and endpoint.authentication.token_url
        self._challenge = Challenge() if knows_endpoint else None

    async def current(self) -> str | None:
        token = self._credentials.access_token
        if self._challenge and (not token or _is_due(self._credentials)):
            return await self.replace(token, self._challenge)
        return token

    async def replace(self, refused: str | None, challenge: Challenge) -> str | None:
        async with self._lock:
            if self._credentials.access_token == refused:
                grant = Grant(self._endpoint, self._credentials)
                try:
                    self._credentials = await grant.for_service_account(challenge)
                except (OAuthFlowError, OAuthTokenError) as error:
                    raise AuthorizationError(f"its service account got no token ({error})") from None
                self._challenge = challenge
            return self._token_of(self._credentials)

    async def give_up(self, challenge: Challenge) -> Exception:
        lacking = f", which lacks the scope {challenge.scope}" if challenge.is_step_up else ""
        return AuthorizationError(f"it refused the service account's token{lacking}")
