"""Turns the body of a request for a run into a queued run. It needs no HTTP request."""

import re
import time
from typing import Any, NamedTuple
from uuid import UUID

from deephost.frontends.server.assistants import find_assistant
from deephost.frontends.server.errors import conflict, invalid, unsupported
from deephost.frontends.server.graph_api.bodies import events_of
from deephost.frontends.server.graph_api.run_bodies import NewRun
from deephost.frontends.server.graph_api.states import States, read_checkpoint
from deephost.frontends.server.service import Service, owned
from deephost.frontends.server.state.records import Checkpoint, Run, RunInput, Thread
from deephost.frontends.server.users import User
from deephost.frontends.server.views import Json, calls_among, interrupt_id, serialize_interrupts
from deephost.frontends.server.webhooks import allowed_url
from deephost.sdk import langchain_to_openai

_ID = re.compile("[0-9a-f]{32}")


class PreparedRun(NamedTuple):
    thread: Thread
    run: Run
    run_input: RunInput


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
        stream_modes=events_of(body.stream_modes),
        subgraphs=body.stream_subgraphs,
        context=body.graph_context,
        max_steps=body.config.recursion_limit,
    )
    if is_graph:
        run_input.state = body.input.model_extra or {}
    else:
        body.refuse_graph_fields()
    has_input = bool(run_input.messages or run_input.state)
    asked = sum((has_input, run_input.dismiss, body.command.resume is not None))
    if asked > 1 or not (asked or run_input.checkpoint):
        raise invalid("Give one of input.messages, command.resume and command.goto, or only a checkpoint.")
    return run_input


async def _waiting_interrupt(service: Service, thread: Thread, run_input: RunInput) -> str | None:
    """Return the id of the interrupt at the end of the branch that the run names, or of the current one."""
    if run_input.checkpoint is None or run_input.checkpoint.turn == thread.last_turn:
        return thread.interrupt_id
    states = await States.read(service, thread, attachments=False, branches=True)
    return interrupt_id(states.pending_approvals_at(run_input.checkpoint)) or thread.interrupt_id


async def _add_answers(service: Service, thread: Thread, run_input: RunInput, resume: Any) -> None:
    """Add a decision for all that waits in a graph. `resume` is one answer, or answers by interrupt id."""
    states = await States.read(service, thread, attachments=False, branches=True)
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


async def prepare_run(service: Service, user: User, thread_id: UUID | None, body: NewRun) -> PreparedRun:
    """Check a request for a run. If `thread_id` is None its thread is a new one, which is not stored yet."""
    state = service.state
    owner = user.id
    if body.webhook:
        allowed_url(body.webhook, service.webhook_hosts)
    if thread_id is None:
        thread = Thread(owner=owner, temporary=body.on_completion != "keep")
    elif body.if_not_exists == "reject":
        thread = await service.thread(user, thread_id)
    assistant = await find_assistant(service, user, body.assistant_id)
    agent = service.agent(assistant.graph_id, "graph")
    body = body.over(assistant)
    ids = {"assistant_id": assistant.id, "graph_id": agent.name}
    is_graph = bool(agent.config.extensions.graph)
    run_input = _run_input(body, is_graph)
    if thread_id and body.on_completion == "delete":
        raise unsupported("on_completion 'delete' on a thread of your own", "Delete the thread afterwards.")
    if thread_id and body.if_not_exists == "create":
        thread = owned(await state.add_thread(Thread(thread_id=str(thread_id), owner=owner)), thread_id, user)
    if body.command.resume is not None and is_graph:
        await _add_answers(service, thread, run_input, body.command.resume)
    elif body.command.resume is not None:
        _add_decisions(run_input, body.command.resume, await _waiting_interrupt(service, thread, run_input))
    run = Run(
        thread_id=thread.thread_id,
        assistant_id=assistant.id,
        graph_id=agent.name,
        metadata={**body.config.metadata, **body.metadata, **ids},
        kwargs={
            "stream_mode": body.stream_modes,
            "config": body.config.model_dump(include={"tags", "recursion_limit"}),
        },
        multitask_strategy=body.multitask_strategy,
        not_before=time.time() + body.after_seconds if body.after_seconds else None,
        webhook=body.webhook,
    )
    return PreparedRun(thread, run, run_input)


async def start_run(service: Service, user: User, thread_id: UUID | None, body: NewRun) -> tuple[Thread, Run]:
    """Queue a run, on a new thread if `thread_id` is None."""
    thread, run, run_input = await prepare_run(service, user, thread_id, body)
    await service.submit(user, run, run_input, None if thread_id else thread)
    return thread, run
