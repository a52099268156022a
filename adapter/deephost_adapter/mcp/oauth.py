"""Get OAuth tokens through the MCP SDK's providers.

Used as an HTTP client's `auth`, a provider sends one request at a time, and forgets between processes when a token
expires and where to refresh it. So each flow is run here on its own, on a client without the server's headers.
"""

import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from urllib.parse import parse_qsl

import httpx
from mcp.client.auth import OAuthClientProvider, OAuthFlowError
from mcp.client.auth.extensions.client_credentials import ClientCredentialsOAuthProvider
from mcp.client.auth.utils import extract_field_from_www_auth
from mcp.client.streamable_http import MCP_PROTOCOL_VERSION
from mcp.shared.auth import (
    OAuthClientInformationFull,
    OAuthClientMetadata,
    OAuthMetadata,
    OAuthToken,
    ProtectedResourceMetadata,
)
from mcp.types import LATEST_PROTOCOL_VERSION

from deephost.resolve.mcp.credentials import Challenge, Credentials
from deephost.resolve.mcp.servers import Endpoint
from deephost_config.mcp_auth import McpAuthenticationConfig

Authorize = Callable[[str], Awaitable[tuple[str, str | None]]]
"""Takes the address of the sign-in page, and returns the code and the state that the browser came back with."""

REQUEST_SECONDS = 30


def challenge_of(response: httpx.Response) -> Challenge | None:
    """Return what a response asks for, if it refuses the request's token."""
    lacks_scope = extract_field_from_www_auth(response, "error") == "insufficient_scope"
    is_step_up = response.status_code == httpx.codes.FORBIDDEN and lacks_scope
    if response.status_code != httpx.codes.UNAUTHORIZED and not is_step_up:
        return None
    return Challenge(
        resource_metadata=extract_field_from_www_auth(response, "resource_metadata"),
        scope=extract_field_from_www_auth(response, "scope"),
        is_step_up=is_step_up,
        seen_at=time.time(),
    )


class Grant:
    """Makes new credentials from earlier ones. It is the providers' `TokenStorage`, and stores nothing itself."""

    def __init__(self, endpoint: Endpoint, earlier: Credentials) -> None:
        self._url = endpoint.url
        self._settings = endpoint.authentication or McpAuthenticationConfig()
        self._earlier = earlier
        self._new = Credentials()

    async def sign_in(self, challenge: Challenge, redirect_uri: str, authorize: Authorize) -> Credentials:
        """Run the authorization code flow. A client is registered anew, as servers forget old ones."""
        pages: list[str] = []

        async def note_page(url: str) -> None:
            self._require_https(httpx.URL(url))
            # The SDK adds its query with "?" even to an endpoint that has one.
            pages.append(url.replace("?response_type=", "&response_type=") if url.count("?") > 1 else url)

        metadata = OAuthClientMetadata.model_validate(
            {
                "client_name": self._settings.client_name or "deephost",
                "redirect_uris": [redirect_uri],
                "token_endpoint_auth_method": self._settings.token_endpoint_auth_method or "none",
            }
        )
        provider = OAuthClientProvider(
            self._url,
            metadata,
            self,
            note_page,
            lambda: authorize(pages[-1]),
            client_metadata_url=self._settings.client_metadata_url,
        )
        await self._run(provider, self._refusal(challenge))
        context = provider.context
        self._new.scope = self._new.scope or context.client_metadata.scope
        if context.oauth_metadata:
            self._new.authorization_server = context.oauth_metadata.model_dump(mode="json")
        if context.protected_resource_metadata:
            self._new.resource = context.protected_resource_metadata.model_dump(mode="json")
        return self._new

    async def refresh(self) -> Credentials | None:
        """Use the refresh token. Returns None if it is refused."""
        earlier = self._earlier
        self._new = earlier.model_copy()
        provider = OAuthClientProvider(self._url, OAuthClientMetadata(redirect_uris=None), self)
        context = provider.context
        context.token_expiry_time = 1  # Long past, so that the provider refreshes.
        if earlier.authorization_server:
            context.oauth_metadata = OAuthMetadata.model_validate(earlier.authorization_server)
        if earlier.resource:
            context.protected_resource_metadata = ProtectedResourceMetadata.model_validate(earlier.resource)
        await self._run(provider, None)
        return self._new if context.current_tokens else None

    async def for_service_account(self, challenge: Challenge) -> Credentials:
        """Run the client credentials flow."""
        settings = self._settings
        assert settings.client_id and settings.client_secret
        in_body = settings.token_endpoint_auth_method == "client_secret_post"
        provider = ClientCredentialsOAuthProvider(
            self._url,
            self,
            settings.client_id,
            settings.client_secret,
            "client_secret_post" if in_body else "client_secret_basic",
        )
        refusal = self._refusal(challenge)
        if settings.token_url:
            # For a step-up the provider skips discovery, so the server cannot name another endpoint.
            endpoints = ("issuer", "authorization_endpoint", "token_endpoint")
            known = OAuthMetadata.model_validate(dict.fromkeys(endpoints, settings.token_url))
            provider.context.oauth_metadata = known
            refusal.status_code = httpx.codes.FORBIDDEN
            refusal.headers["WWW-Authenticate"] += ', error="insufficient_scope"'
        await self._run(provider, refusal)
        self._new.scope = self._new.scope or provider.context.client_metadata.scope
        return self._new

    def _refusal(self, challenge: Challenge) -> httpx.Response:
        """Build the response that starts a provider's flow, with the scopes to ask for."""
        asked = (challenge.scope or "").split()
        if challenge.is_step_up:
            scopes = [*self._settings.scopes, *(self._earlier.scope or "").split(), *asked]
        else:
            scopes = self._settings.scopes or asked
        fields = {"resource_metadata": challenge.resource_metadata, "scope": " ".join(dict.fromkeys(scopes))}
        header = ", ".join(f'{name}="{value}"' for name, value in fields.items() if value)
        return httpx.Response(httpx.codes.UNAUTHORIZED, headers={"WWW-Authenticate": f"Bearer {header}"})

    async def _run(self, provider: OAuthClientProvider, refusal: httpx.Response | None) -> None:
        """Send a provider's requests, until it is ready to send one to the MCP server."""
        # Given a recent revision, the provider names the resource. A plain token endpoint may refuse that.
        headers = {} if self._settings.token_url else {MCP_PROTOCOL_VERSION: LATEST_PROTOCOL_VERSION}
        original = httpx.Request("POST", self._url, headers=headers)
        async with (
            httpx.AsyncClient(timeout=REQUEST_SECONDS) as client,
            aclosing(provider.async_auth_flow(original)) as flow,
        ):
            request = await anext(flow)
            if refusal:
                request = await flow.asend(refusal)
            while request is not original:
                self._require_https(request.url)
                response = await client.send(self._completed(request))
                is_busy = response.is_server_error or response.status_code == httpx.codes.TOO_MANY_REQUESTS
                if is_busy and request.method == "POST":  # The provider would take it as a refusal.
                    raise ConnectionError(f"its authorization server answered HTTP {response.status_code}")
                request = await flow.asend(response)

    def _require_https(self, url: httpx.URL) -> None:
        if url.scheme not in ("https", httpx.URL(self._url).scheme):
            raise OAuthFlowError(f"its sign-in would go to {url.host} without HTTPS")

    def _completed(self, request: httpx.Request) -> httpx.Request:
        """Add what the providers leave out: the format to answer in, and the id that goes with a secret."""
        if request.read().startswith(b"grant_type=client_credentials"):
            form = dict(parse_qsl(request.content.decode()))
            if "client_secret" in form:
                form["client_id"] = self._settings.client_id or ""
                request = httpx.Request("POST", request.url, data=form)
        request.headers["Accept"] = "application/json"
        return request

    async def get_tokens(self) -> OAuthToken | None:
        if not self._new.access_token:
            return None
        return OAuthToken(access_token=self._new.access_token, refresh_token=self._new.refresh_token)

    async def set_tokens(self, tokens: OAuthToken) -> None:
        new = self._new
        new.access_token = tokens.access_token
        # A refresh need not repeat these.
        new.refresh_token = tokens.refresh_token or new.refresh_token
        new.scope = tokens.scope or new.scope
        new.renew_at = None
        if tokens.expires_in:
            margin = min(self._settings.token_cache_buffer_seconds, tokens.expires_in / 2)
            new.renew_at = time.time() + tokens.expires_in - margin

    async def get_client_info(self) -> OAuthClientInformationFull | None:
        settings = self._settings
        if not settings.client_id:
            return OAuthClientInformationFull.model_validate(self._new.client) if self._new.client else None
        return OAuthClientInformationFull(
            client_id=settings.client_id,
            client_secret=settings.client_secret,
            redirect_uris=None,
            token_endpoint_auth_method=settings.token_endpoint_auth_method or "client_secret_basic",
        )

    async def set_client_info(self, client_info: OAuthClientInformationFull) -> None:
        if client_info.client_secret and not client_info.token_endpoint_auth_method:
            client_info.token_endpoint_auth_method = "client_secret_basic"  # RFC 7591's default.
        self._new.client = client_info.model_dump(mode="json")
