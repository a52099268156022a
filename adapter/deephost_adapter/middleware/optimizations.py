"""Cheaper stand-ins for parts of Deep Agents' default stack, which a middleware replaces by taking its name.

Should a name change, the default stays beside its stand-in: slower, and still right.
"""

from collections.abc import Iterable
from functools import cache
from typing import Any, TypedDict, cast, get_type_hints

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest
from langchain_core.tools import BaseTool, StructuredTool

from deephost_adapter.compat import stack
from deephost_adapter.compat.built_in_tools import built_in_key
from deephost_adapter.middleware.handlers import ModelHandler

_described: dict[tuple[str, str, type], BaseTool] = {}


class NoHistoryRewrite(AgentMiddleware[Any, Any, Any]):
    """The default spends a graph step on answering open tool calls, which `history.closing_messages` has done."""

    name = stack.OPEN_CALL_PATCHER


class CachedToolSchemas(AgentMiddleware[Any, Any, Any]):
    """Describes tools by copies whose schemas are already built, most of them in the template.

    The default in this place spends a graph step on reporting to a parent server, and a host has none.
    """

    name = stack.PARENT_NOTIFIER

    async def awrap_model_call(self, request: ModelRequest[Any], handler: ModelHandler) -> Any:
        return await handler(request.override(tools=[_description_of(tool) for tool in request.tools]))


def _description_of(tool: BaseTool | dict[str, Any]) -> BaseTool | dict[str, Any]:
    if not (key := built_in_key(tool)):
        return tool
    if key not in _described:
        _described[key] = StructuredTool(name=key[0], description=key[1], args_schema=key[2])
    return _described[key]


def drop_shared_state(middleware: Iterable[AgentMiddleware[Any, Any, Any]]) -> None:
    """Leave in each state schema only what it adds to the agent's.

    Deep Agents evaluates every schema's annotations at each start, and the same few for each middleware
    come to a seventh of it.
    """
    for each in middleware:
        if each.state_schema.__module__.startswith(("langchain.", "deepagents.")):
            each.state_schema = _added_by(cast(Any, each.state_schema))


@cache
def _added_by(schema: Any) -> Any:
    hints, shared = (get_type_hints(each, include_extras=True) for each in (schema, AgentState))
    added = {name: hint for name, hint in hints.items() if name not in shared or hint != shared[name]}
    return cast(Any, TypedDict)(schema.__name__, added)
