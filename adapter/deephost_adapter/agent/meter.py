"""Counts every model call of a turn, holds it to its budgets, and streams its text.

A callback sees each call exactly once, whoever makes it. The messages do not: they miss summaries and retries.
"""

import time
from dataclasses import replace
from typing import Any, Literal
from uuid import UUID

from langchain_core.callbacks import AsyncCallbackHandler
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, LLMResult

from deephost.resolve.redaction.redactor import RedactedStream
from deephost.types.events import ReasoningEvent, RetryEvent, TextEvent, UsageEvent
from deephost.types.results import Call, RunUsage
from deephost_adapter.agent.failures import TurnFailure
from deephost_adapter.agent.turn import RunningTurn, Scope, current_scope, preview
from deephost_adapter.models.build import config_for_model
from deephost_adapter.models.replies.reasoning import move_tagged_reasoning, reasoning_of
from deephost_adapter.models.replies.stream import StreamedReply
from deephost_adapter.models.replies.usage import has_token_counts, usage_of
from deephost_config.harness import MAIN_AGENT
from deephost_config.models import ModelConfig
from deephost_config.runtime import RuntimeConfig

_BUDGET_WORDING = {
    "turn": ("The turn", "Raise it, or ask the agent to go on."),
    "input": ("The work on this input", "Raise it, or ask the agent to go on."),
    "runtime": ("The runtime", "Resume it with a higher limit, or start a new one."),
}


def _explain_unpriced(model: ModelConfig) -> str:
    return (
        f"runtime.max_cost_usd cannot be enforced: {model.model!r} has no `price`, and its provider reported "
        "no cost above 0. Give it a price, which is 0 if the model is free."
    )


class Meter(AsyncCallbackHandler):
    raise_error = True
    run_inline = True

    def __init__(self, turn: RunningTurn, limits: RuntimeConfig) -> None:
        self._turn, self._limits = turn, limits
        self._open: dict[UUID, tuple[Scope, float]] = {}
        self._streaming: dict[UUID, StreamedReply] = {}
        self._redacting: dict[UUID, tuple[RedactedStream, RedactedStream]] = {}
        """Each open call's reasoning and text."""
        self._requests: dict[UUID, tuple[list[BaseMessage], list[Any]]] = {}
        """Each open call's messages and tools, if a budget may need an estimate of their tokens."""
        self._tried: dict[str, str] = {}
        """By a message's id, why the last try at it will not do if there is another."""
        self._unpriced: str | None = None
        self.usage = RunUsage()

    @property
    def ignore_chain(self) -> bool:
        return True

    @property
    def ignore_agent(self) -> bool:
        return True

    async def on_chat_model_start(
        self, serialized: Any, messages: Any, *, run_id: UUID, **kwargs: Any
    ) -> None:
        scope = current_scope()
        if not scope.message_id and not scope.side_call:  # The user's code calls a model.
            name = (kwargs.get("metadata") or {}).get("ls_model_name") or scope.model.model
            scope = replace(scope, model=config_for_model(scope.model, name))
        # An agent makes one call at a time, so one that is still open in its scope has timed out.
        for stale in [key for key, (opened_in, _) in self._open.items() if opened_in is scope]:
            self._close(stale, "failed", "No answer in time.")
        self._check_budgets(scope.model)
        self._open[run_id] = scope, time.time()
        tools = kwargs["invocation_params"].get("tools") or []
        if self._limits.max_cost_usd or self._limits.max_total_tokens:
            self._requests[run_id] = messages[0], tools
        if scope.is_generating_reply:
            scope.notes.record_request(messages[0], tools)
        if (reason := self._tried.pop(scope.message_id, None)) is not None:
            scope.emit(RetryEvent, message_id=scope.message_id, reason=reason)
        if scope.agent == MAIN_AGENT:
            self._turn.streamed.clear()

    def _check_budgets(self, model: ModelConfig) -> None:
        limits, used = self._limits, RunUsage.total([self._turn.request.spent, self.usage])
        spender, advice = _BUDGET_WORDING[limits.budget_scope]
        if limits.max_turns and used.model_calls + len(self._open) >= limits.max_turns:
            message = f"{spender} used all {limits.max_turns} model calls that runtime.max_turns allows."
            raise TurnFailure("max_turns_reached", f"{message} {advice}")
        for key, spent in (("max_total_tokens", used.total_tokens), ("max_cost_usd", used.cost_usd or 0)):
            if (limit := getattr(limits, key)) and spent >= limit:
                message = f"{spender} used {spent:g}, and runtime.{key} is {limit:g}."
                raise TurnFailure("budget_exceeded", f"{message} {advice}", budget=key)
        # Turns of one call each would otherwise never add up to a budget that spans them.
        if limits.max_cost_usd and used.model_calls and used.cost_usd is None and not model.price:
            self._unpriced = self._unpriced or _explain_unpriced(model)
        if self._unpriced:
            raise TurnFailure("budget_exceeded", self._unpriced, budget="max_cost_usd")

    async def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **kwargs: Any) -> None:
        message = getattr(chunk, "message", None)
        if isinstance(message, AIMessageChunk) and run_id in self._open:
            streamed = self._streaming.setdefault(run_id, StreamedReply())
            self._emit_text(run_id, *streamed.add(message))

    def _emit_text(self, run_id: UUID, reasoning: str, text: str, *, is_last: bool = False) -> None:
        """Send a reply's next piece. What may be the start of a secret waits for the piece after it."""
        turn, scope = self._turn, self._open[run_id][0]
        if not scope.is_generating_reply:
            return
        if run_id not in self._redacting:
            redactor = turn.redactor.conversation
            self._redacting[run_id] = RedactedStream(redactor), RedactedStream(redactor)
        reasoning_stream, text_stream = self._redacting[run_id]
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

    async def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        generation = response.generations[0][0]
        if run_id not in self._open or not isinstance(generation, ChatGeneration):
            return
        scope, message = self._open[run_id][0], generation.message
        assert isinstance(message, AIMessage)
        move_tagged_reasoning(message)
        if streamed := self._streaming.pop(run_id, None):
            streamed.mark_truncated(message, signals_end=scope.model.traits.signals_end)
            self._emit_text(run_id, "", "", is_last=True)
        else:  # A model that cannot stream gives its text in one piece.
            self._emit_text(run_id, reasoning_of(message), str(message.text), is_last=True)
        request = self._requests.get(run_id)
        usage = usage_of(message, scope.model.price, request)
        self.usage = RunUsage.total([self.usage, usage])
        self._close(run_id, "succeeded", str(message.text), usage)
        scope.emit(UsageEvent, usage=usage)
        if self._limits.max_cost_usd and usage.cost_usd is None:
            self._unpriced = _explain_unpriced(scope.model)
            self._turn.warn(self._unpriced, scope.agent)
        if request and not has_token_counts(message):
            self._turn.warn(f"{scope.model.model!r} gave no token counts, so its usage is estimated.")

    async def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        if run_id in self._open:
            self._close(run_id, "failed" if isinstance(error, Exception) else "cancelled", str(error))

    def close_open_calls(self) -> None:
        """A call that was cancelled may have told no callback."""
        for run_id in list(self._open):
            self._close(run_id, "cancelled", "")

    def _close(
        self,
        run_id: UUID,
        status: Literal["succeeded", "failed", "cancelled"],
        output: str,
        usage: RunUsage | None = None,
    ) -> None:
        scope, started_at = self._open.pop(run_id)
        self._streaming.pop(run_id, None)
        if run_id in self._redacting:
            _, text_stream = self._redacting.pop(run_id)
            self._send_text(scope, text_stream.cut_off())
        self._requests.pop(run_id, None)
        output = preview(self._turn.redactor.text(output))
        if scope.is_generating_reply:
            self._tried[scope.message_id] = output if status == "failed" else "The reply could not be used."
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
