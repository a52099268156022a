"""Adds the MCP servers' current tools and their instructions to each model call."""

from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ToolCallRequest
from langchain_core.messages import SystemMessage

from deephost_adapter.agent.tool_registry import ToolRegistry
from deephost_adapter.agent.turn import current_scope
from deephost_adapter.middleware.handlers import ModelHandler, ToolHandler, ToolResult

_SIGN_IN_HEADING = (
    "## MCP servers that the user has not signed in to\n\n"
    "If the user asks for something that one of these may do, pass on its notice."
)


class CurrentServerTools(AgentMiddleware[Any, Any, Any]):
    """Replaces the MCP tools that the graph was compiled with by those that the servers offer now.

    It goes outside the policy and the approvals, so that they apply to new tools too.
    """

    def __init__(self, registry: ToolRegistry) -> None:
        self._registry = registry

    async def awrap_model_call(self, request: ModelRequest[Any], handler: ModelHandler) -> Any:
        registry = self._registry
        for problem in await registry.refresh():
            current_scope().turn.warn(str(problem))
        if not registry.changed:
            return await handler(request)
        others = [tool for tool in request.tools if getattr(tool, "name", None) not in registry.server_of]
        return await handler(request.override(tools=[*others, *registry.served.values()]))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        tool = self._registry.served.get(request.tool_call["name"])
        return await handler(request.override(tool=tool) if tool else request)


class ServerInstructions(AgentMiddleware[Any, Any, Any]):
    """Appends the servers' instructions, and any notices of a missing sign-in, to the system prompt.

    It goes inside the policy, so that an agent gets no instructions from a server that it may not use.
    """

    def __init__(self, registry: ToolRegistry) -> None:
        self._registry = registry

    async def awrap_model_call(self, request: ModelRequest[Any], handler: ModelHandler) -> Any:
        in_use = {self._registry.server_of.get(getattr(tool, "name", "")) for tool in request.tools}
        sections = [
            f"## Instructions of the MCP server {server.name!r}, for its tools\n\n{server.instructions}"
            for server in self._registry.servers
            if server.instructions and server.name in in_use
        ]
        if self._registry.sign_in_notices:
            sections += [_SIGN_IN_HEADING, *self._registry.sign_in_notices]
        if not sections:
            return await handler(request)
        text = current_scope().turn.redactor.conversation.text("\n\n".join(sections))
        earlier = (
            request.system_message.content_blocks if request.system_prompt and request.system_message else []
        )
        system = SystemMessage(
            content_blocks=[*earlier, {"type": "text", "text": f"\n\n{text}" if earlier else text}]
        )
        return await handler(request.override(system_message=system))
