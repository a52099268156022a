"""The routes for assistants and their versions."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple, TypeVar

from fastapi import APIRouter, Response

from deephost.frontends.server.assistants import built_in_assistants, find_assistant, find_built_in
from deephost.frontends.server.errors import ApiError, conflict, invalid, json_response
from deephost.frontends.server.graph_api.assistant_bodies import (
    AssistantChange,
    AssistantFilter,
    AssistantSearch,
    NewAssistant,
    VersionChoice,
    VersionSearch,
)
from deephost.frontends.server.graph_api.bodies import check_size, selected
from deephost.frontends.server.graph_api.states import timestamp
from deephost.frontends.server.json_lists import json_list
from deephost.frontends.server.service import ApiRequest, StrictRoute
from deephost.frontends.server.state.assistants import Assistant, Assistants, AssistantVersion
from deephost.frontends.server.state.records import ThreadQuery, contains
from deephost.frontends.server.state.tables import Tables
from deephost.frontends.server.views import Json
from deephost.sdk import InputScreen

router = APIRouter(route_class=StrictRoute, tags=["Assistants"])

R = TypeVar("R", Assistant, AssistantVersion)

_ASSISTANT = "/assistants/{assistant_id}"
_BATCH = 50


class _Listed(NamedTuple):
    """The fields of an assistant by which a search sorts."""

    id: str
    graph_id: str
    name: str
    created_at: float
    updated_at: float


def _serialize(record: Assistant | AssistantVersion) -> Json:
    context = record.whole_context
    return {
        "assistant_id": record.assistant_id if isinstance(record, AssistantVersion) else record.id,
        **record.settings(),
        "config": {**record.config, "configurable": context} if context else record.config,
        "context": context,
        "created_at": timestamp(record.created_at),
        "updated_at": timestamp(record.updated_at),
    }


async def _changeable(request: ApiRequest, assistant_id: str) -> Assistant:
    if find_built_in(request.service, assistant_id):
        message = "A served agent's own assistant cannot be changed. Create another with its graph_id."
        raise ApiError(403, "forbidden", message)
    return await find_assistant(request.service, request.caller, assistant_id)


async def _check(request: ApiRequest, graph_id: str, change: AssistantChange) -> None:
    """Refuse an unknown graph, a secret, and a key to which `context` and `configurable` give two values."""
    configurable = change.config.get("configurable", {})
    for name, value in configurable.items():
        if change.context.get(name, value) != value:
            raise invalid(f"context and config.configurable differ in {name!r:.60}. Give only one of them.")
    screen = request.agent(graph_id, "graph").screen_for(request.caller)
    await refuse_secrets(screen, "assistant", change.model_dump(include=set(AssistantChange.model_fields)))


async def refuse_secrets(screen: InputScreen, kind: str, settings: Json) -> None:
    """Refuse a secret in settings that would be stored for good. Hiding it would break the runs that need it."""
    for field, value in settings.items():
        if await asyncio.to_thread(screen.holds_secret, value):
            raise invalid(
                f"The {kind}'s {field} holds what looks like a secret, so nothing was stored. "
                "Give that in each run's context, or from the server's --auth function."
            )


def _apply(assistant: Assistant, change: AssistantChange) -> Assistant:
    """Return the assistant with the fields that a request gives. Only `metadata` is merged."""
    given = change.model_dump(include=set(AssistantChange.model_fields), exclude_unset=True)
    given["metadata"] = check_size({**assistant.metadata, **change.metadata})
    # The assistant shows them as one, so to give either is to replace both.
    if "context" in given and "config" not in given:
        given["config"] = {name: value for name, value in assistant.config.items() if name != "configurable"}
    elif "configurable" in change.config:
        given.setdefault("context", {})
    return assistant.model_copy(update=given)


@router.post("/assistants")
async def create_assistant(request: ApiRequest, body: NewAssistant) -> Response:
    await _check(request, body.graph_id, body)
    new = _apply(Assistant(owner=request.caller.id, graph_id=body.graph_id), body)
    new.id = str(body.assistant_id or new.id)

    def add(tables: Tables) -> Assistant:
        assistants = Assistants(tables, new.owner)
        return new if assistants.add(new) else assistants.get(new.id)

    stored = find_built_in(request.service, new.id) or await request.service.state.write(add)
    if stored is not new and body.if_exists == "raise":
        raise conflict(f"The assistant {new.id} exists already.")
    return json_response(_serialize(stored))


async def _matching(request: ApiRequest, wanted: AssistantFilter) -> list[_Listed]:
    where = wanted.model_dump(include={"metadata", "graph_id"}, exclude_none=True)
    rows = await request.service.state.read(
        lambda tables: tables.records(Assistant).values(request.caller.id, where, _Listed._fields)
    )
    found = [
        _Listed(**each.model_dump(include=set(_Listed._fields)))
        for each in built_in_assistants(request.service)
        if contains(each.model_dump(), where)
    ]
    found += map(_Listed._make, rows)
    return [each for each in found if (wanted.name or "").lower() in each.name.lower()]


async def _load(request: ApiRequest, model: type[R], ids: Sequence[str]) -> AsyncIterator[R]:
    """Yield the caller's records with these ids, reading a few at a time."""

    async def read(batch: Sequence[str]) -> list[R | None]:
        return await request.service.state.read(
            lambda tables: [tables.records(model).get(request.caller.id, each) for each in batch]
        )

    built_in = {each.id: each for each in built_in_assistants(request.service) if isinstance(each, model)}
    for first in range(0, len(ids), _BATCH):
        batch = ids[first : first + _BATCH]
        for record_id, stored in zip(batch, await read(batch), strict=True):
            record = built_in.get(record_id, stored)
            if record:
                yield record


@router.post("/assistants/search")
async def search_assistants(request: ApiRequest, search: AssistantSearch) -> Response:
    """Search the caller's assistants and the built-in ones."""
    found = await _matching(request, search)
    key = search.sort_by.removeprefix("assistant_")
    found.sort(key=lambda each: getattr(each, key), reverse=search.sort_order == "desc")
    end = search.offset + search.limit
    page = _load(request, Assistant, [each.id for each in found[search.offset : end]])
    response = await json_list(selected(_serialize(each), search.select) async for each in page)
    response.headers["X-Pagination-Total"] = str(len(found))
    if end < len(found):
        response.headers["X-Pagination-Next"] = str(end)
    return response


@router.post("/assistants/count")
async def count_assistants(request: ApiRequest, wanted: AssistantFilter) -> Response:
    return json_response(len(await _matching(request, wanted)))


@router.get(_ASSISTANT)
async def get_assistant(request: ApiRequest, assistant_id: str) -> Response:
    return json_response(_serialize(await find_assistant(request.service, request.caller, assistant_id)))


@router.patch(_ASSISTANT)
async def update_assistant(request: ApiRequest, assistant_id: str, change: AssistantChange) -> Response:
    """Make a new version, and make it the current one."""
    known = await _changeable(request, assistant_id)
    await _check(request, known.graph_id if change.graph_id is None else change.graph_id, change)

    def update(tables: Tables) -> Assistant:
        assistants = Assistants(tables, known.owner)
        changed = _apply(assistants.get(known.id, lock=True), change)
        assistants.save_as_new_version(changed)
        return changed

    return json_response(_serialize(await request.service.state.write(update)))


@router.delete(_ASSISTANT, status_code=204)
async def delete_assistant(request: ApiRequest, assistant_id: str, delete_threads: bool = False) -> Response:
    """Delete an assistant, and with `delete_threads` the threads whose last run was its own."""
    assistant = await _changeable(request, assistant_id)
    state = request.service.state
    query = ThreadQuery(assistant.owner, {"assistant_id": assistant.id})
    # The assistant goes last, so that a request that fails can be repeated.
    while delete_threads:
        threads = await state.search_threads(query, "created_at", False, _BATCH, 0)
        if not threads:
            break
        for thread in threads:
            await request.service.scheduler.delete(thread)
    await state.write(lambda tables: Assistants(tables, assistant.owner).delete(assistant.id))
    return Response(status_code=204)


@router.post(f"{_ASSISTANT}/versions")
async def list_versions(request: ApiRequest, assistant_id: str, search: VersionSearch) -> Response:
    """List an assistant's versions, the newest first."""
    built_in = find_built_in(request.service, assistant_id)
    if built_in:
        is_wanted = contains(built_in.metadata, search.metadata) and not search.offset
        return json_response([_serialize(built_in)] if is_wanted else [])
    assistant = await find_assistant(request.service, request.caller, assistant_id)
    where = {"assistant_id": assistant.id, "metadata": search.metadata}
    rows = await request.service.state.read(
        lambda tables: tables.records(AssistantVersion).values(assistant.owner, where, ["version", "id"])
    )
    page = sorted(rows, reverse=True)[search.offset : search.offset + search.limit]
    versions = _load(request, AssistantVersion, [record_id for _, record_id in page])
    return await json_list(_serialize(each) async for each in versions)


@router.post(f"{_ASSISTANT}/latest")
async def set_latest_version(request: ApiRequest, assistant_id: str, choice: VersionChoice) -> Response:
    """Choose the version that runs use."""
    known = await _changeable(request, assistant_id)
    assistant = await request.service.state.write(
        lambda tables: Assistants(tables, known.owner).set_version(known.id, choice.version)
    )
    return json_response(_serialize(assistant))
