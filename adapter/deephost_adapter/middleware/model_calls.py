"""Makes each model call: retries it, redacts the reply, and asks again when the reply cannot be used."""

from functools import partial
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage

from deephost.types.results import new_id
from deephost_adapter.agent.failures import ModelFailure
from deephost_adapter.agent.pruning import pruned_history
from deephost_adapter.agent.turn import current_scope, use_scope
from deephost_adapter.middleware.handlers import ModelHandler
from deephost_adapter.middleware.replies import UnusableReply, check_reply
from deephost_adapter.models.build import Model
from deephost_adapter.models.retries import call_with_retries

_MAX_ATTEMPTS = 3


class ModelCallRunner(AgentMiddleware[Any, Any, Any]):
    """Runs a model call with retries, and checks the reply before it enters the history."""

    def __init__(self, model: Model, response_format: dict[str, Any] | None) -> None:
        self._model = model
        self._response_format = response_format

    async def awrap_model_call(self, request: ModelRequest[Any], handler: ModelHandler) -> ModelResponse[Any]:
        scope = current_scope()
        earlier = request.state["messages"]
        steering = {message.id for message in scope.turn.request.steering}
        steered = sum(message.id in steering for message in request.messages) if steering else 0
        # Steering enters the state only with the reply.
        scope.notes.position = pruned_history(request.state)["count"] + len(earlier) + steered
        if scope.parent_id:
            scope.notes.messages = earlier
        await scope.turn.save()
        with use_scope(scope, message_id=new_id("message")):
            response = await self._usable_reply(request, handler)
        if scope.parent_id:
            scope.notes.messages = [*earlier, *response.result]
        return response

    async def _usable_reply(self, request: ModelRequest[Any], handler: ModelHandler) -> ModelResponse[Any]:
        """Call the model until a reply passes `check_reply`, telling it each time what was wrong."""
        scope = current_scope()
        attempt = request
        model = self._model.or_substitute(request.model)
        for _ in range(_MAX_ATTEMPTS):
            response = await call_with_retries(model, partial(handler, attempt))
            try:
                return check_reply(response, self._response_format, scope)
            except UnusableReply as unusable:
                reason = scope.turn.redactor.text(str(unusable))
            reply = response.result[0]
            if isinstance(reply, AIMessage):
                scope.notes.record_discarded(reply, reason, scope.turn.redactor.conversation)
            # The bad reply stays out of the history, where some providers would reject every later request.
            scope.turn.warn(f"A reply of the model was discarded: {reason}.", scope.agent)
            feedback: list[AnyMessage] = [
                AIMessage("(discarded)"),
                HumanMessage(f"Your reply was discarded: {reason}. Try again."),
            ]
            attempt = request.override(messages=[*attempt.messages, *feedback])
        message = f"{model.config.model} gave no usable reply in {_MAX_ATTEMPTS} tries: {reason}."
        raise ModelFailure(
            "model_output_invalid", f"{message} Try again, raise max_tokens, or use a stronger model."
        )
