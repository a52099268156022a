"""Adds the instructions that came with a turn to the system prompt, for that turn alone."""

from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import SystemMessage

from deephost_adapter.agent.turn import current_scope
from deephost_adapter.middleware.handlers import ModelHandler


class TurnInstructions(AgentMiddleware[Any, Any, Any]):
    """Keeps them out of the graph's state, so that no later turn sees them."""

    async def awrap_model_call(self, request: ModelRequest[Any], handler: ModelHandler) -> ModelResponse[Any]:
        turn = current_scope().turn
        if not turn.request.instructions:
            return await handler(request)
        text = turn.redactor.conversation.text(turn.request.instructions)
        earlier = request.system_message.content_blocks if request.system_message else []
        system = SystemMessage(content_blocks=[*earlier, {"type": "text", "text": f"\n\n{text}"}])
        return await handler(request.override(system_message=system))
