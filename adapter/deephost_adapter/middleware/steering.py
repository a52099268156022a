"""Passes the messages that the user sends during a turn to the main agent's next model call."""

from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse

from deephost_adapter.agent.turn import current_scope
from deephost_adapter.middleware.handlers import ModelHandler


class Steering(AgentMiddleware[Any, Any, Any]):
    """Appends the user's new messages to a model request, and stores them with the reply.

    It wraps the call because a `before_model` hook would add a graph step and a checkpoint to every call.
    """

    async def awrap_model_call(self, request: ModelRequest[Any], handler: ModelHandler) -> ModelResponse[Any]:
        turn = current_scope().turn
        steering = turn.as_messages(turn.request.steering)
        if not steering:
            return await handler(request)
        response = await handler(request.override(messages=[*request.messages, *steering]))
        del turn.request.steering[: len(steering)]
        return ModelResponse([*steering, *response.result], response.structured_response)
