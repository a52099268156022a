"""The names and the order of Deep Agents' middleware.

A middleware that has the name of one of Deep Agents' own replaces it. Any other goes after the summarizer,
and so before those of a harness profile. The resulting order can be read only from the compiled graph's
closures.
"""

import inspect
from collections.abc import Callable, Collection, Sequence
from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langchain_core.tools import BaseTool
from langgraph.graph.state import CompiledStateGraph

from deephost_adapter.compat.private_api import incompatible

Graph = CompiledStateGraph[Any, Any, Any, Any]
Middleware = AgentMiddleware[Any, Any, Any]

# The middleware that deephost replaces, outermost first.
SUBAGENTS = "SubAgentMiddleware"
PARENT_NOTIFIER = "_ParentNotifierMiddleware"
SUMMARIZER = "SummarizationMiddleware"
OPEN_CALL_PATCHER = "PatchToolCallsMiddleware"
SKILLS = "SkillsMiddleware"
PROMPT_CACHING = "AnthropicPromptCachingMiddleware"
MEMORY = "MemoryMiddleware"
CONTENT_FILTER = "UnsupportedContentMiddleware"

# The graph node that calls the model.
MODEL_NODE = "model"
# The attribute in which `hook_config` stores the nodes that a hook may jump to.
JUMPS = "__can_jump_to__"
# The mark by which tracers tell a subagent from a top-level agent.
SUBAGENT_METADATA = {"ls_integration": "langchain_create_agent"}
# From the answer to a call of a tool that does not exist.
UNKNOWN_TOOL = "is not a valid tool"
# Deep Agents puts this one last of all. It can only refuse a call.
_TOOL_EXCLUSION = "deepagents.middleware._tool_exclusion"


def tool_wrappers(graph: Graph) -> list[Middleware]:
    """Return the middleware that a tool call passes, outermost first."""
    return _flatten_wrappers(_tool_node(graph)._awrap_tool_call)


def compiled_tools(graph: Graph) -> dict[str, BaseTool]:
    """Return the graph's tools by name, including those that middleware adds and those hidden from the model."""
    return dict(_tool_node(graph).tools_by_name)


def _tool_node(graph: Graph) -> Any:
    return graph.nodes["tools"].bound


def _closure(function: Callable[..., Any]) -> dict[str, Any]:
    cells = (cell.cell_contents for cell in function.__closure__ or ())
    return dict(zip(function.__code__.co_freevars, cells, strict=True))


def _flatten_wrappers(wrapper: Callable[..., Any]) -> list[Middleware]:
    wrapper = inspect.unwrap(wrapper)
    owner = getattr(wrapper, "__self__", None)
    if isinstance(owner, AgentMiddleware):
        return [owner]
    pair = _closure(wrapper)
    return [*_flatten_wrappers(pair["outer"]), *_flatten_wrappers(pair["inner"])]


def _subagent_names(graph: Graph) -> set[str]:
    task = _tool_node(graph).tools_by_name.get("task")
    return set(_closure(task.coroutine)["subagent_graphs"]) if task else set()


def check_guards(
    graph: Graph, guards: Sequence[Middleware], last: Middleware, subagents: Collection[str]
) -> None:
    """Raise unless every tool call passes `guards` in order, and no third-party middleware runs after them.

    `last` is the innermost guard. It may be missing if there is nothing for it to guard against.
    """
    try:
        chain = tool_wrappers(graph)
        unguarded = _subagent_names(graph).difference(subagents)
    except (AttributeError, KeyError, TypeError) as error:
        raise incompatible(f"the order of the middleware cannot be read ({error!r})") from None
    if unguarded:
        raise incompatible(f"the subagent {min(unguarded)!r} would not obey the tools policy")
    found = [wrapper for wrapper in chain if wrapper in guards]
    if found != list(guards):
        expected = " > ".join(wrapper.name for wrapper in guards)
        actual = " > ".join(wrapper.name for wrapper in chain)
        raise incompatible(f"a tool call must pass {expected}, but would pass {actual}")
    start = chain.index(last if last in chain else guards[0])
    for wrapper in chain[start:]:
        module = type(wrapper).__module__
        if not module.startswith("deephost_adapter.") and module != _TOOL_EXCLUSION:
            raise incompatible(
                f"{wrapper.name} could change a tool call after the tools policy has checked it"
            )
