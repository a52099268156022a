"""The routes of the thread protocol, which `@langchain/react` and the SDKs' `threads.stream` speak."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Annotated, Any, ClassVar
from uuid import UUID

from fastapi import APIRouter, Response
from pydantic import Field, ValidationError

from deephost.frontends.server.bodies import Body
from deephost.frontends.server.errors import ApiError, conflict, encode, json_response
from deephost.frontends.server.graph_api.run_bodies import NewRun
from deephost.frontends.server.graph_api.streams import format_event
from deephost.frontends.server.graph_api.submission import prepare_run
from deephost.frontends.server.graph_api.thread_streams.events import Event, Translator
from deephost.frontends.server.graph_api.thread_streams.following import (
    FRAME_SPAN,
    current_run,
    follow_new_thread,
    follow_thread,
    position_of,
    seq_before,
)
from deephost.frontends.server.service import HEARTBEAT, ApiRequest, StreamResponse, StrictRoute
from deephost.frontends.server.state.records import Run, Strategy
from deephost.frontends.server.views import Json
from deephost.frontends.server.workers.graph_encoder import BRIEF

router = APIRouter(route_class=StrictRoute, tags=["Threads"])

# Clients choose their channels after a run has started, so it records what any of them needs.
_MODES = ["values", "updates", "messages-tuple", "tools", "custom", "tasks", "checkpoints"]
_CHANNEL = r"^(values|updates|messages|tools|lifecycle|input|checkpoints|tasks|custom(:.+)?)$"
_START_SECONDS = 1
_JUST_ENDED_SECONDS = 10


class Command(Body):
    id: Annotated[int, Field(ge=0)]
    method: str = Field(examples=["run.start"])
    params: Json = Field(default_factory=dict)


class _RunParams(Body):
    where: ClassVar[str] = "params."

    config: Json | None = None
    context: Json | None = None
    metadata: Json | None = None


class _Start(_RunParams):
    assistant_id: str
    input: Any = None
    multitask_strategy: Strategy = "enqueue"
    multitaskStrategy: Strategy | None = None
    """The JavaScript SDK's spelling."""


class _Response(Body):
    where: ClassVar[str] = "params."

    interrupt_id: str = ""
    response: Any = None
    namespace: list[str] = Field(default_factory=list)
    """An interrupt's id is enough to find it."""


class _Respond(_RunParams, _Response):
    responses: list[_Response] = Field(default_factory=list)
    update: Json | None = None
    goto: Any = None


class Subscription(Body):
    channels: list[Annotated[str, Field(pattern=_CHANNEL)]] = Field(min_length=1, max_length=100)
    namespaces: list[list[str]] = Field(default_factory=list, max_length=1000)
    depth: Annotated[int, Field(ge=0)] | None = None
    since: Annotated[int, Field(ge=0)] | None = None

    def covers(self, event: Event) -> bool:
        if event.channel not in self.channels and event.channel.partition(":")[0] not in self.channels:
            return False
        return any(self._is_within(event, prefix) for prefix in self.namespaces or [[]])

    def _is_within(self, event: Event, prefix: list[str]) -> bool:
        below = len(event.namespace) - len(prefix)
        if below < 0 or (self.depth is not None and below > self.depth):
            return False
        pairs = zip(prefix, event.namespace, strict=False)
        return all(wanted in (name, name.partition(":")[0]) for wanted, name in pairs)


async def _resume_fields(request: ApiRequest, thread_id: UUID, params: _Respond) -> Json:
    """Describe the run that answers interrupts, for the assistant that asked."""
    thread = await request.thread(thread_id)
    if thread.interrupt_id is None:
        raise conflict("The thread has no interrupt to resume.")
    answers = {each.interrupt_id: each.response for each in params.responses or [params]}
    return {
        **params.model_dump(include={"config", "context", "metadata"}, exclude_none=True),
        "assistant_id": thread.metadata.get("assistant_id", thread.agent),
        "command": {"resume": answers, **params.model_dump(include={"update", "goto"}, exclude_none=True)},
    }


async def _start(request: ApiRequest, thread_id: UUID, command: Command) -> Run:
    if command.method == "run.start":
        start = _Start.model_validate(command.params)
        fields = start.model_dump(exclude={"multitaskStrategy"})
        fields["multitask_strategy"] = start.multitaskStrategy or start.multitask_strategy
        fields["if_not_exists"] = "create"
    else:
        fields = await _resume_fields(request, thread_id, _Respond.model_validate(command.params))
    body = NewRun.model_validate({**fields, "stream_mode": _MODES, "stream_subgraphs": True})
    _, run, run_input = await prepare_run(request.service, request.caller, thread_id, body)
    run_input.stream_modes.append(BRIEF)
    await request.submit(run, run_input)
    return run


@router.post("/threads/{thread_id}/commands")
async def send_command(request: ApiRequest, thread_id: UUID, command: Command) -> Response:
    """Start a run with `run.start`, which makes the thread if need be, or answer with `input.respond`."""

    def refuse(code: str, message: str) -> Response:
        return json_response({"type": "error", "id": command.id, "error": code, "message": message})

    if command.method not in ("run.start", "input.respond"):
        return refuse(
            "unknown_command", f"deephost has run.start and input.respond, not {command.method!r:.40}."
        )
    try:
        run = await _start(request, thread_id, command)
    except ValidationError as error:
        fault = error.errors()[0]
        return refuse("invalid_argument", f"params.{'.'.join(map(str, fault['loc']))}: {fault['msg']}")
    except ApiError as error:
        if error.code == "conflict":
            is_answer = command.method == "input.respond"
            return refuse("no_such_interrupt" if is_answer else "invalid_argument", error.detail)
        if error.status_code != 422:  # Clients act on the status of these, or retry them.
            raise
        return refuse("not_supported" if error.code == "not_supported" else "invalid_argument", error.detail)
    meta = {"applied_through_seq": seq_before(run)}
    return json_response(
        {"type": "success", "id": command.id, "result": {"run_id": run.run_id}, "meta": meta}
    )


async def _first_position(request: ApiRequest, thread_id: UUID, wanted: Subscription) -> int:
    """Choose the run to begin with. Clients subscribe after they start one, so it is replayed whole."""
    watch = request.service.state.new_runs.watch(str(thread_id))
    started = watch.next
    thread = await request.thread(thread_id)
    run = await current_run(request.service, thread)
    if run is None:
        return thread.run_count + 1
    if run.is_active or thread.interrupt_id or not {"lifecycle", "input"}.issuperset(wanted.channels):
        return run.position
    # The Python SDK watches these two from before it starts a run, and takes the first end for that run's.
    if time.time() < run.updated_at + _JUST_ENDED_SECONDS:
        with suppress(TimeoutError):
            await asyncio.wait_for(started.wait(), _START_SECONDS)
        if not started.is_set():
            return run.position
    return run.position + 1


def _format(run: Run, seq: int, index: int, event: Event) -> bytes:
    """Format the event at `index` among those of a frame."""
    event_id = f"{run.run_id}:{seq}:{index}"
    seq += min(index, FRAME_SPAN - 1)
    params = {"namespace": event.namespace, "timestamp": int(time.time() * 1000)}
    if event.node:
        params["node"] = event.node
    head = encode(
        {"type": "event", "event_id": event_id, "seq": seq, "method": event.method, "params": params}
    )
    data = event.data if isinstance(event.data, bytes) else encode(event.data)
    # Values may be large, so they go in as they were encoded.
    return format_event(event.method, b'%b,"data":%b}}' % (head.removesuffix(b"}}"), data), seq)


@router.post("/threads/{thread_id}/stream/events")
async def stream_events(request: ApiRequest, thread_id: UUID, wanted: Subscription) -> Response:
    """Stream the events of the thread's current run and of all later ones, or those after `since`."""
    service = request.service
    since = wanted.since or 0
    if since or await service.state.thread(str(thread_id)):
        thread = await request.thread(thread_id)
        position = (
            await _first_position(request, thread_id, wanted) if wanted.since is None else position_of(since)
        )
        batches = follow_thread(service, thread, position)
    else:  # Clients choose the id, and may subscribe before `run.start` makes the thread.
        batches = follow_new_thread(service, request.caller, str(thread_id))

    async def send() -> AsyncGenerator[bytes, None]:
        translator = None
        async for batch in batches:
            if batch is None:
                yield HEARTBEAT
                continue
            translator = translator or Translator(batch.run.graph_id)
            text = b"".join(
                _format(batch.run, seq, index, event)
                for seq, frame in batch.frames
                for index, event in enumerate(translator.translate(frame, batch.run))
                if seq + index > since and wanted.covers(event)
            )
            if batch.ended:
                translator = None
            if text:
                yield text

    return StreamResponse(send(), "text/event-stream", {})
