"""The routes for threads and their states."""

from typing import Annotated, Literal
from uuid import UUID

from fastapi import APIRouter, Query, Response

from deephost import FabricError
from deephost.frontends.server.branches import turns_of
from deephost.frontends.server.errors import conflict, invalid, json_response
from deephost.frontends.server.graph_api.bodies import MAX_PAGE, selected
from deephost.frontends.server.graph_api.states import States, timestamp
from deephost.frontends.server.graph_api.thread_bodies import (
    ConfigurableCheckpoint,
    HistoryRequest,
    NewThread,
    Pruning,
    StateChange,
    StateRequest,
    ThreadChange,
    ThreadFilter,
    ThreadSearch,
)
from deephost.frontends.server.graph_api.thread_search import check_paths, extract, threads_with_values
from deephost.frontends.server.graph_api.updates import apply_update, prepare_update
from deephost.frontends.server.json_lists import json_list, json_object
from deephost.frontends.server.service import ApiRequest, Service, StrictRoute, owned
from deephost.frontends.server.state.records import Run, RunInput, Thread, ThreadQuery, contains
from deephost.frontends.server.views import Json

router = APIRouter(route_class=StrictRoute, tags=["Threads"])

Select = Annotated[list[str] | None, Query()]


def _summary(thread: Thread) -> Json:
    """Serialize a thread without reading its conversation."""
    return {
        "thread_id": thread.thread_id,
        "created_at": timestamp(thread.created_at),
        **dict.fromkeys(("updated_at", "state_updated_at"), timestamp(thread.updated_at)),
        "metadata": thread.metadata,
        "status": thread.status,
        "error": thread.error,
        "config": {},
        "values": None,
        "interrupts": {},
    }


async def _serialize(request: ApiRequest, thread: Thread, *, attachments: bool = True) -> Json:
    if thread.agent is None:
        return _summary(thread)
    states = await States.read(request.service, thread, attachments=attachments)
    if attachments:
        await states.load_files(request.service, request.caller)
    state = states.serialize(states.last)
    interrupts = {task["id"]: task["interrupts"] for task in state["tasks"] if task["interrupts"]}
    return {**_summary(thread), "values": state["values"], "interrupts": interrupts}


def _query(request: ApiRequest, wanted: ThreadFilter) -> ThreadQuery:
    ids = None if wanted.ids is None else list(map(str, wanted.ids))
    return ThreadQuery(request.caller.id, wanted.metadata, wanted.status, ids)


@router.post("/threads")
async def create_thread(request: ApiRequest, body: NewThread) -> Response:
    metadata = request.service.hide_secrets(request.caller, body.metadata)
    new = Thread(owner=request.caller.id, metadata=metadata, ttl_minutes=body.ttl.ttl)
    new.thread_id = str(body.thread_id or new.thread_id)
    steps = _prepare_steps(request, new, body)
    thread = owned(await request.service.state.add_thread(new), new.thread_id, request.caller)
    if thread.nonce != new.nonce and body.if_exists == "raise":
        raise conflict(f"The thread {thread.thread_id} exists already.")
    if steps and thread.nonce == new.nonce:
        try:
            for run, run_input in steps:
                await apply_update(request, run, run_input)
        except Exception:
            await request.service.scheduler.delete(await request.thread(thread.thread_id))
            raise
        thread = await request.thread(thread.thread_id)
    return await json_object(await _serialize(request, thread))


def _prepare_steps(request: ApiRequest, thread: Thread, body: NewThread) -> list[tuple[Run, RunInput]]:
    updates = [update for step in body.supersteps for update in step.updates]
    if any(update.command.resume is not None for update in updates):
        raise invalid("A new thread has no interrupt to resume.")
    return [
        prepare_update(request, thread, update.values or dict(update.command.update or {}), update.as_node)
        for update in updates
    ]


@router.post("/threads/{thread_id}/copy")
async def copy_thread(request: ApiRequest, thread_id: UUID) -> Response:
    """Make a thread with this one's metadata, its current branch and its files. No run may be under way."""
    copy = await request.service.copy_thread(request.caller, await request.thread(thread_id))
    return await json_object(await _serialize(request, copy))


@router.post("/threads/prune")
async def prune_threads(request: ApiRequest, body: Pruning) -> Response:
    """Delete threads, or drop all but the present state from their histories. Unknown ids are skipped."""
    service = request.service
    query = ThreadQuery(request.caller.id, {}, None, list(map(str, body.thread_ids)))
    threads = await service.state.search_threads(query, "created_at", False, MAX_PAGE, 0)
    for thread in threads:
        if body.strategy == "delete":
            await service.scheduler.delete(thread)
        else:
            await _prune_history(service, thread)
    return json_response({"pruned_count": len(threads)})


async def _prune_history(service: Service, thread: Thread) -> None:
    agent = service.agents.get(thread.agent or "")
    turns = turns_of(await agent.read(thread) if agent else None, thread)
    newest = max((number for number, turn in turns.items() if turn.status != "running"), default=0)
    await service.state.write(lambda tables: tables.prune_history(thread.thread_id, newest))


@router.post("/threads/search")
async def search_threads(request: ApiRequest, search: ThreadSearch) -> Response:
    """Search the caller's threads. Attachments are named, without their bytes.

    A `select` without values or interrupts reads no conversation.
    """
    check_paths(search.extract)
    needs_state = not search.select or search.extract or {"values", "interrupts"}.intersection(search.select)

    async def show(thread: Thread) -> Json:
        try:
            shown = await _serialize(request, thread, attachments=False) if needs_state else _summary(thread)
        except FabricError:  # One that cannot be read must not hide the others.
            shown = _summary(thread)
        extracted = {name: extract(shown, path) for name, path in search.extract.items()}
        return {**selected(shown, search.select), **({"extracted": extracted} if extracted else {})}

    return await json_list(await show(thread) for thread in await _find(request, search))


async def _find(request: ApiRequest, search: ThreadSearch) -> list[Thread]:
    service = request.service
    query = _query(request, search)
    sort_by, descending = search.order
    if not search.values:
        return await service.state.search_threads(query, sort_by, descending, search.limit, search.offset)
    found = []
    async for thread in threads_with_values(service, query, search.values, sort_by, descending):
        found.append(thread)
        if len(found) == search.offset + search.limit:
            break
    return found[search.offset :]


@router.post("/threads/count")
async def count_threads(request: ApiRequest, wanted: ThreadFilter) -> Response:
    query = _query(request, wanted)
    if wanted.values:
        return json_response(
            sum([1 async for _ in threads_with_values(request.service, query, wanted.values)])
        )
    return json_response(await request.service.state.count_threads(query))


@router.get("/threads/{thread_id}")
async def get_thread(request: ApiRequest, thread_id: UUID, include: Literal["ttl", ""] = "") -> Response:
    thread = await request.thread(thread_id)
    shown = await _serialize(request, thread)
    seconds = thread.ttl_minutes * 60 if thread.ttl_minutes else request.service.limits.thread_seconds
    if include and seconds:
        expires_at = timestamp(thread.updated_at + seconds)
        shown["ttl"] = {"strategy": "delete", "ttl_minutes": seconds / 60, "expires_at": expires_at}
    return await json_object(shown)


@router.patch("/threads/{thread_id}")
async def update_thread(request: ApiRequest, thread_id: UUID, change: ThreadChange) -> Response:
    await request.thread(thread_id)
    metadata = request.service.hide_secrets(request.caller, change.metadata)
    thread = await request.service.state.write(
        lambda tables: tables.update_thread(str(thread_id), metadata, change.ttl.ttl)
    )
    if request.headers.get("prefer") == "return=minimal":
        return Response(status_code=204)
    return await json_object(await _serialize(request, thread))


@router.delete("/threads/{thread_id}", status_code=204)
async def delete_thread(request: ApiRequest, thread_id: UUID) -> Response:
    """Ends its runs, and deletes its conversation and its own workspace."""
    await request.service.scheduler.delete(await request.thread(thread_id))
    return Response(status_code=204)


async def _state(
    request: ApiRequest, thread_id: UUID, checkpoint_id: str | None, select: list[str] | None
) -> Response:
    states = await States.read(request.service, await request.thread(thread_id), branches=bool(checkpoint_id))
    await states.load_files(request.service, request.caller)
    return await json_object(selected(states.serialize(states.index_of(checkpoint_id)), select))


@router.get("/threads/{thread_id}/state")
async def get_state(
    request: ApiRequest, thread_id: UUID, subgraphs: bool = False, select: Select = None
) -> Response:
    return await _state(request, thread_id, None, select)


@router.get("/threads/{thread_id}/state/{checkpoint_id}")
async def get_state_at(
    request: ApiRequest, thread_id: UUID, checkpoint_id: str, subgraphs: bool = False, select: Select = None
) -> Response:
    return await _state(request, thread_id, checkpoint_id, select)


@router.post("/threads/{thread_id}/state/checkpoint")
async def find_state(request: ApiRequest, thread_id: UUID, body: StateRequest) -> Response:
    return await _state(request, thread_id, body.checkpoint.checkpoint_id, body.select)


@router.post("/threads/{thread_id}/state")
async def update_state(request: ApiRequest, thread_id: UUID, body: StateChange) -> Response:
    """Change the state, after the runs that are queued. Messages are added, replaced and removed by id."""
    thread = await request.thread(thread_id)
    checkpoint_id = body.checkpoint.checkpoint_id or body.checkpoint_id
    run, run_input = prepare_update(request, thread, body.values, body.as_node, checkpoint_id)
    reached = await apply_update(request, run, run_input)
    checkpoint = {"thread_id": thread.thread_id, "checkpoint_ns": "", "checkpoint_id": reached.id}
    return json_response({"checkpoint": checkpoint, "configurable": checkpoint, "checkpoint_id": reached.id})


@router.post("/threads/{thread_id}/history")
async def search_history(request: ApiRequest, thread_id: UUID, body: HistoryRequest) -> Response:
    """List the states of all branches, the newest first. With a `checkpoint`, only those that led to it."""
    states = await States.read(request.service, await request.thread(thread_id), branches=True)
    await states.load_files(request.service, request.caller)
    if body.checkpoint.checkpoint_id:
        indexes = states.lineage(states.index_of(body.checkpoint.checkpoint_id))
    else:
        indexes = list(range(states.last, -1, -1)) if states.last else []
    before = body.before
    if isinstance(before, ConfigurableCheckpoint):
        before = (before.configurable or before).checkpoint_id
    if before:
        end = states.index_of(before)
        indexes = [index for index in indexes if index < end]
    indexes = [index for index in indexes if not states.is_pruned(index)]
    wanted = [index for index in indexes if contains(states.metadata(index), body.metadata)]
    return await json_list(selected(states.serialize(index), body.select) for index in wanted[: body.limit])


@router.get("/threads/{thread_id}/history")
async def get_history(
    request: ApiRequest,
    thread_id: UUID,
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = 10,
    before: str | None = None,
) -> Response:
    return await search_history(request, thread_id, HistoryRequest(limit=limit, before=before, metadata={}))
