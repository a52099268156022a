"""Build one turn's spans for one collector."""

import asyncio
from dataclasses import dataclass

from langgraph.errors import GraphBubbleUp
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from deephost.resolve.redaction.redactor import Redactor
from deephost.types.errors import root_cause
from deephost_adapter.agent.failures import TurnFailure
from deephost_adapter.telemetry.base import ObservedTurn
from deephost_adapter.telemetry.native.collector import Collector
from deephost_adapter.telemetry.native.steps import AgentRun, ModelCall, Step, ToolCall, as_text

MAX_ERROR_LENGTH = 1000


@dataclass(frozen=True)
class Outcome:
    """How a span ended."""

    status: str = "succeeded"
    error_type: str | None = None
    message: str | None = None

    @classmethod
    def of(cls, error: BaseException) -> "Outcome":
        if isinstance(error, GraphBubbleUp):
            return cls("awaiting_approval")
        if isinstance(error, asyncio.CancelledError | GeneratorExit):
            return cls("cancelled")
        if isinstance(error, TurnFailure):
            return cls("failed", error.error.code, error.error.message)
        return cls("failed", type(error).__name__, root_cause(error))


@dataclass(eq=False)
class OpenSpan:
    """A span that has not ended, with the step that it records."""

    span: Span
    step: Step


class Trace:
    """A turn's root span, and the spans that are open below it."""

    def __init__(self, collector: Collector, turn: ObservedTurn, agent_name: str, redactor: Redactor) -> None:
        self._collector = collector
        self._turn = turn
        self._redactor = redactor
        self._open: list[OpenSpan] = []
        self._run = AgentRun(agent_name, turn.input)
        caller = TraceContextTextMapPropagator().extract(turn.trace_context, Context())
        self.root = self._start(self._run, caller)
        ids = {name: getattr(turn, name) for name in ("runtime_id", "invocation_id", "request_id")}
        self.root.span.set_attributes(
            {f"deephost.{name}": redactor.text(value) for name, value in ids.items()}
        )
        self.root.span.set_attribute("deephost.turn", turn.number)

    def start(self, step: Step, parent: OpenSpan) -> OpenSpan:
        return self._start(step, set_span_in_context(parent.span, Context()))

    def _start(self, step: Step, context: Context) -> OpenSpan:
        kind = SpanKind.CLIENT if isinstance(step, ModelCall) else SpanKind.INTERNAL
        span = self._collector.tracer.start_span(self._redactor.text(_span_name(step)), context, kind)
        opened = OpenSpan(span, step)
        self._open.append(opened)
        return opened

    def end(self, opened: OpenSpan, outcome: Outcome) -> None:
        if opened not in self._open:  # A tool's thread may outlive its turn.
            return
        self._open.remove(opened)
        try:
            if opened.span.is_recording():
                self._set_attributes(opened.span, opened.step, outcome)
        finally:
            opened.span.end()

    def finish(self) -> None:
        """End the turn's span, after any that a cancel or a deadline left open."""
        turn = self._turn
        for opened in self._open[:0:-1]:
            self.end(opened, Outcome(turn.status if turn.status == "awaiting_approval" else "cancelled"))
        self._run.output = turn.response
        error = turn.error if turn.status == "failed" else None
        self.end(self.root, Outcome("failed", error.code, error.message) if error else Outcome(turn.status))

    def _set_attributes(self, span: Span, step: Step, outcome: Outcome) -> None:
        """Set a span's attributes and status, all redacted."""
        convention = self._collector.convention
        capture = self._collector.capture_content
        if capture and isinstance(step, ToolCall):
            self._redactor.refresh(step.output or "")  # It may have printed a new env file.
        attributes = convention.describe(step) | {
            convention.conversation_key: self._turn.thread_id,
            "deephost.status": outcome.status,
            "error.type": outcome.error_type,
        }
        span.set_attributes(
            {key: self._redactor(value) for key, value in attributes.items() if value is not None}
        )
        if outcome.status == "failed":
            # A tool's error is its output, and may quote a file or its arguments.
            message = outcome.message if capture or not isinstance(step, ToolCall) else None
            span.set_status(StatusCode.ERROR, message and self._redactor.text(message)[:MAX_ERROR_LENGTH])
        if capture:
            for key, value in convention.content(step).items():
                if value is not None:
                    span.set_attribute(key, as_text(value, self._redactor))


def _span_name(step: Step) -> str:
    match step:
        case AgentRun():
            return f"invoke_agent {step.name}"
        case ModelCall():
            return f"chat {step.model}"
        case ToolCall():
            return f"execute_tool {step.name}"
