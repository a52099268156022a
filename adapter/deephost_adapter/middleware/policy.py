"""The tools policy: a barred tool is hidden from the model, and refused if it is called anyway."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ToolCallRequest
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool

from deephost_adapter.middleware.handlers import ModelHandler, ToolHandler, ToolResult
from deephost_adapter.middleware.tool_calls import answer_without_running
from deephost_config.agent import ToolsConfig


class ToolPolicy(AgentMiddleware[Any, Any, Any]):
    def __init__(self, policies: Sequence[ToolsConfig], names_of: Callable[[str], set[str]]) -> None:
        self._policies, self._names_of = policies, names_of

    def _allows(self, tool: str) -> bool:
        return all(policy.allows(*self._names_of(tool)) for policy in self._policies)

    async def awrap_model_call(self, request: ModelRequest[Any], handler: ModelHandler) -> Any:
        return await handler(
            request.override(tools=[tool for tool in request.tools if self._allows(_name(tool))])
        )

    async def awrap_tool_call(self, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        name = request.tool_call["name"]
        if not self._allows(name):
            return answer_without_running(
                request, f"Error: the tool {name!r} is not allowed, and was not run."
            )
        # The graph answers a call of an unknown tool with a list of all tools, barred ones too.
        return await handler(request) if request.tool else _without_tool_list(await handler(request), name)


def _without_tool_list(result: ToolResult, name: str) -> ToolResult:
    if isinstance(result, ToolMessage) and result.status == "error" and "is not a valid tool" in result.text:
        return result.model_copy(update={"content": f"Error: there is no tool {name!r}."})
    return result


class InnerToolPolicy(ToolPolicy):
    """The policy once more, behind a harness profile's middleware, which may add tools or rename calls.

    Deep Agents puts a middleware that far in only in place of one of its own. This takes the place of prompt
    caching for Anthropic, and so does that job too.
    """

    name = "AnthropicPromptCachingMiddleware"

    async def awrap_model_call(self, request: ModelRequest[Any], handler: ModelHandler) -> Any:
        if "langchain_anthropic" not in sys.modules:
            return await super().awrap_model_call(request, handler)
        from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware

        caching = AnthropicPromptCachingMiddleware(unsupported_model_behavior="ignore")

        async def cached(allowed: ModelRequest[Any]) -> Any:
            return await caching.awrap_model_call(allowed, handler)

        return await super().awrap_model_call(request, cached)


def _name(tool: BaseTool | dict[str, Any]) -> str:
    if isinstance(tool, BaseTool):
        return tool.name
    return str(tool.get("function", tool).get("name") or tool.get("type"))
