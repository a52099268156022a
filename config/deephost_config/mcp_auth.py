"""`mcp.servers.NAME.authentication`: how to get a server's OAuth tokens."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

from pydantic import Field

from deephost_config.base import Amount, Argument, FabricBaseModel, Text
from deephost_config.errors import Fault

# Maps a key of an editor's `oauth`, in lower case and without underscores, to deephost's.
_EDITOR_KEYS = {
    "clientid": "client_id",
    "clientsecret": "client_secret",
    "clientname": "client_name",
    "redirecturi": "redirect_uri",
    "scopes": "scopes",
    "scope": "scopes",
}


class McpAuthenticationConfig(FabricBaseModel):
    """OAuth for an HTTP server. One that lets clients register themselves needs none of this."""

    type: Literal["oauth2", "service_account"] = "oauth2"
    """`oauth2` signs a person in. `service_account` uses the client's own credentials."""
    client_id: Argument | None = None
    """The id of a client that is registered already. `$VAR` is expanded."""
    client_secret_env: Text | None = None
    """The variable that holds that client's secret."""
    client_secret: Argument | None = None
    """The secret as editors write it. `$VAR` is expanded."""
    client_metadata_url: Text | None = None
    """The HTTPS address of a client metadata document, for servers that take one as the client's id."""
    client_name: Text | None = None
    """The name that the sign-in page shows. Default: deephost."""
    scopes: list[Text] = Field(default_factory=list)
    """The scopes to ask for. Default: those that the server names."""
    redirect_uri: Text | None = None
    """Where the browser is sent after the sign-in. Default: a free port on 127.0.0.1."""
    enable_dynamic_registration: bool = True
    """Register a client if there is no `client_id`."""
    token_endpoint_auth_method: Literal["none", "client_secret_basic", "client_secret_post"] | None = None
    """How the secret is sent. Default: `client_secret_basic` if there is one."""
    authorization_timeout_seconds: Amount = 300
    """How long a sign-in waits for the person."""
    token_url: Text | None = None
    """A service account's token endpoint. Default: the one that the server names."""
    token_cache_buffer_seconds: float = Field(default=300, ge=0)
    """A token is renewed this long before it expires, but not in the first half of its life."""

    def faults(self) -> Iterator[Fault]:
        has_secret = bool(self.client_secret or self.client_secret_env)
        is_service = self.type == "service_account"
        if not self.client_id and (has_secret or is_service or not self.enable_dynamic_registration):
            yield Fault(("client_id",), "is required with a secret, or without dynamic registration")
        if is_service and not has_secret:
            yield Fault(("client_secret_env",), "is required for a service account")
        if is_service and self.token_endpoint_auth_method == "none":
            yield Fault(("token_endpoint_auth_method",), "cannot be none for a service account")
        if self.token_url and not is_service:
            yield Fault(("token_url",), "applies to a service account only")
        for key in ("redirect_uri", "token_url"):
            if not (getattr(self, key) or "http://").startswith(("http://", "https://")):
                yield Fault((key,), "must start with http:// or https://")
        if not (self.client_metadata_url or "https://").startswith("https://"):
            yield Fault(("client_metadata_url",), "must start with https://")


def from_editor(oauth: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Convert an editor's `oauth` to `authentication`. Also returns the keys that have no effect here."""
    converted: dict[str, Any] = {}
    ignored = []
    for key, value in oauth.items():
        ours = _EDITOR_KEYS.get(str(key).lower().replace("_", ""))
        if ours:
            converted[ours] = value.split() if ours == "scopes" and isinstance(value, str) else value
        elif key == "callbackPort":
            converted.setdefault("redirect_uri", f"http://localhost:{value}/callback")
        elif key != "enabled":
            ignored.append(key)
    return converted, ignored
