"""An MCP server behind the Python SDK's authorization server. Its argument is its port.

A refresh token is good for one use, and using one twice ends all sign-ins, as real providers do.
"""

import asyncio
import secrets
import sys
import time

from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.fastmcp import FastMCP
from mcp.shared.auth import OAuthToken
from starlette.responses import JSONResponse

PORT = int(sys.argv[1])
ORIGIN = f"http://127.0.0.1:{PORT}"


class Provider:
    def __init__(self):
        self.clients = {}
        self.codes = {}
        self.access = {}
        self.refresh = {}
        self.refreshes = 0

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client):
        self.clients[client.client_id] = client

    async def authorize(self, client, params):
        code = secrets.token_hex(20)
        given = params.model_dump(exclude={"state", "scopes"})
        self.codes[code] = AuthorizationCode(
            code=code, scopes=[], expires_at=time.time() + 60, client_id=client.client_id, **given
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return self.codes.pop(code, None)

    async def exchange_authorization_code(self, client, code):
        return self.issue(client)

    async def load_refresh_token(self, client, token):
        if token not in self.refresh:
            self.access.clear()
            self.refresh.clear()
        return self.refresh.pop(token, None)

    async def exchange_refresh_token(self, client, token, scopes):
        self.refreshes += 1
        await asyncio.sleep(0.3)  # Long enough for another host to try the same token.
        return self.issue(client)

    async def load_access_token(self, token):
        return self.access.get(token)

    def issue(self, client):
        access = secrets.token_hex(20)
        refresh = secrets.token_hex(20)
        self.access[access] = AccessToken(token=access, client_id=client.client_id, scopes=[])
        self.refresh[refresh] = RefreshToken(token=refresh, client_id=client.client_id, scopes=[])
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)


provider = Provider()
registration = ClientRegistrationOptions(enabled=True)
auth = AuthSettings(
    issuer_url=ORIGIN, resource_server_url=f"{ORIGIN}/mcp", client_registration_options=registration
)
server = FastMCP("guarded", port=PORT, log_level="ERROR", auth_server_provider=provider, auth=auth)


@server.tool()
def whoami() -> str:
    """The number of the caller's sign-in, and its token."""
    token = get_access_token()
    return f"sign-in {list(provider.clients).index(token.client_id)} with {token.token}"


@server.custom_route("/expire", methods=["POST"])
async def expire(request):
    provider.access.clear()
    return JSONResponse({"refreshes": provider.refreshes})


server.run("streamable-http")
