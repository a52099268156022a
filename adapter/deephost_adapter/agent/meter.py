"""Counts every model call of a turn, enforces the budgets, and streams the text.

It is a callback because that sees each call exactly once. The messages miss summaries and retries.
"""

import threading
import time
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any, Literal, TypeVar, cast
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, LLMResult

from deephost.resolve.redaction.redactor import RedactedStream
from deephost.types.events import ReasoningEvent, RetryEvent, TextEvent, UsageEvent
from deephost.types.results import Call, RunUsage, new_id
from deephost_adapter.agent.failures import TurnFailure
from deephost_adapter.agent.graph_stream import announce_call
from deephost_adapter.agent.turn import RunningTurn, Scope, current_scope, preview
from deephost_adapter.agent.user_graph.replies import adopt_reply, is_for_reply, model_of_call
from deephost_adapter.models.build import config_for_model
from deephost_adapter.models.replies.reasoning import move_tagged_reasoning, reasoning_of
from deephost_adapter.models.replies.stream import StreamedReply
from deephost_adapter.models.replies.usage import has_token_counts, usage_of
from deephost_config.harness import MAIN_AGENT
from deephost_config.models import ModelConfig
from deephost_config.root import FabricConfig

_BUDGET_WORDING = {
    "turn": ("The turn", "Raise it, or ask the agent to go on."),
    "input": ("The work on this input", "Raise it, or ask the agent to go on."),
    "runtime": ("The runtime", "Resume it with a higher limit, or start a new one."),
}


def _missing_price_message(model: ModelConfig) -> str:
    return (
        f"runtime.max_cost_usd cannot be enforced: {model.model!r} has no `price`, and its provider reported "
        "no cost above 0. Give it a price, which is 0 if the model is free."
    )


_Method = TypeVar("_Method", bound=Callable[..., None])
_lock = threading.RLock()


def _locked(method: _Method) -> _Method:
    """Run one callback at a time, as a graph's sync nodes call models from threads."""

    @wraps(method)
    def locked(*args: Any, **kwargs: Any) -> None:
        with _lock:
            method(*args, **kwargs)

    return cast(_Method, locked)


class Meter(BaseCallbackHandler):
    """The callback handler for one turn's model calls. It is sync, so that a budget stops a sync call too."""

    raise_error = True
    run_inline = True

    def __init__(self, turn: RunningTurn, config: FabricConfig) -> None:
        self._turn = turn
        self._config = config
        self._limits = config.runtime
        self._limits_cost = bool(config.runtime.max_cost_usd or turn.request.max_cost_usd)
        self._unwrapped: set[UUID] = set()
        """The open calls for a reply that no `ModelCallRunner` will check."""
        self._open_calls: dict[UUID, tuple[Scope, float]] = {}
        self._streaming: dict[UUID, StreamedReply] = {}
        self._redacted_streams: dict[UUID, tuple[RedactedStream, RedactedStream]] = {}
        """Each open call's reasoning and text."""
        self._requests: dict[UUID, tuple[list[BaseMessage], list[Any]]] = {}
        """Each open call's messages and tools, if a budget may need an estimate of their tokens."""
        self._retry_reasons: dict[str, str] = {}
        """Why the last attempt at a message failed, by message id. Reported if there is another attempt."""
        self._missing_price: str | None = None
        self.usage = RunUsage()
        self.last_failure: tuple[BaseException, ModelConfig] | None = None
        """The exception of the last model call that failed, with its model."""

    @property
    def ignore_chain(self) -> bool:
        return True

    @property
    def ignore_agent(self) -> bool:
        return True

    @_locked
    def on_chat_model_start(self, serialized: Any, messages: Any, *, run_id: UUID, **kwargs: Any) -> None:
        scope = current_scope()
        metadata = kwargs.get("metadata") or {}
        is_users_call = not scope.message_id and not scope.side_call
        if is_users_call and self._config.extensions.graph:
            scope.turn.check_halt()
            scope = replace(scope, model=model_of_call(self._config, metadata))
            if is_for_reply(scope, metadata, kwargs.get("tags") or ()):
                scope = replace(scope, message_id=new_id("message"))
                scope.notes.position = sum(message.type != "system" for message in messages[0])
                self._unwrapped.add(run_id)
        elif is_users_call:
            name = metadata.get("ls_model_name") or scope.model.model
            scope = replace(scope, model=config_for_model(scope.model, name))
        # An agent makes one call at a time, so one that is still open in its scope has timed out.
        for open_id, (opened_in, _) in list(self._open_calls.items()):
            if opened_in is scope:
                self._record_call(open_id, "failed", "No answer in time.")
        self._check_budgets(scope.model)
        self._open_calls[run_id] = scope, time.time()
        tools = kwargs["invocation_params"].get("tools") or []
        if self._limits_cost or self._limits.max_total_tokens:
            self._requests[run_id] = messages[0], tools
        if scope.is_generating_reply:
            scope.notes.record_request(messages[0], tools)
            announce_call(scope, scope.message_id, {**metadata, "tags": kwargs.get("tags") or []})
        if run_id in self._unwrapped and scope.parent_id:
            scope.notes.messages = [message for message in messages[0] if message.type != "system"]
        reason = self._retry_reasons.pop(scope.message_id, None)
        if reason is not None:
            scope.emit(RetryEvent, message_id=scope.message_id, reason=reason)
        if scope.agent == MAIN_AGENT:
            self._turn.streamed.clear()

    def _check_budgets(self, model: ModelConfig) -> None:
        """Raise `TurnFailure` if the budgets allow no further call."""
        limits = self._limits
        used = RunUsage.total([self._turn.request.spent, self.usage])
        spender, advice = _BUDGET_WORDING[limits.budget_scope]
        if limits.max_turns and used.model_calls + len(self._open_calls) >= limits.max_turns:
            message = f"{spender} used all {limits.max_turns} model calls that runtime.max_turns allows."
            raise TurnFailure("max_turns_reached", f"{message} {advice}")
        for key, spent in (("max_total_tokens", used.total_tokens), ("max_cost_usd", used.cost_usd or 0)):
            limit = getattr(limits, key)
            if limit and spent >= limit:
                message = f"{spender} used {spent:g}, and runtime.{key} is {limit:g}."
                raise TurnFailure("budget_exceeded", f"{message} {advice}", budget=key)
        allowed = self._turn.request.max_cost_usd
        if allowed and (self.usage.cost_usd or 0) >= allowed:
            message = f"The turn used {self.usage.cost_usd:g}, and its request's max_cost_usd is {allowed:g}."
            raise TurnFailure("budget_exceeded", message, budget="max_cost_usd")
        # Turns of one call each would otherwise never add up to a budget that spans them.
        if limits.max_cost_usd and used.model_calls and used.cost_usd is None and not model.price:
            self._missing_price = self._missing_price or _missing_price_message(model)
        if self._missing_price:
            raise TurnFailure("budget_exceeded", self._missing_price, budget="max_cost_usd")

    @_locked
    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **kwargs: Any) -> None:
        message = getattr(chunk, "message", None)
        if isinstance(message, AIMessageChunk) and run_id in self._open_calls:
            streamed = self._streaming.setdefault(run_id, StreamedReply())
            self._emit_text(run_id, *streamed.add(message))

    def _emit_text(self, run_id: UUID, reasoning: str, text: str, *, is_last: bool = False) -> None:
        """Send a reply's next piece. Text that may be the start of a secret is held until the piece after it."""
        turn = self._turn
        scope = self._open_calls[run_id][0]
        if not scope.is_generating_reply:
            return
        if run_id not in self._redacted_streams:
            redactor = turn.redactor.conversation
            self._redacted_streams[run_id] = RedactedStream(redactor), RedactedStream(redactor)
        reasoning_stream, text_stream = self._redacted_streams[run_id]
        reasoning = reasoning_stream.feed(reasoning)
        if text or is_last:
            reasoning += reasoning_stream.flush()
        text = text_stream.feed(text)
        if is_last:
            text += text_stream.flush()
        if reasoning:
            scope.emit(ReasoningEvent, message_id=scope.message_id, text=reasoning)
        self._send_text(scope, text)

    def _send_text(self, scope: Scope, text: str) -> None:
        turn = self._turn
        if text:
            scope.emit(TextEvent, message_id=scope.message_id, text=text)
            if scope.agent == MAIN_AGENT and turn.request.stream:
                turn.streamed.append(text)
                turn.streamed_id = scope.message_id

    @_locked
    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        generation = response.generations[0][0]
        if run_id not in self._open_calls or not isinstance(generation, ChatGeneration):
            return
        scope = self._open_calls[run_id][0]
        message = generation.message
        assert isinstance(message, AIMessage)
        move_tagged_reasoning(message)
        streamed = self._streaming.pop(run_id, None)
        if streamed:
            streamed.mark_truncated(message, signals_end=scope.model.traits.signals_end)
            self._emit_text(run_id, "", "", is_last=True)
        else:  # A model that cannot stream gives its text in one piece.
            self._emit_text(run_id, reasoning_of(message), str(message.text), is_last=True)
        if run_id in self._unwrapped:
            adopt_reply(message, scope)
        request = self._requests.get(run_id)
        usage = usage_of(message, scope.model.price, request)
        self.usage = RunUsage.total([self.usage, usage])
        self._record_call(run_id, "succeeded", str(message.text), usage)
        scope.emit(UsageEvent, usage=usage)
        if self._limits_cost and usage.cost_usd is None:
            self._missing_price = _missing_price_message(scope.model)
            self._turn.warn(self._missing_price, scope.agent)
        if request and not has_token_counts(message):
            self._turn.warn(f"{scope.model.model!r} gave no token counts, so its usage is estimated.")

    @_locked
    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        if run_id in self._open_calls:
            self.last_failure = error, self._open_calls[run_id][0].model
            self._record_call(run_id, "failed" if isinstance(error, Exception) else "cancelled", str(error))

    @_locked
    def close_open_calls(self) -> None:
        """Record the remaining calls as cancelled. A cancelled call does not always trigger a callback."""
        for run_id in list(self._open_calls):
            self._record_call(run_id, "cancelled", "")

    def _count_cut_off(self, run_id: UUID, is_cancelled: bool) -> RunUsage | None:
        """Estimate a call that ended before its token counts came, or cancelling would evade a request's budget."""
        streamed = self._streaming.get(run_id)
        if not (self._turn.request.max_cost_usd and (streamed or is_cancelled)):
            return None
        scope = self._open_calls[run_id][0]
        reply = AIMessage(" " * (streamed.length if streamed else 0))
        usage = usage_of(reply, scope.model.price, self._requests[run_id])
        self.usage = RunUsage.total([self.usage, usage])
        scope.emit(UsageEvent, usage=usage)
        return usage

    def _record_call(
        self,
        run_id: UUID,
        status: Literal["succeeded", "failed", "cancelled"],
        output: str,
        usage: RunUsage | None = None,
    ) -> None:
        usage = usage or self._count_cut_off(run_id, status == "cancelled")
        scope, started_at = self._open_calls.pop(run_id)
        self._streaming.pop(run_id, None)
        self._unwrapped.discard(run_id)
        if run_id in self._redacted_streams:
            _, text_stream = self._redacted_streams.pop(run_id)
            self._send_text(scope, text_stream.cut_off())
        self._requests.pop(run_id, None)
        output = preview(self._turn.redactor.text(output))
        if scope.is_generating_reply:
            self._retry_reasons[scope.message_id] = (
                output if status == "failed" else "The reply could not be used."
            )
        self._turn.calls.append(
            Call(
                kind="model",
                id=str(run_id),
                parent_id=scope.parent_id,
                agent=scope.agent,
                name=scope.model.model + (f" ({scope.side_call})" if scope.side_call else ""),
                started_at=started_at,
                seconds=time.time() - started_at,
                status=status,
                output=output,
                usage=usage,
            )
        )
