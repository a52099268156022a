"""The routes for crons: create, get, update, delete, search and count."""

import time
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any, ClassVar, Literal
from uuid import UUID

from fastapi import APIRouter, Response
from pydantic import Field

from deephost.frontends.server.assistants import find_assistant, find_built_in
from deephost.frontends.server.bodies import Body
from deephost.frontends.server.errors import ApiError, conflict, encode, invalid, json_response, not_found
from deephost.frontends.server.graph_api.assistants import refuse_secrets
from deephost.frontends.server.graph_api.bodies import Limit, Metadata, Offset, selected
from deephost.frontends.server.graph_api.cron_jobs import prepare_cron_run
from deephost.frontends.server.graph_api.run_bodies import GraphInput, RunConfig
from deephost.frontends.server.graph_api.states import timestamp
from deephost.frontends.server.json_lists import json_list
from deephost.frontends.server.service import ApiRequest, StrictRoute
from deephost.frontends.server.state.crons import CRONS, Cron
from deephost.frontends.server.state.records import Signal, Strategy
from deephost.frontends.server.state.tables import Tables
from deephost.frontends.server.views import Json
from deephost.frontends.server.webhooks import allowed_url

router = APIRouter(route_class=StrictRoute, tags=["Crons"])

_CRON = "/runs/crons/{cron_id}"
_MAX_CRON_BYTES = 256 * 1024
_TIMING = {"schedule", "timezone", "end_time", "enabled"}
_Name = Annotated[str, Field(max_length=200)]


class CronUpdate(Body):
    nullable: ClassVar[tuple[str, ...]] = ("end_time", "webhook")

    schedule: _Name = ""
    timezone: _Name | None = None
    end_time: datetime | None = None
    enabled: bool = True
    metadata: Metadata
    on_run_completed: Literal["delete", "keep"] = "delete"
    # These are checked as a `NewRun`.
    input: GraphInput | None = None
    config: RunConfig | None = None
    context: Metadata
    webhook: str | None = None
    interrupt_before: str | list[str] | None = None
    interrupt_after: str | list[str] | None = None
    multitask_strategy: Strategy = "enqueue"
    stream_mode: str | list[str] = "values"
    stream_subgraphs: bool = False
    stream_resumable: bool = True
    durability: Literal["sync", "async", "exit"] = "sync"
    checkpoint_during: bool = True


class NewCron(CronUpdate):
    assistant_id: str
    schedule: _Name


class CronFilter(Body):
    assistant_id: str | None = None
    thread_id: UUID | None = None
    enabled: bool | None = None
    metadata: Metadata


class CronSearch(CronFilter):
    limit: Limit = 10
    offset: Offset = 0
    sort_by: Literal[
        "cron_id", "assistant_id", "thread_id", "created_at", "updated_at", "next_run_date", "end_time"
    ] = "created_at"
    sort_order: Literal["asc", "desc"] = "desc"
    select: list[str] | None = None


def _serialize(cron: Cron) -> Json:
    times = cron.model_dump(include={"created_at", "updated_at", "end_time", "next_run_date"})
    payload = {**cron.payload, "assistant_id": cron.assistant_id, "metadata": cron.metadata}
    on_run_completed = payload.pop("on_completion", None if cron.thread_id else "delete")
    failure = cron.last_error
    return {
        "cron_id": cron.id,
        **cron.model_dump(
            include={"assistant_id", "thread_id", "schedule", "timezone", "enabled", "metadata"}
        ),
        **{name: None if value is None else timestamp(value) for name, value in times.items()},
        "now": timestamp(time.time()),
        "user_id": cron.owner or None,
        "payload": payload,
        "on_run_completed": on_run_completed,
        "last_run": cron.last_run and dict(zip(("thread_id", "run_id"), cron.last_run, strict=True)),
        "last_error": failure and {**failure.model_dump(), "at": timestamp(failure.at)},
    }


def _seconds(moment: datetime | None) -> float | None:
    """Convert an `end_time`. One without an offset is in UTC."""
    if moment is None:
        return None
    if not 1970 < moment.year < 9999:
        raise invalid("end_time must lie between the years 1970 and 9999.")
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


async def _revised(request: ApiRequest, cron: Cron, body: CronUpdate) -> dict[str, Any]:
    """Return the fields of a cron that a body changes, checked and without secrets."""
    user = request.caller
    given = body.model_dump(exclude_unset=True, exclude={"assistant_id"})
    changes = {name: given.pop(name) for name in _TIMING & given.keys()}
    if "end_time" in changes:
        changes["end_time"] = _seconds(body.end_time)
    changes["personal"] = user.is_personal
    if not given and not isinstance(body, NewCron):
        return changes  # So a cron that can no longer run can still be turned off.
    if given.pop("on_run_completed", None) and not cron.thread_id:
        given["on_completion"] = body.on_run_completed
    changes["metadata"] = {**cron.metadata, **given.pop("metadata", {})}
    payload = {name: value for name, value in {**cron.payload, **given}.items() if value is not None}
    if len(encode([payload, changes["metadata"]])) > _MAX_CRON_BYTES:
        raise ApiError(413, "input_too_large", "A cron's input, config and metadata are limited to 256 KiB.")
    draft = cron.model_copy(update={**changes, "payload": payload})
    prepared = await prepare_cron_run(request.service, user, draft)
    agent = request.agent(prepared.run.graph_id)
    if prepared.thread.agent not in (None, agent.name):
        raise conflict(f"The thread belongs to the agent {prepared.thread.agent!r}. Start another thread.")
    if any(isinstance(message.get("content"), list) for message in prepared.run_input.messages):
        payload["input"] = {
            **payload["input"],
            "messages": prepared.run_input.messages,
        }  # With files redacted.
    screen = agent.screen_for(user)
    await refuse_secrets(screen, "cron", body.model_dump(include={"config", "context"}))
    if "input" in payload:
        payload["input"] = screen.hide_secrets(payload["input"])
    return {**changes, "metadata": screen.hide_secrets(changes["metadata"]), "payload": payload}


async def _create(request: ApiRequest, thread_id: UUID | None, body: NewCron) -> Response:
    if body.webhook:
        allowed_url(body.webhook, request.service.webhook_hosts)
    assistant = await find_assistant(request.service, request.caller, body.assistant_id)
    cron = Cron(owner=request.caller.id, assistant_id=assistant.id, thread_id=str(thread_id or "") or None)
    cron = cron.model_copy(update=await _revised(request, cron, body))
    cron.advance(time.time())
    await request.service.state.write(lambda tables: tables.add_cron(cron))
    return json_response(_serialize(cron))


@router.post("/runs/crons")
async def create_cron(request: ApiRequest, body: NewCron) -> Response:
    """Each of its runs gets a new thread."""
    return await _create(request, None, body)


@router.post("/threads/{thread_id}/runs/crons")
async def create_cron_for_thread(request: ApiRequest, thread_id: UUID, body: NewCron) -> Response:
    return await _create(request, thread_id, body)


def _where(request: ApiRequest, body: CronFilter) -> Json:
    where = body.model_dump(mode="json", include=set(CronFilter.model_fields), exclude_none=True)
    built_in = find_built_in(request.service, body.assistant_id or "")
    if built_in:
        where["assistant_id"] = built_in.id
    return where


@router.post("/runs/crons/search")
async def search_crons(request: ApiRequest, body: CronSearch) -> Response:
    where = _where(request, body)
    crons = await request.service.state.read(
        lambda tables: tables.records(Cron).search(
            request.caller.id,
            where,
            limit=body.limit,
            offset=body.offset,
            sort_by=body.sort_by.removeprefix("cron_"),
            descending=body.sort_order == "desc",
        )
    )
    return await json_list(selected(_serialize(cron), body.select) for cron in crons)


@router.post("/runs/crons/count")
async def count_crons(request: ApiRequest, body: CronFilter) -> Response:
    where = _where(request, body)
    owner = request.caller.id
    return json_response(
        await request.service.state.read(lambda tables: tables.records(Cron).count(owner, where))
    )


def _find(request: ApiRequest, cron_id: UUID, tables: Tables, *, lock: bool = False) -> Cron:
    cron = tables.records(Cron).get(request.caller.id, str(cron_id), lock=lock)
    if cron is None:
        raise not_found("cron", cron_id)
    return cron


@router.get(_CRON)
async def get_cron(request: ApiRequest, cron_id: UUID) -> Response:
    return json_response(_serialize(await request.service.state.read(partial(_find, request, cron_id))))


@router.patch(_CRON)
async def update_cron(request: ApiRequest, cron_id: UUID, body: CronUpdate) -> Response:
    """`metadata` is merged. Any other field replaces the old one."""
    before = await request.service.state.read(partial(_find, request, cron_id))
    changes = await _revised(request, before, body)

    def update(tables: Tables) -> Cron:
        stored = _find(request, cron_id, tables, lock=True)
        if "payload" in changes and (stored.payload, stored.metadata) != (before.payload, before.metadata):
            raise conflict("Another request has just changed the cron. Try again.")
        cron = stored.model_copy(update={**changes, "due_at": stored.next_run_date})
        if cron.model_dump(include=_TIMING) != stored.model_dump(include=_TIMING):
            cron.advance(time.time())
        tables.records(Cron).update(cron)
        tables.signals.append(Signal("due", CRONS))
        return cron

    return json_response(_serialize(await request.service.state.write(update)))


@router.delete(_CRON, status_code=204)
async def delete_cron(request: ApiRequest, cron_id: UUID) -> Response:
    """A run that it has already queued goes on."""
    owner = request.caller.id
    if not await request.service.state.write(lambda tables: tables.records(Cron).delete(owner, str(cron_id))):
        raise not_found("cron", cron_id)
    return Response(status_code=204)
