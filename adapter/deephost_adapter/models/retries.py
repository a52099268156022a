"""One model call, with its timeout and its retries."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from langchain.agents.middleware import ModelResponse
from langchain_core.messages import AIMessage
from langgraph.errors import GraphBubbleUp

from deephost.types.events import TextEvent
from deephost_adapter.agent.cancellation import cancellable
from deephost_adapter.agent.failures import ModelFailure, TurnFailure
from deephost_adapter.agent.turn import Scope, current_scope, use_scope
from deephost_adapter.models.build import Model
from deephost_adapter.models.client_errors import retry_after
from deephost_adapter.models.errors import ErrorInBody, classify, describe_model
from deephost_adapter.models.replies.finish_reasons import (
    REFUSED,
    finish_reason_of,
    raw_finish_reason,
    refusal_of,
)

logger = logging.getLogger(__name__)

T = TypeVar("T", bound=AIMessage | ModelResponse[Any])


async def call_with_retries(model: Model, call: Callable[[], Awaitable[T]]) -> T:
    """Call the model, retrying transient failures. Returns a complete reply, or raises."""
    scope = current_scope()
    config = model.config
    turn = scope.turn
    retries = 0
    attempts = 0
    refused: ModelFailure | None = None
    with use_scope(scope, model=config):
        while True:
            if turn.request.gated:
                await _wait_for_gate(scope, refused)
            turn.check_halt()
            scope.set_finish_reason(None)
            try:
                result = await _call_with_timeout(call, config.timeout_seconds)
                _check_finish_reason(
                    result.result[0] if isinstance(result, ModelResponse) else result, model, scope
                )
                return result
            except (TurnFailure, GraphBubbleUp):
                raise
            except Exception as error:
                failure = classify(error, model.role, config, turn.redactor)
                if failure.error.code == "model_output_invalid":
                    logger.warning("A model call failed in an unknown way", exc_info=error)
                requested_wait = retry_after(error)
            attempts += 1
            failure.error.metadata.update(attempts=attempts, retry_after_seconds=requested_wait)
            refused = failure if turn.request.gated and failure.error.code == "model_rate_limited" else None
            if refused:
                continue
            wait = _backoff_seconds(retries) if requested_wait is None else requested_wait
            in_time = wait < turn.sink.seconds_left
            is_retryable = failure.error.retryable or failure.fault == "endpoint"
            if not (is_retryable and retries < config.max_retries and in_time):
                scope.set_finish_reason(
                    "content_filter" if failure.error.code == "model_refused" else "error"
                )
                # Raised out here, so that it has no link to the provider's error, which may hold the key.
                raise failure
            turn.warn(f"A model call failed with {failure.error.code}, and was tried again.", scope.agent)
            await asyncio.sleep(wait)
            retries += 1


def _backoff_seconds(retries: int) -> float:
    return min(0.5 * 2.0 ** min(retries, 6), 8) * random.uniform(0.75, 1)


async def _wait_for_gate(scope: Scope, refused: ModelFailure | None) -> None:
    """Wait for the caller's gate to admit a call. `refused` is the previous try's rate limit."""
    turn = scope.turn
    verdict = await turn.sink.admit(refused.error if refused else None)
    if verdict and refused and verdict.code == refused.error.code:
        scope.set_finish_reason("error")
        raise refused
    if verdict:
        raise TurnFailure(verdict.code, verdict.message, **verdict.metadata)
    if refused:
        turn.warn(f"A model call failed with {refused.error.code}, and was tried again.", scope.agent)


async def _call_with_timeout(call: Callable[[], Awaitable[T]], seconds: float) -> T:
    try:
        async with asyncio.timeout(seconds) as limit:
            return await cancellable(call(), retry_seconds=0.02)
    except TimeoutError:
        if not limit.expired():
            raise
        raise TimeoutError(f"no answer within its timeout_seconds of {seconds:g}") from None


def _check_finish_reason(reply: object, model: Model, scope: Scope) -> None:
    """Raise if the provider aborted the reply, or if the model or a filter refused."""
    if not isinstance(reply, AIMessage):
        return
    finish_reason = finish_reason_of(reply)
    if finish_reason == "error":
        raise ErrorInBody(f"the reply ended with {raw_finish_reason(reply)!r}")
    if finish_reason not in REFUSED:
        return
    redactor = scope.turn.redactor.conversation.text
    refusal = redactor(refusal_of(reply) or "")
    text = redactor(str(reply.text)) + refusal
    scope.set_finish_reason(finish_reason)
    if refusal and not scope.side_call:
        scope.emit(TextEvent, message_id=scope.message_id, text=refusal)
    if scope.is_main_agent_call:
        scope.turn.streamed[:] = [text]
        scope.turn.streamed_id = scope.message_id
    what = (
        "refused to answer" if finish_reason == "refusal" else "was stopped by its provider's content filter"
    )
    detail = (refusal or text)[:1000] or raw_finish_reason(reply) or finish_reason
    raise ModelFailure(
        "model_refused",
        f"{describe_model(model.config)} {what} ({detail}). Ask in another way.",
        finish_reason=finish_reason,
        role=model.role,
    )
