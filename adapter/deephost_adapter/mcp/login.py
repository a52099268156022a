"""Sign a user in to an MCP server. This runs in the caller's process, and loads no LangChain."""

import logging

import httpx
from mcp.client.auth import OAuthFlowError, OAuthTokenError

from deephost.resolve.mcp.credentials import Challenge, CredentialFile
from deephost.resolve.mcp.servers import Endpoint, Unusable
from deephost.types.errors import root_cause
from deephost_adapter.mcp.oauth import REQUEST_SECONDS, Authorize, Grant, challenge_of


async def sign_in(endpoint: Endpoint, file: CredentialFile, redirect_uri: str, authorize: Authorize) -> None:
    """Run the flow and store its tokens. Raises `Unusable`, and then an earlier sign-in is kept."""
    logging.getLogger("mcp.client.auth").setLevel(logging.CRITICAL)  # It logs each error that it raises.
    earlier = file.read()
    try:
        challenge = earlier.challenge or await _ask_server(endpoint)
        credentials = await Grant(endpoint, earlier).sign_in(challenge, redirect_uri, authorize)
        async with file.lock():
            file.write(credentials)
    except (OAuthFlowError, OAuthTokenError) as error:
        cause = " ".join(str(error).split())[:500]
        if cause.startswith("Registration failed"):
            cause += ". If it takes no new clients, set authentication.client_id"
        raise Unusable(cause) from None
    except (httpx.HTTPError, OSError, ValueError) as error:
        raise Unusable(root_cause(error)) from None


async def _ask_server(endpoint: Endpoint) -> Challenge:
    """Send a request without a token, to learn where to sign in. If it is let through, discovery finds out."""
    headers = {**endpoint.headers, "Accept": "application/json, text/event-stream"}
    ping = None if endpoint.sse else {"jsonrpc": "2.0", "id": 0, "method": "ping"}
    async with (
        httpx.AsyncClient(timeout=REQUEST_SECONDS) as client,
        client.stream("POST" if ping else "GET", endpoint.url, headers=headers, json=ping) as response,
    ):
        return challenge_of(response) or Challenge()
