"""`mcp`: the servers whose tools the agent may use."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Literal, Self

from pydantic import Field

from deephost_config.base import Amount, Argument, FabricBaseModel, PathText, Text
from deephost_config.errors import Fault
from deephost_config.mcp_auth import McpAuthenticationConfig, from_editor
from deephost_config.tool_names import any_matches

_TRANSPORTS = {
    **dict.fromkeys(("stdio", "local"), "stdio"),
    "sse": "sse",
    **dict.fromkeys(("streamable-http", "streamable_http", "streamableHttp", "http"), "streamable-http"),
}
# Maps an editor's name for a key to deephost's.
EDITOR_KEYS = {
    "type": "transport",
    "transportType": "transport",
    "command": "url",
    "serverUrl": "url",
    "httpUrl": "url",
    "headers": "custom_headers",
    "envFile": "env_file",
    "timeout": "timeout_seconds",
    "includeTools": "allowed_tools",
    "excludeTools": "blocked_tools",
    "disabledTools": "blocked_tools",
}
APPROVAL_KEYS = ("autoApprove", "alwaysAllow", "trust")
_OAUTH_KEYS = ("oauth", "auth")
_DESCRIPTIVE_KEYS = ("description", "gallery", "version", "dev", "alwaysLoad")
STDIO_KEYS = ("args", "env", "cwd", "env_file")
_LONGEST_CLINE_TIMEOUT = 3600
_CLINE_KEYS = {"autoApprove", "alwaysAllow", "transportType"}


def transport_of(url: str) -> str:
    """Return the transport that an HTTP server's URL suggests."""
    return "sse" if url.partition("?")[0].rstrip("/").endswith("/sse") else "streamable-http"


def _is_http(entry: Mapping[str, Any]) -> bool:
    """Whether an entry is for an HTTP server, as far as that shows before its variables are expanded."""
    url = entry.get("url")
    if not isinstance(url, str):
        return False
    has_http_keys = bool(entry.get("custom_headers") or entry.get("authentication"))
    return url.startswith(("http://", "https://")) or (url.startswith("$") and has_http_keys)


def _timeout_in_seconds(entry: Mapping[str, Any]) -> Any:
    """Convert an editor's `timeout` to seconds, inferring the unit from the entry.

    Cline counts seconds, up to an hour. Claude Code, Copilot and Gemini CLI count milliseconds.
    """
    timeout = entry["timeout"]
    if isinstance(timeout, bool) or not isinstance(timeout, int | float):
        return timeout
    if timeout > _LONGEST_CLINE_TIMEOUT or (timeout % 1000 == 0 and _CLINE_KEYS.isdisjoint(entry)):
        return timeout / 1000
    return timeout


class McpServerConfig(FabricBaseModel):
    """One MCP server. The keys that editors write, such as `command` and `headers`, are accepted too."""

    refused: ClassVar[Mapping[str, str]] = {
        "sandboxEnabled": "is not supported, and the server would run unconfined; remove it to accept that",
        **{
            theirs: f"means the same as {ours!r}; keep one of the two" for theirs, ours in EDITOR_KEYS.items()
        },
    }

    transport: str = "stdio"
    """`stdio`, `streamable-http` or `sse`. Left out, it follows from `url`."""
    url: Argument = ""
    """The server's URL, or for `stdio` its executable. `$VAR` is expanded."""
    args: list[Argument] = Field(default_factory=list)
    """Arguments of a `stdio` server. `${VAR}` is expanded."""
    env: dict[str, Argument | None] = Field(default_factory=dict)
    """Environment of a `stdio` server, beside `PATH`, `HOME` and the like. `$VAR` is expanded, and null unsets."""
    env_file: PathText | None = None
    """A file of `NAME=value` lines for a `stdio` server. `env` overrules it."""
    cwd: PathText | None = None
    """The folder that a `stdio` server starts in. Default: the base folder."""
    custom_headers: dict[str, Argument] = Field(default_factory=dict)
    """HTTP headers. `$VAR` is expanded."""
    authentication: McpAuthenticationConfig | None = None
    """OAuth settings. An editor's `oauth` maps to it."""
    roots: bool | None = None
    """Name the workspace as the server's root. Default: yes, unless `args` names another folder."""
    exposure: Literal["harness_native"] = "harness_native"
    """Accepted for NeMo Fabric programs."""
    allowed_tools: list[Text] | None = None
    """Take only these of the server's tools."""
    blocked_tools: list[Text] = Field(default_factory=list)
    """Leave out these of the server's tools."""
    resources: bool = False
    """Offer tools that list and read the server's resources."""
    disabled: bool = False
    """Leave this server out, also where one of `mcp.files` has it."""
    optional: bool = False
    """Start without this server, with a warning, if it cannot be reached."""
    timeout_seconds: Amount = 60
    """The longest that connecting, or a tool call that reports no progress, may take."""
    ignored_keys: list[str] = Field(default_factory=list)
    """Filled in on loading: the editor's keys that have no effect here. They give a warning."""

    @classmethod
    def normalize(cls, data: dict[str, Any]) -> dict[str, Any]:
        if "timeout" in data:
            data["timeout"] = _timeout_in_seconds(data)
        if isinstance(data.get("enabled"), bool):
            data.setdefault("disabled", not data.pop("enabled"))
        if isinstance(data.get("tools"), list):  # Copilot's list, in which "*" is every tool.
            tools = data.pop("tools")
            data.setdefault("allowed_tools", None if "*" in tools else tools)
        if not data.get("sandboxEnabled"):
            data.pop("sandboxEnabled", None)
        for key in _DESCRIPTIVE_KEYS:
            data.pop(key, None)
        ignored = []
        for key in _OAUTH_KEYS:
            if isinstance(data.get(key), Mapping) and "authentication" not in data:
                data["authentication"], unknown = from_editor(data.pop(key))
                ignored += [f"{key}.{name}" for name in unknown]
        ignored += [key for key in (*APPROVAL_KEYS, *_OAUTH_KEYS, "headersHelper") if data.pop(key, None)]
        if ignored:
            data["ignored_keys"] = ignored
        for theirs, ours in EDITOR_KEYS.items():
            if theirs in data and (ours not in data or data[ours] == data[theirs]):
                data[ours] = data.pop(theirs)
        if data.get("transport") is None and _is_http(data):
            data["transport"] = transport_of(data["url"])
        if isinstance(data.get("transport"), str):
            data["transport"] = _TRANSPORTS.get(data["transport"], data["transport"])
        return data

    def offers(self, tool: str) -> bool:
        """Whether `allowed_tools` and `blocked_tools` let the agent use this tool of the server."""
        allowed = self.allowed_tools is None or any_matches(self.allowed_tools, [tool])
        return allowed and not any_matches(self.blocked_tools, [tool])

    def entry_faults(self) -> Iterator[Fault]:
        """Yield the reason why this entry cannot work, even if it is optional or disabled."""
        if self.transport not in _TRANSPORTS:
            yield Fault(
                ("transport",), f"unknown transport {self.transport!r}; use stdio, streamable-http or sse"
            )
        elif not self.url.strip():
            yield Fault(("url",), "is empty; give the server's command or URL")
        elif self.transport == "stdio":
            if self.custom_headers:
                yield Fault(("custom_headers",), "do not apply to a stdio server; use env")
            elif self.authentication:
                yield Fault(("authentication",), "does not apply to a stdio server; use env")
        elif not self.url.startswith(("http://", "https://", "$")):
            yield Fault(("url",), f"must start with http:// or https:// for transport {self.transport!r}")
        else:
            misplaced = [key for key in STDIO_KEYS if getattr(self, key)]
            if misplaced:
                yield Fault((misplaced[0],), "applies to a stdio server only")

    def faults(self) -> Iterator[Fault]:
        return iter(()) if self.optional or self.disabled else self.entry_faults()


class McpConfig(FabricBaseModel):
    """MCP servers. They connect at start and stay connected."""

    servers: dict[Text, McpServerConfig] = Field(default_factory=dict)
    """The servers by name."""
    files: list[PathText] = Field(default_factory=list)
    """Editors' MCP files, such as `.mcp.json`. A later file overrules an earlier, and `servers` overrules all."""

    def add_server(self, name: str, *, extra_fields: Mapping[str, Any] | None = None, **fields: Any) -> Self:
        self.servers[name] = McpServerConfig.model_validate({**(extra_fields or {}), **fields})
        return self

    def remove_server(self, name: str) -> Self:
        self.servers.pop(name, None)
        return self
