"""Cheaper replacements for parts of Deep Agents' default middleware. Each replaces one by taking its name.

If a name changes, the default runs next to its replacement, which is slower but still correct.
"""

from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest
from langchain_core.tools import BaseTool, StructuredTool

from deephost_adapter.compat import stack
from deephost_adapter.compat.built_in_tools import built_in_key
from deephost_adapter.middleware.handlers import ModelHandler

_tool_copies: dict[tuple[str, str, type], BaseTool] = {}


class NoHistoryRewrite(AgentMiddleware[Any, Any, Any]):
    """Does nothing, in place of a graph step that answers open tool calls. `closing_messages` does that job."""

    name = stack.OPEN_CALL_PATCHER


class CachedToolSchemas(AgentMiddleware[Any, Any, Any]):
    """Replaces the built-in tools of a request by copies whose schemas are already built.

    It takes the place of a graph step that reports to a parent server, which a host does not have.
    """

    name = stack.PARENT_NOTIFIER

    async def awrap_model_call(self, request: ModelRequest[Any], handler: ModelHandler) -> Any:
        return await handler(request.override(tools=[_cached_copy(tool) for tool in request.tools]))


def _cached_copy(tool: BaseTool | dict[str, Any]) -> BaseTool | dict[str, Any]:
    key = built_in_key(tool)
    if not key:
        return tool
    if key not in _tool_copies:
        name, description, schema = key
        _tool_copies[key] = StructuredTool(name=name, description=description, args_schema=schema)
    return _tool_copies[key]
