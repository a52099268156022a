"""Adds the editor's MCP servers to a config."""

from collections.abc import Sequence
from typing import Any

from acp import schema

from deephost import Fabric, FabricConfig

EditorServer = schema.HttpMcpServer | schema.SseMcpServer | schema.AcpMcpServer | schema.McpServerStdio

# Expands to a literal `$`: the variable is never set, and its default is not expanded again.
_DOLLAR = "${DEEPHOST_LITERAL_DOLLAR:-$}"


def add_servers(config: FabricConfig, servers: Sequence[EditorServer], cwd: str) -> list[str]:
    """Add the servers to `config`, and return a notice for each one that is left out."""
    own = {*config.mcp.servers, *Fabric().plan(config).config.mcp.servers}  # Disabled, or from `mcp.files`.
    notes = []
    for server in servers:
        if isinstance(server, schema.AcpMcpServer):
            cause = "only stdio, http and sse servers are supported"
        elif server.name in own:
            cause = "the agent's config has an entry of that name"
        elif server.name in config.mcp.servers or not server.name.strip():
            cause = "it has no name of its own"
        else:
            # Optional, since an editor sends all its servers to every agent, working or not.
            config.add_mcp_server(server.name, optional=True, **_entry(server, cwd))
            continue
        notes.append(f"The editor's MCP server {server.name!r} is left out: {cause}.")
    return notes


def _entry(
    server: schema.HttpMcpServer | schema.SseMcpServer | schema.McpServerStdio, cwd: str
) -> dict[str, Any]:
    if isinstance(server, schema.McpServerStdio):
        return {
            "transport": "stdio",
            "url": _escape_dollars(server.command),
            "args": [_escape_dollars(arg) for arg in server.args],
            "env": {variable.name: _escape_dollars(variable.value) for variable in server.env},
            "cwd": _escape_dollars(cwd),
        }
    headers = {header.name: _escape_dollars(header.value) for header in server.headers}
    return {"transport": server.type, "url": _escape_dollars(server.url), "custom_headers": headers}


def _escape_dollars(text: str) -> str:
    """Protect each `$` from expansion, since the editor has already filled in its own variables."""
    return text.replace("$", _DOLLAR)
