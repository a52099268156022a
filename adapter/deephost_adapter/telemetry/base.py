"""The interface that a telemetry provider implements. It imports no tracing library."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractAsyncContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from langchain_core.callbacks import BaseCallbackHandler

from deephost.resolve.redaction.redactor import Redactor
from deephost.types.errors import root_cause
from deephost.types.results import ArtifactRef, ErrorInfo, Status, TelemetryRef


@dataclass
class ObservedTurn:
    """One turn, shared by the adapter and every observer."""

    runtime_id: str
    thread_id: str
    invocation_id: str
    request_id: str
    number: int
    input: str
    folder: Path
    """For this turn's files. It does not exist until needed."""
    trace_context: Mapping[str, str]
    """The caller's current span, as W3C `traceparent` and `tracestate`."""
    relay_session_root: str | None

    # The adapter sets these before an observer's `turn` block ends.
    status: Status = "failed"
    response: str = ""
    error: ErrorInfo | None = None

    # Observers add to these: callbacks on entering, the rest by the time they leave.
    callbacks: list[BaseCallbackHandler] = field(default_factory=list)
    telemetry: list[TelemetryRef] = field(default_factory=list)
    artifacts: list[ArtifactRef] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    output: dict[str, Any] = field(default_factory=dict)
    """Further keys for `result.output`."""


class Observer(Protocol):
    """A telemetry provider, open for the life of one runtime."""

    late_warnings: list[str]
    """Warnings that no turn's result has reported. Complete once the observer is closed."""

    def instrument(self, agent_arguments: dict[str, Any]) -> dict[str, Any]:
        """Amend the keyword arguments of `create_deep_agent`."""

    def turn(self, turn: ObservedTurn) -> AbstractAsyncContextManager[None]:
        """Observe one turn. The graph runs in a task that starts inside the block. Never raises."""

    async def close(self, seconds: float) -> None:
        """Flush what is left, for `seconds` at most. `open_observers` calls it. Never raises."""


@contextmanager
def as_warning(warnings: list[str], effect: str, redactor: Redactor) -> Iterator[None]:
    """Turn an exception in the block into a warning, as telemetry never fails a turn."""
    try:
        yield
    except Exception as error:
        warnings.append(redactor.text(f"Telemetry: {effect}: {root_cause(error)}"))
