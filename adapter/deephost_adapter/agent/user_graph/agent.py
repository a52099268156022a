"""Makes a user's graph ready for the turn runner."""

from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.store.base import BaseStore
from pydantic import BaseModel

from deephost.types.reports import DoctorCheck, RunPlan
from deephost_adapter.agent.checkpoints import Checkpointer
from deephost_adapter.agent.failures import TurnFailure
from deephost_adapter.agent.user_graph.bindings import KEY
from deephost_adapter.agent.user_graph.source import GraphSource
from deephost_adapter.compat.private_api import private_attribute
from deephost_adapter.compat.stack import Graph
from deephost_adapter.compat.tool_nodes import track_tool_nodes


class UserGraph:
    """The graph of `extensions.graph`, with deephost's checkpointer and store."""

    def __init__(self, plan: RunPlan) -> None:
        self._plan = plan
        self.tool_nodes = track_tool_nodes()
        self.source = GraphSource(plan)
        self._made_for: tuple[Any, Any] | None = None

    def attach(
        self, parts: Callable[[], dict[str, Any]], checkpointer: Checkpointer | None, store: BaseStore | None
    ) -> None:
        """`parts` builds the arguments for the graph's function."""
        self._parts = parts
        self._checkpointer = checkpointer
        self._store = store

    async def graph_for(self, config: RunnableConfig, context: dict[str, Any] | None) -> Graph:
        """Return the graph for a run. A function that reads the run's settings is called again when they change."""
        reads_settings = bool(self.source.takes & {"config", "runtime"})
        settings = (config, context) if reads_settings else (None, None)
        if settings != self._made_for:
            self._made_for = None
            self._graph = await self._make(config, context)
            self._made_for = settings
        return self._graph

    async def _make(self, config: RunnableConfig, context: dict[str, Any] | None) -> Graph:
        arguments = {**self._parts(), "config": {"configurable": dict(config["configurable"])}}
        if "runtime" in self.source.takes:
            runtime = private_attribute("langgraph_sdk.runtime", "_ExecutionRuntime")
            typed = context_for(self._graph, context) if context else None
            arguments["runtime"] = runtime(
                access_context="threads.create_run", store=self._store, context=typed
            )
        graph = await self.source.make(arguments)
        if self._checkpointer:
            self._checkpointer.allow_classes(self.source.data_classes())
        return graph.copy({"checkpointer": self._checkpointer, "store": self._store})

    def offered_tools(self) -> dict[str, str]:
        """Return the allowed tools of the graph's own nodes, each with the first line of its description."""
        tools: dict[str, BaseTool] = {}
        for node in self._graph.nodes.values():
            tools.update(getattr(node.bound, "tools_by_name", {}))
        return {
            name: tool.description.strip().partition("\n")[0]
            for name, tool in tools.items()
            if self._plan.config.tools.allows(name)
        }

    def tool_names(self) -> set[str]:
        """Return the names of all tools, including the subagents'."""
        return {name for node in self.tool_nodes for name in node.tools_by_name}

    def check_tool_nodes(self) -> Iterator[DoctorCheck]:
        """Check that the tools policy and the approvals can hold."""
        config = self._plan.config
        if not self.tool_nodes and (config.tools.restricts or config.harness.read_settings().interrupt_on):
            yield DoctorCheck.failed(
                KEY,
                "config_invalid",
                f"tools and interrupt_on cannot bind {self.source.reference}, which has no ToolNode.",
                "Remove them, or run the graph's tools in a ToolNode.",
            )


def context_for(graph: Graph, context: dict[str, Any] | None) -> Any:
    """Return the context as the graph's `context_schema`, without the keys that the schema lacks."""
    schema: Any = graph.context_schema
    if isinstance(schema, type) and issubclass(schema, BaseModel):
        values = context or {}
    elif is_dataclass(schema):
        names = {field.name for field in fields(schema)}
        values = {name: value for name, value in (context or {}).items() if name in names}
    else:
        return context or ({} if schema else None)
    try:
        return schema(**values)
    except (TypeError, ValueError) as error:
        if values:
            message = f"The context does not fit the graph's context_schema: {error}"
            raise TurnFailure("config_invalid", message) from None
        return None
