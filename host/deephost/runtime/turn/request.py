"""A turn as the caller holds it, from the call that asks for it to its result."""

import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from pydantic_core import to_json, to_jsonable_python

from deephost.process import wire
from deephost.resolve.redaction.redactor import Redactor
from deephost.resolve.redaction.sources import redactor_for
from deephost.runtime.host.functions import CallSite
from deephost.runtime.jobs import Job
from deephost.runtime.storage.uploads import Files, Uploads, check_files
from deephost.runtime.streams.events import TurnEvents
from deephost.runtime.turn.attachments import AttachmentSource, load_attachments
from deephost.runtime.turn.steering import Steering
from deephost.types.content import Attachment, UserMessage
from deephost.types.errors import FabricCapabilityError, error_for
from deephost.types.events import GraphMode, StreamEvent
from deephost.types.inputs import input_text, looks_like_content_blocks
from deephost.types.reports import RunPlan
from deephost.types.results import RunRequest, RunResult, new_id
from deephost.types.updates import Breakpoints, StateUpdate
from deephost_config.errors import FabricError

Decisions = Mapping[str, Mapping[str, Any]]

_BLOCKS_WARNING = (
    "The input looks like content blocks, and was sent as JSON text. Give images and files with "
    "attachments=, and earlier messages with history=."
)


def refuse_unsupported(**arguments: object) -> None:
    """Raise if any of these NeMo Fabric arguments, which deephost lacks, is set."""
    for name, value in arguments.items():
        if value:
            message = (
                f"{name}= is not supported by deephost. Leave it out, and put any setting in the config."
            )
            raise FabricCapabilityError(message, stage="config", code="config_invalid")


@dataclass(frozen=True)
class TurnRequest:
    """The validated arguments of one turn."""

    run_request: RunRequest
    """Its input is text."""
    decisions: Decisions | None = None
    idempotency_key: str | None = None
    attachments: Sequence[tuple[Attachment, bytes]] = ()
    files: Uploads = field(default_factory=dict)
    compact: bool = False
    update: StateUpdate | None = None
    breakpoints: Breakpoints | None = None
    reports_messages: bool = False
    graph_modes: Sequence[GraphMode] = ()
    drops_approvals: bool = False
    warnings: Sequence[str] = ()
    host_context: dict[str, Any] | None = None
    """The context as JSON, if the host has extensions to read it."""
    site: CallSite = field(default_factory=CallSite)

    @classmethod
    def of(
        cls,
        plan: RunPlan,
        input: Any = None,
        request: RunRequest | None = None,
        *,
        attachments: Sequence[AttachmentSource] | None = None,
        files: Files | None = None,
        context: Mapping[str, Any] | None = None,
        decisions: Decisions | None = None,
        idempotency_key: str | None = None,
    ) -> Self:
        """Validate the arguments of `invoke`, `decide` or `stream`."""
        if decisions is not None and (input is not None or attachments or (request and request.input)):
            raise _invalid("Give an input or decisions, not both.")
        if request is None:
            request = RunRequest()
        elif not isinstance(request, RunRequest) or input is not None:
            raise _invalid("Give either input= or request=RunRequest(...).")
        refuse_unsupported(overrides=request.overrides)
        if not isinstance(context, Mapping | None):
            raise _invalid("context= must be a mapping.")
        value = request.input if input is None else input
        texts = {
            "input": input_text(value),
            "request_id": request.request_id,
            "message_id": request.message_id,
            "instructions": input_text(request.instructions),
        }
        if request.instructions and plan.config.extensions.graph:
            raise _invalid("A graph builds its own prompt, so it takes no instructions=. Give it context=.")
        if "messages" in request.state:
            raise _invalid("state= cannot hold messages. Give the new message as the input.")
        if request.state and decisions is not None:
            raise _invalid("Give state or decisions, not both.")
        if request.state:
            input_text(_as_json(request.state, "state"))  # Checks its size.
        checked = request.model_copy(
            update={
                **Redactor()(texts),
                "context": {**request.context, **(context or {})},
                "state": _as_json(request.state, "state"),
                "configurable": _as_json(request.configurable, "configurable"),
            }
        )
        attached = load_attachments(attachments, redactor_for(plan).conversation) if attachments else ()
        warnings = [_BLOCKS_WARNING] if looks_like_content_blocks(value) else []
        shared = _as_json(checked.context) if plan.config.has_own_code else None
        return cls(
            checked,
            decisions,
            idempotency_key,
            attached,
            check_files(files),
            warnings=warnings,
            host_context=shared,
        )

    def to_wire(self, *, stream: bool) -> wire.Turn:
        request = self.run_request
        return wire.Turn(
            invocation_id=new_id("invocation"),
            request_id=request.request_id,
            message=UserMessage(
                id=request.message_id or new_id("message"),
                text=request.input,
                attachments=[file for file, _ in self.attachments],
            ),
            compact=self.compact,
            update=self.update,
            breakpoints=self.breakpoints,
            takes_steering=not self.compact and not (self.update and self.update.then == "stop"),
            stream=stream,
            max_cost_usd=request.max_cost_usd,
            graph_modes=list(self.graph_modes),
            context=self.host_context or None,
            state=request.state,
            instructions=request.instructions,
            configurable=request.configurable,
            trace_context=_current_span(),
            relay_session_root=request.relay_session_root,
        )


def _invalid(message: str) -> FabricError:
    return error_for("config_invalid", message, stage="invoke")


def _as_json(values: dict[str, Any], name: str = "context") -> dict[str, Any]:
    try:
        plain: dict[str, Any] = to_jsonable_python(values)
        to_json(plain)
    except ValueError as error:
        raise _invalid(f"{name}= must be JSON, as it goes to the extensions in the host: {error}") from None
    return plain


def _current_span() -> dict[str, str]:
    carrier: dict[str, str] = {}
    if "opentelemetry.trace" in sys.modules:  # A caller that has not imported it has no span.
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        TraceContextTextMapPropagator().inject(carrier)
    return carrier


class QueuedTurn(Job[RunResult]):
    """A turn as a job, with its message to the host, its events and its steering."""

    def __init__(
        self,
        request: TurnRequest,
        stream: bool,
        sequence: Iterator[int],
        work: Callable[["QueuedTurn"], Awaitable[RunResult]],
        on_withdrawn: Callable[["QueuedTurn"], RunResult],
    ) -> None:
        super().__init__(work, on_withdrawn)
        self.request = request
        self.wire = request.to_wire(stream=stream)
        self._sequence = sequence
        # The callbacks hold these two and not the turn, which avoids a reference cycle.
        events = TurnEvents()
        steering = Steering()
        self.events = events
        self.steering = steering
        self.result.add_done_callback(lambda _: events.end())
        self.result.add_done_callback(lambda _: steering.close())

    def publish(self, event: StreamEvent) -> None:
        ids = {"seq": next(self._sequence), "invocation_id": self.wire.invocation_id}
        self.events.publish(event.model_copy(update=ids))
