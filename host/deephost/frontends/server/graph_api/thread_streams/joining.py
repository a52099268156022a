"""The route that streams all of a thread's runs, in the modes that each was started with."""

from collections.abc import AsyncGenerator, Collection
from typing import Annotated, Literal
from uuid import UUID

from fastapi import APIRouter, Header, Query, Response

from deephost.frontends.server.errors import encode
from deephost.frontends.server.graph_api.states import States
from deephost.frontends.server.graph_api.streams import format_event
from deephost.frontends.server.graph_api.thread_streams.following import (
    Batch,
    current_run,
    follow_new_thread,
    follow_thread,
    position_of,
)
from deephost.frontends.server.service import HEARTBEAT, ApiRequest, StreamResponse, StrictRoute
from deephost.frontends.server.state.records import RESULT, Checkpoint, Frame

router = APIRouter(route_class=StrictRoute, tags=["Threads"])

Modes = Annotated[list[Literal["run_modes", "lifecycle", "state_update"]] | None, Query()]


async def _frames(request: ApiRequest, batch: Batch, modes: Collection[str]) -> list[tuple[int, Frame]]:
    """Choose from a batch what these modes show, and add what they say of a run's end."""
    run = batch.run
    has_lifecycle = "run_modes" in modes or "lifecycle" in modes
    frames = [
        (seq, frame)
        for seq, frame in batch.frames
        if frame.event not in (RESULT, "end")
        and (has_lifecycle if frame.event in ("metadata", "error") else "run_modes" in modes)
    ]
    last_seq = batch.frames[-1][0]
    if batch.ended and "state_update" in modes:
        states = await States.read(request.service, await request.thread(run.thread_id), branches=True)
        await states.load_files(request.service, request.caller)
        index = states.index_of(Checkpoint(run.turn).id if run.turn else None)
        frames.append((last_seq + 1, Frame("state_update", encode(states.serialize(index)))))
    if batch.ended and has_lifecycle:
        frames.append((last_seq + 2, Frame("metadata", encode({"status": "run_done", "run_id": run.run_id}))))
    return frames


@router.get("/threads/{thread_id}/stream")
async def join_thread(
    request: ApiRequest,
    thread_id: UUID,
    stream_mode: Modes = None,
    stream_modes: Modes = None,
    last_event_id: Annotated[str | None, Header(pattern=r"^(-1?|[0-9]{1,16})$")] = None,
) -> Response:
    """Stream the run that is going on and all later ones, or what follows `Last-Event-ID`. With `-`, all."""
    service = request.service
    modes = stream_mode or stream_modes or ["run_modes"]
    since = int(last_event_id) if last_event_id and last_event_id.isdigit() else 0
    if not (since or await service.state.thread(str(thread_id))):
        batches = follow_new_thread(service, request.caller, str(thread_id))
    elif last_event_id:
        batches = follow_thread(service, await request.thread(thread_id), position_of(since))
    else:
        thread = await request.thread(thread_id)
        current = await current_run(service, thread)
        position = current.position if current and current.is_active else thread.run_count + 1
        batches = follow_thread(service, thread, position)

    async def send() -> AsyncGenerator[bytes, None]:
        async for batch in batches:
            frames = await _frames(request, batch, modes) if batch else []
            text = b"".join(format_event(*frame, seq) for seq, frame in frames if seq > since)
            if text or batch is None:
                yield text or HEARTBEAT

    return StreamResponse(send(), "text/event-stream", {})
