"""Subagents that are compiled when first given a task.

Deep Agents would compile each one twice at start, which is most of a start's time, and most runs use none.
"""

from functools import cached_property
from typing import Any

from deepagents import CompiledSubAgent, create_deep_agent
from deepagents.middleware.subagents import GENERAL_PURPOSE_SUBAGENT
from langchain.agents.middleware import AgentMiddleware
from langchain_core.messages import AIMessage
from langchain_core.runnables import Runnable, RunnableConfig

from deephost_adapter.agent.guards import Guards
from deephost_adapter.compat import stack
from deephost_adapter.models.replies.finish_reasons import finish_reason_of

_REPORT_NOTES = {
    "length": "[This report is incomplete: it was cut off at the subagent's output limit.]",
    "other": "[This report may be incomplete: the subagent's reply ended for an unknown reason.]",
}


class _NoSubagents(AgentMiddleware[Any, Any, Any]):
    name = stack.SUBAGENTS


class _LazySubagent(Runnable[Any, Any]):
    def __init__(self, arguments: dict[str, Any], guards: Guards) -> None:
        self._arguments, self._guards = arguments, guards

    @cached_property
    def _graph(self) -> Runnable[Any, Any]:
        # Declaring a general-purpose subagent keeps the built-in one from being compiled.
        unused = CompiledSubAgent(name=GENERAL_PURPOSE_SUBAGENT["name"], description="", runnable=self)
        middleware = [*self._arguments["middleware"], _NoSubagents()]
        graph = create_deep_agent(**{**self._arguments, "middleware": middleware}, subagents=[unused])
        self._guards.check(graph)
        return graph.with_config(metadata=stack.SUBAGENT_METADATA)

    def with_config(self, config: RunnableConfig | None = None, **kwargs: Any) -> Runnable[Any, Any]:
        """Deep Agents only sets the name, which the graph has. A binding would put the parent's over it."""
        return self

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return _with_cut_marked(self._graph.invoke(input, config, **kwargs))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return _with_cut_marked(await self._graph.ainvoke(input, config, **kwargs))


def _with_cut_marked(state: dict[str, Any]) -> dict[str, Any]:
    """Adds a note to a report that is not whole. The parent gets only the text of the last reply."""
    *earlier, report = state["messages"]
    if not isinstance(report, AIMessage) or finish_reason_of(report) not in _REPORT_NOTES:
        return state
    marked = f"{report.text}\n\n{_REPORT_NOTES[finish_reason_of(report)]}".lstrip()
    return {**state, "messages": [*earlier, AIMessage(marked, id=report.id)]}


def lazy_subagent(spec: dict[str, Any], shared: dict[str, Any], guards: Guards) -> CompiledSubAgent:
    """`spec` and `shared` are arguments of `create_deep_agent`, but for the description."""
    arguments = {**shared, **spec}
    return CompiledSubAgent(
        name=spec["name"], description=arguments.pop("description"), runnable=_LazySubagent(arguments, guards)
    )
