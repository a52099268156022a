"""Enforces the tool policy: a blocked tool is hidden from the model, and refused if it is called anyway."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ToolCallRequest
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool

from deephost_adapter.compat import stack
from deephost_adapter.middleware.approvals import Approvals
from deephost_adapter.middleware.handlers import ModelHandler, ToolHandler, ToolResult
from deephost_adapter.middleware.tool_calls import answer, skip_tool_call
from deephost_config.agent import ToolsConfig


class ToolPolicy(AgentMiddleware[Any, Any, Any]):
    """Allows only the tools that all of the given policies allow."""

    def __init__(self, policies: Sequence[ToolsConfig], names_of: Callable[[str], set[str]]) -> None:
        self._policies = policies
        self._names_of = names_of

    def allows(self, tool: str) -> bool:
        return all(policy.allows(*self._names_of(tool)) for policy in self._policies)

    async def awrap_model_call(self, request: ModelRequest[Any], handler: ModelHandler) -> Any:
        return await handler(
            request.override(tools=[tool for tool in request.tools if self.allows(_tool_name(tool))])
        )

    async def awrap_tool_call(self, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        name = request.tool_call["name"]
        if not self.allows(name):
            return skip_tool_call(request, _not_allowed(name))
        result = await handler(request)
        return result if request.tool else _without_tool_list(result, name)


class FinalGuard(AgentMiddleware[Any, Any, Any]):
    """Checks the policy and the approvals again, after third-party middleware that may add or swap tools.

    Deep Agents puts a middleware that far inside only in place of one of its own. This one replaces Anthropic
    prompt caching, and so does that job too.
    """

    name = stack.PROMPT_CACHING

    def __init__(self, policy: ToolPolicy, approvals: Approvals) -> None:
        self._policy = policy
        self._approvals = approvals

    async def awrap_model_call(self, request: ModelRequest[Any], handler: ModelHandler) -> Any:
        if "langchain_anthropic" not in sys.modules:
            return await self._policy.awrap_model_call(request, handler)
        from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware

        caching = AnthropicPromptCachingMiddleware(unsupported_model_behavior="ignore")

        async def cached(allowed: ModelRequest[Any]) -> Any:
            return await caching.awrap_model_call(allowed, handler)

        return await self._policy.awrap_model_call(request, cached)

    async def awrap_tool_call(self, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        call = request.tool_call
        for name in {call["name"], request.tool.name if request.tool else call["name"]}:
            if not self._policy.allows(name):
                return answer(request, _not_allowed(name))
            if await self._approvals.is_unapproved({**call, "name": name}):
                return answer(request, f"Error: this call of {name!r} needs an approval, and was not run.")
        return await handler(request)


def _not_allowed(name: str) -> str:
    return f"Error: the tool {name!r} is not allowed, and was not run."


def _without_tool_list(result: ToolResult, name: str) -> ToolResult:
    """Replace the graph's answer to an unknown tool, which lists all tools, including blocked ones."""
    if isinstance(result, ToolMessage) and result.status == "error" and stack.UNKNOWN_TOOL in result.text:
        return result.model_copy(update={"content": f"Error: there is no tool {name!r}."})
    return result


def _tool_name(tool: BaseTool | dict[str, Any]) -> str:
    if isinstance(tool, BaseTool):
        return tool.name
    return str(tool.get("function", tool).get("name") or tool.get("type"))
