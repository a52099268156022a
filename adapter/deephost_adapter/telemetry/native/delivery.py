"""Send spans in the background, and keep count of those that did not arrive."""

import asyncio
import logging
import os
import threading
from collections.abc import Sequence
from contextlib import suppress

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

# The SDK's default of five seconds would delay both a trace and the warning that it was lost.
DELAY_MILLIS = 200


class Delivery(BatchSpanProcessor):
    """A batch span processor that counts the spans which it loses."""

    def __init__(self, exporter: SpanExporter, large_spans: bool) -> None:
        self._capacity = int(os.getenv("OTEL_BSP_MAX_QUEUE_SIZE") or 2048)
        # Spans that hold whole conversations go a few at a time, as collectors cap a request's size.
        batch = int(os.getenv("OTEL_BSP_MAX_EXPORT_BATCH_SIZE") or (16 if large_spans else 512))
        delay = float(os.getenv("OTEL_BSP_SCHEDULE_DELAY") or DELAY_MILLIS)
        self._counts = _SpanCounts()
        super().__init__(
            _CountingExporter(exporter, self._counts), self._capacity, delay, min(batch, self._capacity)
        )

    def on_end(self, span: ReadableSpan) -> None:
        # The SDK would silently drop the oldest span of a full queue.
        full = self._counts.pending >= self._capacity
        self._counts.add()
        if full:
            self._counts.record_export(1, "the collector is too slow, and the queue is full")
        else:
            super().on_end(span)

    def take_losses(self) -> tuple[int, str]:
        """Return how many spans were lost since the last call, and the latest cause."""
        return self._counts.take_losses()

    async def finish(self, seconds: float) -> None:
        """Flush the queue. Whatever is left after `seconds` counts as lost."""
        loop = asyncio.get_running_loop()
        done = asyncio.Event()

        def shut_down() -> None:
            self.shutdown()  # type: ignore[no-untyped-call]
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(done.set)

        # Not the loop's executor, whose threads are waited for at exit.
        threading.Thread(target=shut_down, daemon=True).start()
        with suppress(TimeoutError):
            await asyncio.wait_for(done.wait(), seconds)
        pending = self._counts.pending
        if pending:
            self._counts.record_export(
                pending, self._counts.logged_error or f"no answer within {seconds:g} s of the stop"
            )


class _SpanCounts:
    """Thread-safe counts of the spans that are pending and lost."""

    def __init__(self) -> None:
        self.pending = 0
        self.logged_error: str | None = None
        """The first thing that the exporter logged about the batch that it is sending."""
        self._lost = 0
        self._cause = ""
        self._lock = threading.Lock()

    def add(self) -> None:
        with self._lock:
            self.pending += 1

    def record_export(self, count: int, failure: str | None) -> None:
        with self._lock:
            self.pending -= count
            if failure:
                self._lost = self._lost + count
                self._cause = failure

    def take_losses(self) -> tuple[int, str]:
        with self._lock:
            lost = self._lost
            self._lost = 0
            return lost, self._cause


class _CountingExporter(SpanExporter):
    """Wraps an exporter, to count the outcome of each export."""

    def __init__(self, exporter: SpanExporter, counts: _SpanCounts) -> None:
        self._exporter = exporter
        self._counts = counts
        self._log_handler = _ExportLogHandler(counts)
        logging.getLogger("opentelemetry.exporter").addHandler(self._log_handler)

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        self._log_handler.thread = threading.get_ident()
        result = SpanExportResult.FAILURE
        try:
            result = self._exporter.export(spans)
        finally:
            logged_error = self._counts.logged_error
            self._counts.logged_error = None
            failed = result is SpanExportResult.FAILURE
            self._counts.record_export(len(spans), (logged_error or "the export failed") if failed else None)
        return result

    def shutdown(self) -> None:
        self._exporter.shutdown()
        logging.getLogger("opentelemetry.exporter").removeHandler(self._log_handler)


class _ExportLogHandler(logging.Handler):
    """Captures why an export failed, which the exporter only logs."""

    def __init__(self, counts: _SpanCounts) -> None:
        super().__init__(logging.WARNING)
        self.thread: int | None = None
        self._counts = counts

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self.thread and not self._counts.logged_error:
            self._counts.logged_error = record.getMessage()
