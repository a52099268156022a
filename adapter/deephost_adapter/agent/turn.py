"""The state of the running turn, which every agent, tool and callback in it shares."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolCall

from deephost.process.adapter import Halt, Sink
from deephost.process.wire import Turn
from deephost.resolve.redaction.redactor import REDACTED, Redactor
from deephost.types.content import UserMessage
from deephost.types.events import StreamEvent, ToolProgressEvent, WarningEvent
from deephost.types.recording import MAIN
from deephost.types.results import Approval, Call
from deephost_adapter.agent.recorder import ThreadRecorder
from deephost_adapter.models.replies.finish_reasons import REFUSED
from deephost_config.harness import MAIN_AGENT
from deephost_config.models import ModelConfig

REDACTED_FLAG = "hid_a_secret"
"""In the `response_metadata` of a message in which the marker may stand for hidden text."""
_PREVIEW_LENGTH = 2000


@dataclass
class RunningTurn:
    request: Turn
    halt: Halt
    sink: Sink
    redactor: Redactor
    read_blob: Callable[[str], bytes]
    calls: list[Call] = field(default_factory=list)
    approvals: list[Approval] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    steps: list[dict[str, Any]] = field(default_factory=list)
    threads: dict[str, ThreadRecorder] = field(default_factory=dict)
    finish_reason: str | None = None
    call_ids: set[str] = field(default_factory=set)
    """Those that the conversation has used, in earlier turns too."""
    streamed: list[str] = field(default_factory=list)
    """The main agent's text that is in no message yet."""
    streamed_id: str = ""
    """The id of the message that it was meant for."""
    has_unsaved_tool: bool = False

    @property
    def streamed_text(self) -> str:
        """Redacted again, as a secret may have come in pieces."""
        return self.redactor.conversation.text("".join(self.streamed))

    @property
    def interrupted_reply(self) -> AIMessage | None:
        """The streamed text as a message, for a turn that was cut short."""
        if not (text := self.streamed_text).strip():
            return None
        ending = self.finish_reason if self.finish_reason in REFUSED else "interrupted"
        return AIMessage(text, id=self.streamed_id, response_metadata={"finish_reason": ending})

    def as_messages(self, said: Sequence[UserMessage]) -> list[AnyMessage]:
        messages: list[AnyMessage] = []
        for message in said:
            text = self.redactor.conversation.text(message.text)
            hidden = {}
            if text.count(REDACTED) > message.text.count(REDACTED):
                hidden[REDACTED_FLAG] = True
                self.warn(f"The input held a secret, which was replaced by {REDACTED}.")
            content = message.model_copy(update={"text": text}).content
            messages.append(HumanMessage(content, id=message.id, response_metadata=hidden))
        return messages

    def warn(self, message: str, agent: str = MAIN_AGENT) -> None:
        message = self.redactor.text(message)
        if message not in self.warnings:
            self.warnings.append(message)
            parent_id = scope.parent_id if (scope := _scope.get(None)) and scope.agent == agent else None
            self.sink.event(WarningEvent(agent=agent, parent_id=parent_id, message=message))

    def warn_about_redactions(self) -> None:
        for notice in self.redactor.conversation.take_notices():
            self.warn(notice)

    async def save(self) -> None:
        """Before a model call or a tool. With a store elsewhere, the checkpoint on disk is not enough."""
        changed, self.has_unsaved_tool = self.has_unsaved_tool, False
        await self.sink.save(workspace_changed=changed)

    def check_halt(self) -> None:
        """Nothing starts between a halt and the cancellation that follows it."""
        if self.halt.done():
            raise asyncio.CancelledError


@dataclass(frozen=True)
class Scope:
    """Who is acting. A context variable, so that parallel subagents each have their own."""

    turn: RunningTurn
    model: ModelConfig
    agent: str = MAIN_AGENT
    parent_id: str | None = None
    """The `task` call that started this agent."""
    call: ToolCall | None = None
    """The tool call that is running."""
    message_id: str = ""
    """The id that the reply being made will have."""
    side_call: Literal["summary", "probe"] | None = None
    """What the running model call is for, if deephost makes it for itself."""

    @property
    def is_generating_reply(self) -> bool:
        """False for a model call that makes no reply: a summary's, or one of a tool or a middleware."""
        return bool(self.message_id) and not self.side_call

    @property
    def is_main_agent_call(self) -> bool:
        return self.agent == MAIN_AGENT and not self.side_call

    @property
    def notes(self) -> ThreadRecorder:
        return self.turn.threads.setdefault(self.parent_id or MAIN, ThreadRecorder(self.agent))

    def set_finish_reason(self, finish_reason: str | None) -> None:
        if self.is_main_agent_call:
            self.turn.finish_reason = finish_reason

    def emit(self, kind: Callable[..., StreamEvent], **fields: Any) -> None:
        """Tell the caller what this agent does. Any text must be redacted already."""
        self.turn.sink.event(kind(agent=self.agent, parent_id=self.parent_id, **fields))

    def report_progress(
        self, text: str = "", progress: float | None = None, total: float | None = None
    ) -> None:
        """Of the tool call that is running."""
        if self.call:
            text = self.turn.redactor.conversation.text(text)
            self.emit(
                ToolProgressEvent,
                id=self.call["id"],
                tool=self.call["name"],
                text=text,
                progress=progress,
                total=total,
            )


_scope = ContextVar[Scope]("scope")


def current_scope() -> Scope:
    return _scope.get()


@contextmanager
def use_scope(scope: Scope, **changes: Any) -> Iterator[None]:
    token = _scope.set(replace(scope, **changes))
    try:
        yield
    finally:
        _scope.reset(token)


def preview(value: Any) -> Any:
    """A JSON value with its long texts cut short."""
    if isinstance(value, str) and len(value) > _PREVIEW_LENGTH:
        return f"{value[:_PREVIEW_LENGTH]}... ({len(value):,} characters)"
    if isinstance(value, dict):
        return {key: preview(item) for key, item in value.items()}
    return [preview(item) for item in value] if isinstance(value, list) else value
