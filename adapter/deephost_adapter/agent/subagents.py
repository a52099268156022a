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
    """Replaces the subagent middleware, so that a subagent has no `task` tool."""

    name = stack.SUBAGENTS


class _LazySubagent(Runnable[Any, Any]):
    """A runnable that compiles its graph on first use."""

    def __init__(self, arguments: dict[str, Any], guards: Guards) -> None:
        self._arguments = arguments
        self._guards = guards

    @cached_property
    def _graph(self) -> Runnable[Any, Any]:
        # Declaring a general-purpose subagent keeps the built-in one from being compiled.
        unused = CompiledSubAgent(name=GENERAL_PURPOSE_SUBAGENT["name"], description="", runnable=self)
        middleware = [*self._arguments["middleware"], _NoSubagents()]
        graph = create_deep_agent(**{**self._arguments, "middleware": middleware}, subagents=[unused])
        self._guards.check(graph)
        return graph.with_config(metadata=stack.SUBAGENT_METADATA)

    def with_config(self, config: RunnableConfig | None = None, **kwargs: Any) -> Runnable[Any, Any]:
        """Ignore the config. Deep Agents only sets the name, and a binding would override it with the parent's."""
        return self

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return _mark_incomplete_report(self._graph.invoke(input, config, **kwargs))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return _mark_incomplete_report(await self._graph.ainvoke(input, config, **kwargs))


def _mark_incomplete_report(state: dict[str, Any]) -> dict[str, Any]:
    """Add a note to a report that was cut off, since the parent gets only the text of the last reply."""
    *earlier, report = state["messages"]
    if not isinstance(report, AIMessage) or finish_reason_of(report) not in _REPORT_NOTES:
        return state
    marked = f"{report.text}\n\n{_REPORT_NOTES[finish_reason_of(report)]}".lstrip()
    return {**state, "messages": [*earlier, AIMessage(marked, id=report.id)]}


def lazy_subagent(spec: dict[str, Any], shared: dict[str, Any], guards: Guards) -> CompiledSubAgent:
    """Declare a subagent without compiling it.

    `spec` and `shared` hold its description and its arguments for `create_deep_agent`.
    """
    arguments = {**shared, **spec}
    return CompiledSubAgent(
        name=spec["name"], description=arguments.pop("description"), runnable=_LazySubagent(arguments, guards)
    )
