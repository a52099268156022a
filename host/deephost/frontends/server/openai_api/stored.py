"""Finds, copies and deletes stored responses. Each is a run, whose id is in those of the response and its items."""

import re
from collections.abc import Sequence
from uuid import UUID

from deephost.frontends.server.errors import conflict, not_found
from deephost.frontends.server.idempotency import no_retry
from deephost.frontends.server.service import ApiRequest
from deephost.frontends.server.state.crons import Cron
from deephost.frontends.server.state.records import Run, Thread
from deephost.frontends.server.views import Json
from deephost.sdk import Answer, reference_in

_RESPONSE_ID = re.compile("resp_([0-9a-f]{32})")
_ITEM_ID = re.compile("(msg|rs)_([0-9a-f]{32})[0-9a-f]+")
_RUNS_CHECKED = 100


async def find_response(request: ApiRequest, response_id: str) -> tuple[Thread, Run]:
    """Return one of the caller's stored responses. Another user's gets the same 404 as a missing one."""
    state = request.service.state
    found = _RESPONSE_ID.fullmatch(response_id)
    run = await state.read(lambda tables: tables.find_run(str(UUID(found[1])))) if found else None
    thread = await state.thread(run.thread_id) if run else None
    if not (run and run.is_stored_response and thread and thread.owner == request.caller.id):
        raise not_found("response", response_id)
    return thread, run


def answer_of(run: Run) -> Answer:
    """Return the answer of a response that another is to go on from."""
    if run.is_active:
        raise conflict("The earlier response has not ended.")
    if not isinstance(run.ending, Answer):
        raise conflict("The earlier response failed or was cancelled. Go on from the one before it.")
    return run.ending


async def temporary_copy(request: ApiRequest, thread: Thread, previous: Run) -> Thread:
    """Copy a thread for a response that goes on from `previous` and must leave no trace."""
    if thread.status != "busy" and thread.last_turn == previous.turn:
        return await request.service.copy_thread(request.caller, thread, temporary=True)
    message = "With store=False, a response can go on only from its thread's latest. To branch, store it."
    raise no_retry(conflict(message))


async def referenced_replies(request: ApiRequest, items: Sequence[Json]) -> dict[int, str]:
    """Return the answers that references stand for, by position. Only a response's answer is stored."""
    positions = {}
    for position, item in enumerate(items):
        item_id = reference_in(item)
        if item_id is None:
            continue
        found = _ITEM_ID.fullmatch(item_id)
        if found is None:
            raise not_found("item", item_id)
        if found[1] == "msg":
            positions[found[2]] = position
    replies = {}
    for name, position in positions.items():
        _, run = await find_response(request, f"resp_{name}")
        replies[position] = answer_of(run).text
    return replies


async def delete_response(request: ApiRequest, thread: Thread, run: Run) -> None:
    """Delete a response, and its thread too if nothing else leads there."""
    if run.is_active:
        raise conflict("The response has not ended. Cancel it first.")
    state = request.service.state
    await state.delete_run(run.thread_id, run.run_id)
    others = await state.runs(run.thread_id, None, _RUNS_CHECKED, 0)
    where = {"thread_id": thread.thread_id}
    has_cron = await state.read(lambda tables: tables.records(Cron).count(thread.owner, where))
    if len(others) < _RUNS_CHECKED and not (has_cron or any(map(_needs_thread, others))):
        await request.service.scheduler.delete(thread)


def _needs_thread(run: Run) -> bool:
    """Whether a run is a LangGraph client's, or a response that can still be continued."""
    is_graph_run = run.response is None and not run.is_update
    return run.is_active or is_graph_run or isinstance(run.ending, Answer)
