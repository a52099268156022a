"""The state of the running turn, which every agent, tool and callback in it shares."""

import asyncio
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolCall

from deephost.process.adapter import Halt, Sink
from deephost.process.wire import Turn
from deephost.resolve.redaction.redactor import REDACTED, Redactor
from deephost.system.event_loop import call_on
from deephost.types.content import UserMessage
from deephost.types.events import StreamEvent, ToolProgressEvent, WarningEvent
from deephost.types.recording import MAIN
from deephost.types.results import Approval, Call
from deephost_adapter.agent.recorder import ThreadRecorder
from deephost_adapter.models.replies.finish_reasons import REFUSED
from deephost_config.harness import MAIN_AGENT
from deephost_config.models import ModelConfig

REDACTED_FLAG = "hid_a_secret"
"""The `response_metadata` key of a message in which the redaction marker may replace a secret."""
_PREVIEW_LENGTH = 2000


@dataclass
class RunningTurn:
    """A turn's request, its link to the caller, and what it has produced so far."""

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
    """The tool call ids used so far, including those of earlier turns."""
    subagent_namespaces: dict[str, str] = field(default_factory=dict)
    """By LangGraph's name for the task that runs a tool call, the name that the caller gets for it."""
    streamed: list[str] = field(default_factory=list)
    """The main agent's streamed text that is not yet part of a message."""
    streamed_id: str = ""
    """The id of the message that the streamed text belongs to."""
    has_unsaved_tool: bool = False
    """Whether a tool has run, and so may have changed the workspace, since the last `save`."""
    _loop_thread: int = field(default_factory=threading.get_ident)

    @property
    def streamed_text(self) -> str:
        """The streamed text, redacted again because a secret may have arrived in pieces."""
        return self.redactor.conversation.text("".join(self.streamed))

    @property
    def interrupted_reply(self) -> AIMessage | None:
        """The streamed text as a message, for a turn that was cut short."""
        text = self.streamed_text
        if not text.strip():
            return None
        ending = self.finish_reason if self.finish_reason in REFUSED else "interrupted"
        return AIMessage(text, id=self.streamed_id, response_metadata={"finish_reason": ending})

    def as_messages(self, user_messages: Sequence[UserMessage]) -> list[AnyMessage]:
        """Convert the user's messages for the graph, with secrets redacted."""
        messages: list[AnyMessage] = []
        for message in user_messages:
            text = self.redactor.conversation.text(message.text)
            hidden = (
                {REDACTED_FLAG: True} if self.redactor.conversation.has_hidden and REDACTED in text else {}
            )
            if text.count(REDACTED) > message.text.count(REDACTED):
                self.warn(f"The input held a secret, which was replaced by {REDACTED}.")
            content = message.model_copy(update={"text": text}).content
            messages.append(HumanMessage(content, id=message.id, response_metadata=hidden))
        return messages

    def send(self, event: StreamEvent) -> None:
        """Send the caller an event, from any thread. A graph's sync nodes run in threads."""
        if threading.get_ident() == self._loop_thread:
            self.sink.event(event)
        else:
            call_on(self.halt.get_loop(), lambda: self.sink.event(event))

    def warn(self, message: str, agent: str = MAIN_AGENT) -> None:
        """Send the caller a warning, at most once a turn."""
        message = self.redactor.text(message)
        if message not in self.warnings:
            self.warnings.append(message)
            scope = _scope.get(None)
            parent_id = scope.parent_id if scope and scope.agent == agent else None
            self.send(WarningEvent(agent=agent, parent_id=parent_id, message=message))

    def warn_about_redactions(self) -> None:
        for notice in self.redactor.conversation.take_notices():
            self.warn(notice)

    async def save(self) -> None:
        """Have the caller store the progress, before a model call or a tool. Only a remote store needs this."""
        changed = self.has_unsaved_tool
        self.has_unsaved_tool = False
        await self.sink.save(workspace_changed=changed)

    def check_halt(self) -> None:
        """Raise `CancelledError` if the turn was halted, so that nothing starts before the cancel arrives."""
        if self.halt.done():
            raise asyncio.CancelledError


@dataclass(frozen=True)
class Scope:
    """The agent, model and call that are running. Kept in a context variable, so parallel subagents differ."""

    turn: RunningTurn
    model: ModelConfig
    agent: str = MAIN_AGENT
    parent_id: str | None = None
    """The `task` call that started this agent."""
    call: ToolCall | None = None
    """The tool call that is running."""
    message_id: str = ""
    """The id of the reply being generated."""
    side_call: Literal["summary", "probe"] | None = None
    """The purpose of the running model call, if deephost makes it for its own use."""

    @property
    def is_generating_reply(self) -> bool:
        """Whether the model call is for an agent's reply, and not for a summary, a tool or a middleware."""
        return bool(self.message_id) and not self.side_call

    @property
    def is_main_agent_call(self) -> bool:
        return self.agent == MAIN_AGENT and not self.side_call

    @property
    def notes(self) -> ThreadRecorder:
        """The recorder for this agent's messages."""
        return self.turn.threads.setdefault(self.parent_id or MAIN, ThreadRecorder(self.agent))

    def set_finish_reason(self, finish_reason: str | None) -> None:
        if self.is_main_agent_call:
            self.turn.finish_reason = finish_reason

    def emit(self, kind: Callable[..., StreamEvent], **fields: Any) -> None:
        """Send the caller an event from this agent. Any text must be redacted already."""
        self.turn.send(kind(agent=self.agent, parent_id=self.parent_id, **fields))

    def report_progress(
        self, text: str = "", progress: float | None = None, total: float | None = None
    ) -> None:
        """Send a progress event for the running tool call."""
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


def is_in_turn() -> bool:
    return _scope.get(None) is not None


@contextmanager
def use_scope(scope: Scope, **changes: Any) -> Iterator[None]:
    """Make a copy of `scope`, with `changes` applied, the current scope."""
    token = _scope.set(replace(scope, **changes))
    try:
        yield
    finally:
        _scope.reset(token)


def preview(value: Any) -> Any:
    """Return a JSON value with its long strings truncated."""
    if isinstance(value, str) and len(value) > _PREVIEW_LENGTH:
        return f"{value[:_PREVIEW_LENGTH]}... ({len(value):,} characters)"
    if isinstance(value, dict):
        return {key: preview(item) for key, item in value.items()}
    return [preview(item) for item in value] if isinstance(value, list) else value
