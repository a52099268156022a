"""The tools that a runtime has beyond the built-in ones, and the names that they go by."""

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
from deephost_adapter.models.build import Model
from deephost_config.root import FabricConfig

if TYPE_CHECKING:
    from deephost_adapter.mcp.servers import Server

_MAX_NAME_LENGTH = 64


@dataclass
class ToolRegistry:
    taken: set[str]
    """The names of all tools."""
    tools: list[BaseTool] = field(default_factory=list)
    """Those that the graph is compiled with."""
    aliases: dict[str, set[str]] = field(default_factory=dict)
    """An MCP tool's other names. A block list still holds when a new clash changes the name in use."""
    problems: list[DoctorCheck] = field(default_factory=list)
    extensions: Extensions = field(default_factory=Extensions)
    servers: list["Server"] = field(default_factory=list)
    served: dict[str, BaseTool] = field(default_factory=dict)
    """The MCP servers' tools as they are now."""
    server_of: dict[str, str] = field(default_factory=dict)
    """For every tool that a server has ever offered."""
    changed: bool = False
    """Whether `served` may differ from what the graph was compiled with."""
    _names: dict[tuple[str, str], str] = field(default_factory=dict)
    _refreshing: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def known_names(self) -> set[str]:
        return self.taken.union(*self.aliases.values())

    def names_of(self, tool: str) -> set[str]:
        return {tool, *self.aliases.get(tool, ())}

    def offered(self, graph: Graph, config: FabricConfig) -> dict[str, str]:
        """The main agent's tools that the policy allows, each with the first line of its description."""
        return {
            name: tool.description.strip().partition("\n")[0]
            for name, tool in compiled_tools(graph).items()
            if config.tools.allows(*self.names_of(name))
            and (name != "execute" or config.sandbox_provider.has_shell)
        }

    def add_extensions(self, extensions: Extensions) -> None:
        """Before the servers, whose tools make way for a name that is taken."""
        self.extensions = extensions
        self.taken |= extensions.names
        self.tools += extensions.tools
        self.problems += extensions.problems

    def add_servers(self, servers: list["Server"]) -> None:
        self.servers = servers
        self._serve()
        self.tools += self.served.values()

    async def refresh(self) -> list[DoctorCheck]:
        """Lists the tools again of each server that said that they changed. Returns what is wrong with them."""
        problems: list[DoctorCheck] = []
        async with self._refreshing:
            for server in self.servers:
                if server.connection.tools_changed:
                    problems += await server.refresh()
                    self.changed = True
                    self._serve()
        return problems

    def _serve(self) -> None:
        offered = {(server.name, own): tool for server in self.servers for own, tool in server.tools.items()}
        self._name([key for key in offered if key not in self._names])
        renamed = (tool.model_copy(update={"name": self._names[key]}) for key, tool in offered.items())
        self.served = {tool.name: tool for tool in renamed}

    def _name(self, newcomers: list[tuple[str, str]]) -> None:
        """Each tool keeps its name, unless another has it too: then it is `SERVER_NAME`. A name never changes."""
        reserved, not_served = self.known_names, self.taken - self.server_of.keys()
        uses = Counter(_legal(own) for _, own in newcomers)
        clashing = {name for name, count in uses.items() if count > 1 or name in reserved}
        self.taken |= uses.keys() - clashing
        for server, own in newcomers:
            name, prefixed = _legal(own), _legal(f"{server}_{own}")
            if name in clashing:
                name, copies = prefixed, 1
                while name in self.taken:
                    copies += 1
                    name = f"{prefixed[: _MAX_NAME_LENGTH - 4]}_{copies}"
                self.taken.add(name)
            self._names[server, own], self.server_of[name] = name, server
        for server, own in newcomers:
            qualified = {_legal(f"{server}_{own}"), f"mcp__{server}__{own}"}
            self.aliases[self._names[server, own]] = ({own, _legal(own)} - not_served) | (
                qualified - self.taken
            )


def _legal(name: str) -> str:
    """The providers' rule for a tool's name."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:_MAX_NAME_LENGTH]


async def open_tool_registry(
    plan: RunPlan,
    models: Iterable[Model],
    stack: AsyncExitStack,
    functions: Sequence[ToolSpec] = (),
    *,
    connect: bool = True,
) -> ToolRegistry:
    registry = ToolRegistry(
        {*built_in_tools(plan.config), *(name for model in models for name in model.profile.tool_names)}
    )
    registry.add_extensions(load_extensions(plan, functions, registry.taken))
    if connect and plan.config.mcp.servers:
        from deephost_adapter.mcp.servers import connect_servers  # Slow to import.

        servers, problems = await connect_servers(plan, stack)
        registry.problems += problems
        registry.add_servers(servers)
    return registry
