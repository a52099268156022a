"""`mcp`: the servers whose tools the agent may use."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field

from deephost_config.base import Amount, FabricBaseModel, Text
from deephost_config.errors import Fault

_TRANSPORTS = {
    "stdio": "stdio",
    "sse": "sse",
    **dict.fromkeys(("streamable-http", "streamable_http", "streamableHttp", "http"), "streamable-http"),
}
# An editor's spelling of a key, and ours.
EDITOR_KEYS = {"type": "transport", "command": "url", "headers": "custom_headers"}
# Without braces, only a name in capitals that starts a word, so that "pa$$word" and "a$B" stay as they are.
_VARIABLE = re.compile(r"\$\{(?:env:)?([A-Za-z_]\w*)\}|(?<![A-Za-z0-9])\$([A-Z_][A-Z0-9_]*)\b")

Argument = Annotated[
    str, BeforeValidator(lambda value: str(value) if hasattr(value, "__fspath__") else value)
]


def variables_in(text: str) -> list[str]:
    return [braced or bare for braced, bare in _VARIABLE.findall(text)]


def expand_variables(text: str, environ: Mapping[str, str]) -> str:
    """Replace `$VAR`, `${VAR}` and `${env:VAR}`. A variable that is not set stays as written."""
    return _VARIABLE.sub(lambda match: environ.get(match[1] or match[2], match[0]), text)


class McpServerConfig(FabricBaseModel):
    """One MCP server. `type`, `command` and `headers`, as editors write them, are accepted too."""

    refused: ClassVar[Mapping[str, str]] = {
        "authentication": 'is not supported; send a token with custom_headers: {"Authorization": "Bearer $VAR"}',
        **{
            theirs: f"means the same as {ours!r}; keep one of the two" for theirs, ours in EDITOR_KEYS.items()
        },
    }

    transport: str = "stdio"
    """`stdio`, `streamable-http` or `sse`. Left out, it follows from `url`."""
    url: Argument = ""
    """The server's URL, or for `stdio` its executable. `$VAR` is expanded."""
    args: list[Argument] = Field(default_factory=list)
    """Arguments of a `stdio` server, which starts in the base folder."""
    env: dict[str, str] = Field(default_factory=dict)
    """Environment of a `stdio` server, beside `PATH`, `HOME` and the like. `$VAR` is expanded."""
    custom_headers: dict[str, str] = Field(default_factory=dict)
    """HTTP headers. `$VAR` is expanded."""
    exposure: Literal["harness_native"] = "harness_native"
    """Accepted for NeMo Fabric programs."""
    allowed_tools: list[Text] | None = None
    """Take only these of the server's tools."""
    blocked_tools: list[Text] = Field(default_factory=list)
    """Leave out these of the server's tools."""
    optional: bool = False
    """Start without this server, with a warning, if it cannot be reached."""
    timeout_seconds: Amount = 60
    """The longest that connecting, or one tool call, may take."""

    @classmethod
    def normalize(cls, data: dict[str, Any]) -> dict[str, Any]:
        for theirs, ours in EDITOR_KEYS.items():
            if theirs in data and ours not in data:
                data[ours] = data.pop(theirs)
        url, transport = data.get("url"), data.get("transport")
        if transport is None and isinstance(url, str) and url.startswith(("http://", "https://")):
            data["transport"] = "sse" if url.partition("?")[0].rstrip("/").endswith("/sse") else "http"
        if isinstance(data.get("transport"), str):
            data["transport"] = _TRANSPORTS.get(data["transport"], data["transport"])
        return data

    def offers(self, tool: str) -> bool:
        return tool not in self.blocked_tools and (self.allowed_tools is None or tool in self.allowed_tools)

    def flaws(self) -> Iterator[Fault]:
        """Why this entry cannot work."""
        if self.transport not in _TRANSPORTS:
            yield Fault(
                ("transport",), f"unknown transport {self.transport!r}; use stdio, streamable-http or sse"
            )
        elif not self.url.strip():
            yield Fault(("url",), "is empty; give the server's command or URL")
        elif self.transport == "stdio":
            if self.custom_headers:
                yield Fault(("custom_headers",), "do not apply to a stdio server; use env")
        elif not self.url.startswith(("http://", "https://", "$")):
            yield Fault(("url",), f"must start with http:// or https:// for transport {self.transport!r}")
        elif self.args or self.env:
            yield Fault(("args" if self.args else "env",), "applies to a stdio server only")

    def faults(self) -> Iterator[Fault]:
        return iter(()) if self.optional else self.flaws()


class McpConfig(FabricBaseModel):
    """MCP servers. They connect at start and stay connected."""

    servers: dict[Text, McpServerConfig] = Field(default_factory=dict)
    """The servers by name."""

    def add_server(self, name: str, *, extra_fields: Mapping[str, Any] | None = None, **fields: Any) -> Self:
        self.servers[name] = McpServerConfig.model_validate({**(extra_fields or {}), **fields})
        return self

    def remove_server(self, name: str) -> Self:
        self.servers.pop(name, None)
        return self
