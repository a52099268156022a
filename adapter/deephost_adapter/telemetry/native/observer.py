"""Native telemetry: one trace for each turn and collector. Exporting never delays a turn."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from typing import Any

from opentelemetry.trace import format_span_id, format_trace_id

from deephost.resolve.checks.telemetry import why_traces_are_off
from deephost.resolve.redaction.redactor import Redactor
from deephost.types.results import TelemetryRef
from deephost_adapter.telemetry.base import ObservedTurn, as_warning
from deephost_adapter.telemetry.native.callbacks import SpanCallbacks
from deephost_adapter.telemetry.native.collector import Collector
from deephost_adapter.telemetry.native.trace import Trace
from deephost_config.telemetry import NativeTelemetryConfig


class NativeObserver:
    """The `Observer` that exports spans with the OpenTelemetry SDK."""

    def __init__(self, config: NativeTelemetryConfig, agent_name: str, redactor: Redactor) -> None:
        self.late_warnings: list[str] = []
        self._agent_name = agent_name
        self._redactor = redactor
        self._collectors: list[Collector] = []
        self._setup_faults: list[str] = []
        if why_traces_are_off(config):
            return
        capture = _captures_content(config)
        for endpoint in config.collectors or (None,):
            convention = endpoint.type if endpoint else config.convention or "gen_ai"
            with as_warning(self._setup_faults, "traces cannot be sent", redactor):
                self._collectors.append(Collector(endpoint, convention, agent_name, capture))

    def instrument(self, agent_arguments: dict[str, Any]) -> dict[str, Any]:
        return agent_arguments

    @asynccontextmanager
    async def turn(self, turn: ObservedTurn) -> AsyncIterator[None]:
        try:
            with ExitStack() as traces:
                for collector in self._collectors:
                    with as_warning(turn.warnings, "this turn is not traced", self._redactor):
                        traces.enter_context(self._trace(collector, turn))
                yield
        finally:
            turn.warnings += [*self._setup_faults, *self._loss_warnings()]

    async def close(self, seconds: float) -> None:
        await asyncio.gather(*(collector.delivery.finish(seconds) for collector in self._collectors))
        self.late_warnings += self._loss_warnings()

    @contextmanager
    def _trace(self, collector: Collector, turn: ObservedTurn) -> Iterator[None]:
        trace = Trace(collector, turn, self._agent_name, self._redactor)
        ids = trace.root.span.get_span_context()
        turn.callbacks.append(SpanCallbacks(trace))
        turn.telemetry.append(
            TelemetryRef(
                provider="native",
                kind="trace",
                uri=collector.address,
                trace_id=format_trace_id(ids.trace_id),
                metadata={
                    "span_id": format_span_id(ids.span_id),
                    "convention": collector.convention_name,
                    "sampled": ids.trace_flags.sampled,
                },
            )
        )
        try:
            yield
        finally:
            with as_warning(turn.warnings, "this turn's trace is incomplete", self._redactor):
                trace.finish()

    def _loss_warnings(self) -> Iterator[str]:
        """Yield a warning for each collector that has lost spans since the last call."""
        for collector in self._collectors:
            count, cause = collector.delivery.take_losses()
            if count:
                where = collector.address or "its default address"
                yield self._redactor.text(
                    f"Telemetry: {count} span(s) did not reach the collector at {where}: {cause}"
                )


def _captures_content(config: NativeTelemetryConfig) -> bool:
    """Whether spans include prompts, replies and tool output."""
    if config.capture_content is not None:
        return config.capture_content
    asked = os.getenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "").strip().lower()
    return asked in ("true", "span_only", "span_and_event") or any(
        part.enabled and part.config.enable_full_payloads for part in config.components
    )
