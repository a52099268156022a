"""The routes for runs: create, wait for, stream, join, list, cancel and delete."""

import re
from typing import Annotated
from uuid import UUID

from fastapi import APIRouter, Header, Query, Response

from deephost.frontends.server.errors import conflict, invalid, json_response, not_found
from deephost.frontends.server.graph_api.bodies import MAX_OFFSET, MAX_PAGE, events_of, selected
from deephost.frontends.server.graph_api.run_bodies import NewRun
from deephost.frontends.server.graph_api.states import timestamp
from deephost.frontends.server.graph_api.streams import answer, events
from deephost.frontends.server.graph_api.submission import prepare_run
from deephost.frontends.server.idempotency import already_run, has_idempotency_key, submit_once
from deephost.frontends.server.json_lists import json_list
from deephost.frontends.server.service import ApiRequest, StreamResponse, StrictRoute, owned
from deephost.frontends.server.state.records import CancelAction, Run, RunStatus, Thread
from deephost.frontends.server.views import Json

router = APIRouter(route_class=StrictRoute, tags=["Runs"])

_RUN = "/threads/{thread_id}/runs/{run_id}"


def serialize_run(run: Run) -> Json:
    times = {"created_at": timestamp(run.created_at), "updated_at": timestamp(run.updated_at)}
    return {**run.shown(), "rewind": run.rewind, **times}


def _headers(run: Run, rejoin: str | None = None) -> dict[str, str]:
    path = _RUN.format(thread_id=run.thread_id, run_id=run.run_id)
    return {"Content-Location": path, **({"Location": f"{path}/{rejoin}"} if rejoin else {})}


async def _start(request: ApiRequest, thread_id: UUID | None, body: NewRun) -> tuple[Thread, Run]:
    """Queue a run, on a new thread if `thread_id` is None. A retry with a key gets the first try's run."""
    thread, run, run_input = await prepare_run(request.service, request.caller, thread_id, body)
    new_thread = None if thread_id else thread
    if not has_idempotency_key(request):
        await request.submit(run, run_input, new_thread)
        return thread, run
    first = await submit_once(request, body, run, run_input, new_thread)
    return (thread, run) if first is run else await _find_first_try(request, first)


async def _find_first_try(request: ApiRequest, run: Run) -> tuple[Thread, Run]:
    thread = await request.service.state.thread(run.thread_id)
    stored = await request.service.state.run(run.thread_id, run.run_id)
    if thread is None or stored is None:
        raise already_run("That run is no longer kept. To run it again, use a new key.")
    return owned(thread, run.thread_id, request.caller), stored


async def _find(request: ApiRequest, thread_id: UUID, run_id: UUID) -> tuple[Thread, Run]:
    thread = await request.thread(thread_id)
    run = await request.service.state.run(thread.thread_id, str(run_id))
    if run is None:
        raise not_found("run", run_id)
    return thread, run


def _wait_response(request: ApiRequest, thread: Thread, run: Run, cancel_on_disconnect: bool) -> Response:
    on_disconnect = request.canceller(run) if cancel_on_disconnect else None
    return StreamResponse(
        answer(request.service, thread, run), "application/json", _headers(run, "join"), on_disconnect
    )


def _stream_response(
    request: ApiRequest,
    thread: Thread,
    run: Run,
    cancel_on_disconnect: bool,
    after: int | None,
    modes: list[str],
) -> Response:
    on_disconnect = request.canceller(run) if cancel_on_disconnect else None
    stream = events(request.service, thread, run, after, events_of(modes))
    return StreamResponse(stream, "text/event-stream", _headers(run, "stream"), on_disconnect)


@router.post("/threads/{thread_id}/runs")
async def create_run(request: ApiRequest, thread_id: UUID, body: NewRun) -> Response:
    _, run = await _start(request, thread_id, body)
    return json_response(serialize_run(run), headers=_headers(run))


@router.post("/threads/{thread_id}/runs/wait")
async def wait_for_run(request: ApiRequest, thread_id: UUID, body: NewRun) -> Response:
    thread, run = await _start(request, thread_id, body)
    return _wait_response(request, thread, run, body.on_disconnect == "cancel")


@router.post("/threads/{thread_id}/runs/stream")
async def stream_run(request: ApiRequest, thread_id: UUID, body: NewRun) -> Response:
    thread, run = await _start(request, thread_id, body)
    return _stream_response(request, thread, run, body.on_disconnect == "cancel", -1, body.stream_modes)


@router.post("/runs")
async def create_run_without_thread(request: ApiRequest, body: NewRun) -> Response:
    _, run = await _start(request, None, body)
    return json_response(serialize_run(run), headers=_headers(run))


@router.post("/runs/wait")
async def wait_for_run_without_thread(request: ApiRequest, body: NewRun) -> Response:
    thread, run = await _start(request, None, body)
    return _wait_response(request, thread, run, body.on_disconnect == "cancel")


@router.post("/runs/stream")
async def stream_run_without_thread(request: ApiRequest, body: NewRun) -> Response:
    thread, run = await _start(request, None, body)
    return _stream_response(request, thread, run, body.on_disconnect == "cancel", -1, body.stream_modes)


@router.get("/threads/{thread_id}/runs")
async def list_runs(
    request: ApiRequest,
    thread_id: UUID,
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = 10,
    offset: Annotated[int, Query(ge=0, le=MAX_OFFSET)] = 0,
    status: RunStatus | None = None,
    select: Annotated[list[str] | None, Query()] = None,
) -> Response:
    thread = await request.thread(thread_id)
    runs = await _newest_runs(request, thread, status, offset + limit)
    return await json_list(selected(serialize_run(run), _names(select)) for run in runs[offset:])


async def _newest_runs(
    request: ApiRequest, thread: Thread, status: RunStatus | None, count: int
) -> list[Run]:
    """Return up to `count` of a thread's runs, without its updates."""
    limit = count
    while True:
        stored = await request.service.state.runs(thread.thread_id, status, limit, 0)
        runs = [run for run in stored if not run.is_update]
        if len(runs) >= count or len(stored) < limit:
            return runs[:count]
        limit *= 2


def _names(values: list[str] | None) -> list[str]:
    """Parse a list in a query. One client repeats the parameter, and another writes it as JSON."""
    return [name for value in values or () for name in re.findall(r'[^][",\s]+', value)]


@router.get(_RUN)
async def get_run(request: ApiRequest, thread_id: UUID, run_id: UUID) -> Response:
    _, run = await _find(request, thread_id, run_id)
    return json_response(serialize_run(run))


@router.delete(_RUN, status_code=204)
async def delete_run(request: ApiRequest, thread_id: UUID, run_id: UUID) -> Response:
    """Delete a run's record. The conversation stays as it is."""
    _, run = await _find(request, thread_id, run_id)
    if run.is_active:
        raise conflict("The run has not ended. Cancel it first.")
    await request.service.state.delete_run(run.thread_id, run.run_id)
    return Response(status_code=204)


@router.get(f"{_RUN}/join")
async def join_run(
    request: ApiRequest, thread_id: UUID, run_id: UUID, cancel_on_disconnect: bool = False
) -> Response:
    thread, run = await _find(request, thread_id, run_id)
    return _wait_response(request, thread, run, cancel_on_disconnect)


@router.get(f"{_RUN}/stream")
async def join_stream(
    request: ApiRequest,
    thread_id: UUID,
    run_id: UUID,
    cancel_on_disconnect: bool = False,
    stream_mode: Annotated[list[str] | None, Query()] = None,
    last_event_id: Annotated[str, Header()] = "",
) -> Response:
    """Stream a run's events from now on, or those after `Last-Event-ID`. With -1 or an unknown id, all of them."""
    thread, run = await _find(request, thread_id, run_id)
    recorded = run.kwargs.get("stream_mode", [])
    modes = _names(stream_mode) or recorded
    if modes and set(modes).isdisjoint(recorded):
        raise invalid(f"The run was not started with the stream_mode {modes[0]!r:.40}.")
    after = None
    if last_event_id:
        after = int(last_event_id) if re.fullmatch("[0-9]{1,18}", last_event_id) else -1
    return _stream_response(request, thread, run, cancel_on_disconnect, after, modes)


@router.post(f"{_RUN}/cancel", status_code=202)
async def cancel_run(
    request: ApiRequest, thread_id: UUID, run_id: UUID, wait: bool = False, action: CancelAction = "interrupt"
) -> Response:
    _, run = await _find(request, thread_id, run_id)
    if action == "rollback" and not run.is_active:
        raise conflict("The run has ended. To undo it, run from an earlier checkpoint.")
    await request.service.state.cancel_run(run.thread_id, run.run_id, action)
    if wait:
        async for _batch in request.service.state.follow(run, None):
            pass
    return Response(status_code=204 if wait else 202)
