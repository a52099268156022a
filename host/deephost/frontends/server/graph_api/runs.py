"""The routes for runs: create, wait for, stream, join, list, cancel and delete."""

import re
from typing import Annotated, Any
from uuid import UUID

from fastapi import APIRouter, Header, Query, Response

from deephost.frontends.server.errors import conflict, invalid, json_response, not_found, unsupported
from deephost.frontends.server.graph_api.bodies import MAX_OFFSET, MAX_PAGE, NewRun, events_of, selected
from deephost.frontends.server.graph_api.states import States, read_checkpoint, timestamp
from deephost.frontends.server.graph_api.streams import answer, events
from deephost.frontends.server.idempotency import already_run, has_idempotency_key, submit_once
from deephost.frontends.server.service import ApiRequest, StreamResponse, StrictRoute
from deephost.frontends.server.state.records import CancelAction, Checkpoint, Run, RunInput, RunStatus, Thread
from deephost.frontends.server.views import Json, calls_among, interrupt_id, serialize_interrupts
from deephost.sdk import langchain_to_openai

router = APIRouter(route_class=StrictRoute, tags=["Runs"])

_RUN = "/threads/{thread_id}/runs/{run_id}"
_ID = re.compile("[0-9a-f]{32}")
_HIDDEN = {"attempt", "cancel", "failure", "turn", "rolled_back_turn", "deleted_runtime"}


def _serialize(run: Run) -> Json:
    times = {"created_at": timestamp(run.created_at), "updated_at": timestamp(run.updated_at)}
    return {**run.model_dump(exclude=_HIDDEN), **times, "error": run.failure}


def _headers(run: Run, rejoin: str | None = None) -> dict[str, str]:
    path = _RUN.format(thread_id=run.thread_id, run_id=run.run_id)
    return {"Content-Location": path, **({"Location": f"{path}/{rejoin}"} if rejoin else {})}


def _modes(body: NewRun) -> list[str]:
    if isinstance(body.stream_mode, str):
        return [body.stream_mode]
    return body.stream_mode or ["values"]


def _read_messages(given: Any) -> list[Json]:
    if given is None:
        return []
    items = given if isinstance(given, list) else [given]
    messages = [langchain_to_openai(item) for item in items]
    if messages and messages[-1]["role"] != "user":
        raise invalid("The last of input.messages must be the user's.")
    return messages


def _run_input(body: NewRun, is_graph: bool) -> RunInput:
    checkpoint = (
        body.checkpoint.checkpoint_id or body.checkpoint_id or body.config.configurable.get("checkpoint_id")
    )
    run_input = RunInput(
        messages=_read_messages(body.input.messages),
        dismiss=bool(body.command.goto),
        checkpoint=read_checkpoint(str(checkpoint)) if checkpoint else None,
        stream_modes=events_of(_modes(body)),
        subgraphs=body.stream_subgraphs,
        max_steps=body.config.recursion_limit,
    )
    if is_graph:
        run_input.state = body.input.model_extra or {}
        run_input.context = body.graph_context
    else:
        body.refuse_graph_fields()
    has_input = bool(run_input.messages or run_input.state)
    asked = sum((has_input, run_input.dismiss, body.command.resume is not None))
    if asked > 1 or not (asked or run_input.checkpoint):
        raise invalid("Give one of input.messages, command.resume and command.goto, or only a checkpoint.")
    return run_input


async def _waiting_interrupt(request: ApiRequest, thread: Thread, run_input: RunInput) -> str | None:
    """Return the id of the interrupt at the end of the branch that the run names, or of the current one."""
    if run_input.checkpoint is None or run_input.checkpoint.turn == thread.last_turn:
        return thread.interrupt_id
    states = await States.read(request.service, thread, attachments=False, branches=True)
    return interrupt_id(states.pending_approvals_at(run_input.checkpoint)) or thread.interrupt_id


async def _add_answers(request: ApiRequest, thread: Thread, run_input: RunInput, resume: Any) -> None:
    """Add a decision for all that waits in a graph. `resume` is one answer, or answers by interrupt id."""
    states = await States.read(request.service, thread, attachments=False, branches=True)
    approvals = states.pending_approvals_at(run_input.checkpoint or Checkpoint(thread.last_turn or 0))
    waiting = [interrupt["id"] for interrupt in serialize_interrupts(approvals)]
    if not waiting:
        raise conflict("The thread has no interrupt to resume.")
    # As in LangGraph, a mapping whose keys all look like ids is never an answer itself.
    by_id = (
        isinstance(resume, dict) and resume and all(key in waiting or _ID.fullmatch(key) for key in resume)
    )
    answers = resume if by_id else {waiting[0]: resume}
    if answers.keys() - waiting:
        raise conflict("The interrupt that this answer was made for is no longer waiting.")
    if len(answers) != len(waiting):
        raise invalid(f"command.resume needs an answer under each of these ids: {', '.join(waiting)}.")
    calls_id = interrupt_id(calls_among(approvals))
    if calls_id:
        _add_decisions(run_input, answers[calls_id], calls_id)
    decisions = run_input.decisions or []
    for index, approval in enumerate(approvals):
        if approval.is_interrupt:
            decisions.insert(index, {"type": "respond", "value": answers[approval.id]})
    run_input.decisions = decisions
    run_input.interrupt_id = interrupt_id(approvals)


def _add_decisions(run_input: RunInput, resume: Any, waiting: str | None) -> None:
    """Add decisions, tied to the pending interrupt so that a repeated request cannot approve the next."""
    if waiting is None:
        raise conflict("The thread has no interrupt to resume.")
    match resume.get(waiting, resume) if isinstance(resume, dict) else resume:
        case {"decisions": list(decisions)} if all(isinstance(decision, dict) for decision in decisions):
            run_input.decisions = decisions
            run_input.interrupt_id = waiting
        case _:
            raise invalid(
                'command.resume takes {"decisions": [...]}, alone or under the waiting interrupt\'s id.'
            )


async def _start(request: ApiRequest, thread_id: UUID | None, body: NewRun) -> tuple[Thread, Run]:
    """Queue a run, on a new thread if `thread_id` is None. A retry with a key gets the first try's run."""
    state = request.service.state
    owner = request.caller.id
    if thread_id is None:
        thread = Thread(owner=owner, temporary=body.on_completion != "keep")
    elif body.if_not_exists == "reject":
        thread = await request.thread(thread_id)
    agent = request.agent(body.assistant_id)
    is_graph = bool(agent.config.extensions.graph)
    run_input = _run_input(body, is_graph)
    if thread_id and body.on_completion == "delete":
        raise unsupported("on_completion 'delete' on a thread of your own", "Delete the thread afterwards.")
    if thread_id and body.if_not_exists == "create":
        thread = request.own(await state.add_thread(Thread(thread_id=str(thread_id), owner=owner)), thread_id)
    if body.command.resume is not None and is_graph:
        await _add_answers(request, thread, run_input, body.command.resume)
    elif body.command.resume is not None:
        _add_decisions(run_input, body.command.resume, await _waiting_interrupt(request, thread, run_input))
    run = Run(
        thread_id=thread.thread_id,
        assistant_id=agent.name,
        metadata={**body.config.metadata, **body.metadata},
        kwargs={
            "stream_mode": _modes(body),
            "config": body.config.model_dump(include={"tags", "recursion_limit"}),
        },
        multitask_strategy=body.multitask_strategy,
    )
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
    return request.own(thread, run.thread_id), stored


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
    return json_response(_serialize(run), headers=_headers(run))


@router.post("/threads/{thread_id}/runs/wait")
async def wait_for_run(request: ApiRequest, thread_id: UUID, body: NewRun) -> Response:
    thread, run = await _start(request, thread_id, body)
    return _wait_response(request, thread, run, body.on_disconnect == "cancel")


@router.post("/threads/{thread_id}/runs/stream")
async def stream_run(request: ApiRequest, thread_id: UUID, body: NewRun) -> Response:
    thread, run = await _start(request, thread_id, body)
    return _stream_response(request, thread, run, body.on_disconnect == "cancel", -1, _modes(body))


@router.post("/runs")
async def create_run_without_thread(request: ApiRequest, body: NewRun) -> Response:
    _, run = await _start(request, None, body)
    return json_response(_serialize(run), headers=_headers(run))


@router.post("/runs/wait")
async def wait_for_run_without_thread(request: ApiRequest, body: NewRun) -> Response:
    thread, run = await _start(request, None, body)
    return _wait_response(request, thread, run, body.on_disconnect == "cancel")


@router.post("/runs/stream")
async def stream_run_without_thread(request: ApiRequest, body: NewRun) -> Response:
    thread, run = await _start(request, None, body)
    return _stream_response(request, thread, run, body.on_disconnect == "cancel", -1, _modes(body))


@router.get("/threads/{thread_id}/runs")
async def list_runs(
    request: ApiRequest,
    thread_id: UUID,
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = 10,
    offset: Annotated[int, Query(ge=0, le=MAX_OFFSET)] = 0,
    status: RunStatus | None = None,
    select: Annotated[list[str] | None, Query()] = None,
) -> Response:
    runs = await request.service.state.runs(
        (await request.thread(thread_id)).thread_id, status, limit, offset
    )
    return json_response([selected(_serialize(run), _names(select)) for run in runs])


def _names(values: list[str] | None) -> list[str]:
    """Parse a list in a query. One client repeats the parameter, and another writes it as JSON."""
    return [name for value in values or () for name in re.findall(r'[^][",\s]+', value)]


@router.get(_RUN)
async def get_run(request: ApiRequest, thread_id: UUID, run_id: UUID) -> Response:
    _, run = await _find(request, thread_id, run_id)
    return json_response(_serialize(run))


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
    last_event_id: Annotated[int | None, Header(ge=-1)] = None,
) -> Response:
    """Stream a run's events from now on, or those after `Last-Event-ID`. With -1, all of them."""
    thread, run = await _find(request, thread_id, run_id)
    recorded = run.kwargs.get("stream_mode", [])
    missing = [mode for mode in _names(stream_mode) if mode not in recorded]
    if missing:
        raise invalid(f"The run was not started with the stream_mode {missing[0]!r:.40}.")
    return _stream_response(
        request, thread, run, cancel_on_disconnect, last_event_id, _names(stream_mode) or recorded
    )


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
