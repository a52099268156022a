"""Connect a config's MCP servers concurrently, and keep their tool lists up to date.

The adapters' client fails all servers for one, and does not follow changes to a list.
"""

import asyncio
import os
import re
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from langchain_core.tools import BaseTool
from mcp import McpError
from mcp.shared.version import SUPPORTED_PROTOCOL_VERSIONS
from mcp.types import METHOD_NOT_FOUND

from deephost.resolve.checks.tools import check_names
from deephost.resolve.mcp.servers import Endpoint, Program, Unusable, check_keys, locate, mcp_failure
from deephost.resolve.redaction.redactor import Redactor
from deephost.types.reports import DoctorCheck, RunPlan
from deephost_adapter.mcp.callbacks import ServerCallbacks
from deephost_adapter.mcp.caller import Caller
from deephost_adapter.mcp.connection import ServerConnection
from deephost_adapter.mcp.failures import SignInRequired
from deephost_adapter.mcp.requests import list_tools
from deephost_adapter.mcp.tokens import token_source
from deephost_adapter.mcp.tools import resource_tools, server_tool
from deephost_config.mcp import McpServerConfig

MAX_INSTRUCTIONS_LENGTH = 16_000


class Server:
    """A connected MCP server, with the tools and instructions that it offers the model."""

    def __init__(self, config: McpServerConfig, connection: ServerConnection) -> None:
        self.name = connection.name
        self.connection = connection
        self._config = config
        self.instructions = ""
        self.tools: dict[str, BaseTool] = {}
        """By the server's own names."""
        self._has_resources = False

    async def start(self) -> list[DoctorCheck]:
        initialize_result = await self.connection.open()
        instructions = (initialize_result.instructions or "").strip()
        self.instructions = instructions[:MAX_INSTRUCTIONS_LENGTH]
        self._has_resources = initialize_result.capabilities.resources is not None
        listed = await self._list()
        where = f"mcp.servers.{self.name}"
        allowed = self._config.allowed_tools or ()
        problems = [
            *check_names(f"{where}.allowed_tools", allowed, listed.keys(), is_guard=False),
            *check_names(f"{where}.blocked_tools", self._config.blocked_tools, listed.keys(), is_guard=True),
            *self._offer(listed),
        ]
        if instructions != self.instructions:
            problems.append(
                self._warning(f"Its instructions are cut to {MAX_INSTRUCTIONS_LENGTH:,} characters.")
            )
        if self._config.resources and not self._has_resources:
            problems.append(self._warning("resources is set, but the server has none."))
        return problems

    async def refresh(self) -> list[DoctorCheck]:
        try:
            return self._offer(await self._list())
        except Exception as error:
            self.connection.tools_changed = False  # Or a dead server would hold up every model call.
            cause = self.connection.explain(error)
            return [
                self._warning(f"Its tools could not be listed again, so they stay as they were: {cause}.")
            ]

    async def _list(self) -> dict[str, Any]:
        """Fetch the server's tools, by name. A malformed tool has the empty name."""
        self.connection.tools_changed = False
        try:
            listed = Redactor()(await self.connection.run(list_tools))  # Replaces lone surrogates.
        except McpError as error:
            if error.error.code != METHOD_NOT_FOUND:  # A server may have only resources or prompts.
                raise
            return {}
        except asyncio.CancelledError:
            self.connection.tools_changed = True
            raise
        names = (tool.get("name") if isinstance(tool, dict) else None for tool in listed)
        return {name if isinstance(name, str) else "": tool for name, tool in zip(names, listed, strict=True)}

    def _offer(self, listed: dict[str, Any]) -> list[DoctorCheck]:
        """Build the model's tools from the server's list. Returns a warning for each one left out."""
        problems = []
        self.tools = {}
        for name in filter(self._config.offers, listed):
            try:
                if not name:
                    raise ValueError("it has no name")
                self.tools[name] = server_tool(self.connection, listed[name])
            except ValueError as error:
                problems.append(self._warning(f"The tool {name!r} is left out, as {error}."))
        if self._config.resources and self._has_resources:
            self.tools = {tool.name: tool for tool in resource_tools(self.connection)} | self.tools
        return problems

    def _warning(self, message: str) -> DoctorCheck:
        return DoctorCheck.warned(f"mcp.{self.name}.offer", message)


async def connect_servers(
    plan: RunPlan, caller: Caller, stack: AsyncExitStack
) -> tuple[list[Server], list[DoctorCheck]]:
    """Connect every server. Returns those that started, and the problems of any."""
    connections: list[ServerConnection] = []

    async def close_all() -> None:
        await asyncio.gather(*(connection.close() for connection in connections))

    async def connect(name: str, config: McpServerConfig) -> tuple[Server | None, list[DoctorCheck]]:
        try:
            target = locate(config, plan)
        except Unusable as cause:
            return None, [mcp_failure(name, config, str(cause))]
        callbacks = ServerCallbacks(name, caller, _root(config, target, caller.workspace))
        tokens = token_source(name, target, plan, caller) if isinstance(target, Endpoint) else None
        connection = ServerConnection(name, target, config.timeout_seconds, callbacks, tokens)
        connections.append(connection)
        server = Server(config, connection)
        try:
            async with asyncio.timeout(config.timeout_seconds):
                return server, [*check_keys(name, config), *await server.start()]
        except Exception as error:
            await connection.close()
            return None, [_start_failure(connection, config, error)]

    if caller.workspace:
        caller.workspace.mkdir(exist_ok=True)  # A server may check its root at once.
    stack.push_async_callback(close_all)
    outcomes = await asyncio.gather(*(connect(*entry) for entry in plan.config.mcp.servers.items()))
    return [server for server, _ in outcomes if server], [check for _, checks in outcomes for check in checks]


def _root(config: McpServerConfig, target: Program | Endpoint, workspace: Path | None) -> Path | None:
    """Return the folder to name as a server's root.

    Servers let roots replace the folders in their arguments, which would undo a limit that the user set there.
    """
    if config.roots is None and isinstance(target, Program) and workspace:
        paths = [target.cwd / os.path.expanduser(argument) for argument in target.command[1:] if argument]
        if any(os.path.isdir(path) and path.resolve() != workspace.resolve() for path in paths):
            return None
    return None if config.roots is False else workspace


def _start_failure(connection: ServerConnection, config: McpServerConfig, error: Exception) -> DoctorCheck:
    name = connection.name
    if isinstance(error, SignInRequired):
        return mcp_failure(name, config, error.need, error.advice, "mcp_sign_in_required")
    revisions = _unknown_revisions(error)
    if revisions:
        ours = ", ".join(SUPPORTED_PROTOCOL_VERSIONS)
        cause = f"it speaks MCP revision {', '.join(revisions)}, and deephost speaks {ours}"
        return mcp_failure(name, config, cause, "Use a release or a mode of it that speaks one of those.")
    return mcp_failure(name, config, connection.explain(error) + connection.stderr_tail)


def _unknown_revisions(error: Exception) -> list[str]:
    """Return the revisions that a failed handshake names and the SDK lacks. Servers say it in several ways."""
    text = f"{error} {error.error.data}" if isinstance(error, McpError) else str(error)
    if not re.search(r"protocol.?version|revision", text, re.IGNORECASE):
        return []
    return sorted(set(re.findall(r"\b\d{4}-\d\d-\d\d\b", text)).difference(SUPPORTED_PROTOCOL_VERSIONS))
