"""Keeps the tools that a runtime has beyond the built-in ones, and gives each a unique name."""

import asyncio
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from langchain_core.tools import BaseTool

from deephost.resolve.checks.tools import built_in_tools
from deephost.types.reports import DoctorCheck, RunPlan
from deephost.types.tools import ToolSpec
from deephost_adapter.compat.stack import Graph, compiled_tools
from deephost_adapter.extensions.loader import Extensions, load_extensions
from deephost_adapter.mcp.caller import Caller
from deephost_adapter.models.build import Model
from deephost_config.root import FabricConfig

if TYPE_CHECKING:
    from deephost_adapter.mcp.servers import Server

_MAX_NAME_LENGTH = 64


@dataclass
class ToolRegistry:
    """A runtime's extension tools and MCP tools."""

    taken: set[str]
    """The names of all tools."""
    tools: list[BaseTool] = field(default_factory=list)
    """The tools that the graph is compiled with."""
    aliases: dict[str, set[str]] = field(default_factory=dict)
    """An MCP tool's other names. A block list still holds when a new clash changes the name in use."""
    problems: list[DoctorCheck] = field(default_factory=list)
    extensions: Extensions = field(default_factory=Extensions)
    servers: list["Server"] = field(default_factory=list)
    served: dict[str, BaseTool] = field(default_factory=dict)
    """The MCP servers' tools as they are now."""
    server_of: dict[str, str] = field(default_factory=dict)
    """The server of every MCP tool that has ever been offered, by tool name."""
    sign_in_notices: list[str] = field(default_factory=list)
    """For the model to pass on: the optional servers that a served user has yet to sign in to."""
    changed: bool = False
    """Whether `served` may differ from what the graph was compiled with."""
    _names: dict[tuple[str, str], str] = field(default_factory=dict)
    _refreshing: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def known_names(self) -> set[str]:
        return self.taken.union(*self.aliases.values())

    @property
    def uses_mcp(self) -> bool:
        return bool(self.servers or self.sign_in_notices)

    def names_of(self, tool: str) -> set[str]:
        """Return a tool's name and its aliases."""
        return {tool, *self.aliases.get(tool, ())}

    def offered(self, graph: Graph, config: FabricConfig) -> dict[str, str]:
        """Return the main agent's allowed tools, each with the first line of its description."""
        return {
            name: tool.description.strip().partition("\n")[0]
            for name, tool in compiled_tools(graph).items()
            if config.tools.allows(*self.names_of(name))
            and (name != "execute" or config.sandbox_provider.has_shell)
        }

    def tools_for(self, agent: str) -> list[BaseTool]:
        """Return the tools that an agent is compiled with: those of all agents, and its own."""
        own = self.extensions.of_subagent.get(agent)
        return [*self.tools, *(own.tools if own else ())]

    def add_extensions(self, extensions: Extensions) -> None:
        """Add the user's tools. Call it before `add_servers`, since only MCP tools are renamed on a clash."""
        self.extensions = extensions
        self.taken |= extensions.names
        for own in extensions.of_subagent.values():
            self.taken |= own.names
        self.tools += extensions.tools
        self.problems += extensions.problems

    def add_servers(self, servers: list["Server"]) -> None:
        self.servers = servers
        self._update_served()
        self.tools += self.served.values()

    async def refresh(self) -> list[DoctorCheck]:
        """Reload the tools of each server that announced a change, and return any problems with them."""
        problems: list[DoctorCheck] = []
        async with self._refreshing:
            for server in self.servers:
                if server.connection.tools_changed:
                    problems += await server.refresh()
                    self.changed = True
                    self._update_served()
        return problems

    def _update_served(self) -> None:
        offered = {
            (server.name, original): tool
            for server in self.servers
            for original, tool in server.tools.items()
        }
        self._assign_names([key for key in offered if key not in self._names])
        renamed = (tool.model_copy(update={"name": self._names[key]}) for key, tool in offered.items())
        self.served = {tool.name: tool for tool in renamed}

    def _assign_names(self, new_tools: list[tuple[str, str]]) -> None:
        """Name each new (server, tool) pair. On a clash the name is `SERVER_NAME`. An assigned name never changes."""
        reserved = self.known_names
        not_served = self.taken - self.server_of.keys()
        uses = Counter(_sanitize_name(original) for _, original in new_tools)
        clashing = {name for name, count in uses.items() if count > 1 or name in reserved}
        self.taken |= uses.keys() - clashing
        for server, original in new_tools:
            name = _sanitize_name(original)
            prefixed = _sanitize_name(f"{server}_{original}")
            if name in clashing:
                name = prefixed
                copies = 1
                while name in self.taken:
                    copies += 1
                    name = f"{prefixed[: _MAX_NAME_LENGTH - 4]}_{copies}"
                self.taken.add(name)
            self._names[server, original] = name
            self.server_of[name] = server
        for server, original in new_tools:
            qualified = {_sanitize_name(f"{server}_{original}"), f"mcp__{server}__{original}"}
            plain = {original, _sanitize_name(original)}
            self.aliases[self._names[server, original]] = (plain - not_served) | (qualified - self.taken)


def _sanitize_name(name: str) -> str:
    """Fit a name to the characters and the length that providers allow."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:_MAX_NAME_LENGTH]


async def open_tool_registry(
    plan: RunPlan,
    models: Iterable[Model],
    stack: AsyncExitStack,
    functions: Sequence[ToolSpec] = (),
    *,
    caller: Caller | None = None,
) -> ToolRegistry:
    """Load the extensions and, given a `caller`, start the MCP servers for it."""
    registry = ToolRegistry(
        {*built_in_tools(plan.config), *(name for model in models for name in model.profile.tool_names)}
    )
    registry.add_extensions(load_extensions(plan, functions, registry.taken))
    if caller and plan.config.mcp.servers:
        from deephost_adapter.mcp.servers import connect_servers  # Slow to import.

        servers, problems = await connect_servers(plan, caller, stack)
        registry.problems += problems
        registry.add_servers(servers)
        if caller.is_served:
            registry.sign_in_notices = [
                f"{check.message} {check.fix}"
                for check in problems
                if check.metadata.get("code") == "mcp_sign_in_required"
            ]
    return registry
