"""The routes for threads and their states."""

from typing import Annotated, Literal
from uuid import UUID

from fastapi import APIRouter, Query, Response

from deephost import FabricError
from deephost.frontends.server.errors import conflict, json_response, unsupported
from deephost.frontends.server.graph_api.bodies import MAX_PAGE, selected
from deephost.frontends.server.graph_api.states import States, timestamp
from deephost.frontends.server.graph_api.thread_bodies import (
    ConfigurableCheckpoint,
    HistoryRequest,
    NewThread,
    StateRequest,
    ThreadChange,
    ThreadFilter,
    ThreadSearch,
)
from deephost.frontends.server.service import ApiRequest, StrictRoute, owned
from deephost.frontends.server.state.records import Thread, ThreadQuery, contains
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
        "config": {},
        "values": None,
        "interrupts": {},
    }


async def _serialize(request: ApiRequest, thread: Thread, *, attachments: bool = True) -> Json:
    if thread.agent is None:
        return _summary(thread)
    states = await States.read(request.service, thread, attachments=attachments)
    state = states.serialize(states.last)
    interrupts = {task["id"]: task["interrupts"] for task in state["tasks"] if task["interrupts"]}
    return {**_summary(thread), "values": state["values"], "interrupts": interrupts}


def _query(request: ApiRequest, wanted: ThreadFilter) -> ThreadQuery:
    ids = None if wanted.ids is None else list(map(str, wanted.ids))
    return ThreadQuery(request.caller.id, wanted.metadata, wanted.status, ids)


@router.post("/threads")
async def create_thread(request: ApiRequest, body: NewThread) -> Response:
    new = Thread(owner=request.caller.id, metadata=body.metadata, ttl_minutes=body.ttl.ttl)
    new.thread_id = str(body.thread_id or new.thread_id)
    thread = owned(await request.service.state.add_thread(new), new.thread_id, request.caller)
    if thread.nonce != new.nonce and body.if_exists == "raise":
        raise conflict(f"The thread {thread.thread_id} exists already.")
    return json_response(await _serialize(request, thread))


@router.post("/threads/search")
async def search_threads(request: ApiRequest, search: ThreadSearch) -> Response:
    """Search the caller's threads. Attachments are named, without their bytes.

    A `select` without values or interrupts reads no conversation.
    """
    threads = await request.service.state.search_threads(
        _query(request, search), search.sort_by, search.sort_order == "desc", search.limit, search.offset
    )
    needs_state = not search.select or {"values", "interrupts"}.intersection(search.select)
    found = []
    for thread in threads:
        try:
            shown = await _serialize(request, thread, attachments=False) if needs_state else _summary(thread)
        except FabricError:  # One that cannot be read must not hide the others.
            shown = _summary(thread)
        found.append(selected(shown, search.select))
    return json_response(found)


@router.post("/threads/count")
async def count_threads(request: ApiRequest, wanted: ThreadFilter) -> Response:
    return json_response(await request.service.state.count_threads(_query(request, wanted)))


@router.get("/threads/{thread_id}")
async def get_thread(request: ApiRequest, thread_id: UUID, include: Literal["ttl", ""] = "") -> Response:
    thread = await request.thread(thread_id)
    shown = await _serialize(request, thread)
    seconds = thread.ttl_minutes * 60 if thread.ttl_minutes else request.service.limits.thread_seconds
    if include and seconds:
        expires_at = timestamp(thread.updated_at + seconds)
        shown["ttl"] = {"strategy": "delete", "ttl_minutes": seconds / 60, "expires_at": expires_at}
    return json_response(shown)


@router.patch("/threads/{thread_id}")
async def update_thread(request: ApiRequest, thread_id: UUID, change: ThreadChange) -> Response:
    await request.thread(thread_id)
    thread = await request.service.state.write(
        lambda tables: tables.update_thread(str(thread_id), change.metadata, change.ttl.ttl)
    )
    if request.headers.get("prefer") == "return=minimal":
        return Response(status_code=204)
    return json_response(await _serialize(request, thread))


@router.delete("/threads/{thread_id}", status_code=204)
async def delete_thread(request: ApiRequest, thread_id: UUID) -> Response:
    """Ends its runs, and deletes its conversation and its own workspace."""
    await request.service.scheduler.delete(await request.thread(thread_id))
    return Response(status_code=204)


async def _state(
    request: ApiRequest, thread_id: UUID, checkpoint_id: str | None, select: list[str] | None
) -> Response:
    states = await States.read(request.service, await request.thread(thread_id), branches=bool(checkpoint_id))
    return json_response(selected(states.serialize(states.index_of(checkpoint_id)), select))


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


@router.post("/threads/{thread_id}/state", include_in_schema=False)
async def update_state(request: ApiRequest, thread_id: UUID) -> Response:
    await request.thread(thread_id)
    raise unsupported("updating a thread's state", "To edit a message, run from the checkpoint before it.")


@router.post("/threads/{thread_id}/history")
async def search_history(request: ApiRequest, thread_id: UUID, body: HistoryRequest) -> Response:
    """List the states of all branches, the newest first. With a `checkpoint`, only those that led to it."""
    states = await States.read(request.service, await request.thread(thread_id), branches=True)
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
    wanted = [index for index in indexes if contains(states.metadata(index), body.metadata)]
    return json_response([selected(states.serialize(index), body.select) for index in wanted[: body.limit]])


@router.get("/threads/{thread_id}/history")
async def get_history(
    request: ApiRequest,
    thread_id: UUID,
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = 10,
    before: str | None = None,
) -> Response:
    return await search_history(request, thread_id, HistoryRequest(limit=limit, before=before, metadata={}))
