"""Turns the body of a request for a run into a run that can be queued. It needs no HTTP request."""

import re
import time
from typing import Any, NamedTuple
from uuid import UUID

from deephost.frontends.server.agents import Agent
from deephost.frontends.server.assistants import find_assistant
from deephost.frontends.server.errors import ApiError, conflict, invalid, unsupported
from deephost.frontends.server.graph_api.bodies import events_of
from deephost.frontends.server.graph_api.run_bodies import NewRun
from deephost.frontends.server.graph_api.states import States, read_checkpoint
from deephost.frontends.server.service import Service, owned
from deephost.frontends.server.state.records import Checkpoint, Run, RunInput, Thread
from deephost.frontends.server.users import User
from deephost.frontends.server.views import Json, calls_among, interrupt_id, question_id, serialize_interrupts
from deephost.frontends.server.webhooks import allowed_url
from deephost.frontends.server.workers.state_files import read_files
from deephost.sdk import langchain_to_openai
from deephost.types.updates import BREAKPOINT, Breakpoints

_ID = re.compile("[0-9a-f]{32}")


class PreparedRun(NamedTuple):
    thread: Thread
    run: Run
    run_input: RunInput


def add_values(run_input: RunInput, values: Json, agent: Agent) -> None:
    """Add the messages and the other keys of an input or an update."""
    state = dict(values)
    given = state.pop("messages", None) or []
    run_input.messages += map(langchain_to_openai, given if isinstance(given, list) else [given])
    if not agent.config.extensions.graph:
        files = state.pop("files", None)
        if files and not agent.takes_uploads:
            raise ApiError(403, "forbidden", "The agent's permissions keep clients from changing its files.")
        if files:
            read_files(files)
            state["files"] = files
    run_input.state |= state


def _run_input(body: NewRun, agent: Agent) -> RunInput:
    command = body.command
    configurable = body.config.configurable
    checkpoint = body.checkpoint.checkpoint_id or body.checkpoint_id or configurable.get("checkpoint_id")
    run_input = RunInput(
        dismiss=bool(command.goto and not command.nodes),
        goto=command.nodes,
        checkpoint=read_checkpoint(str(checkpoint)) if checkpoint else None,
        is_repeat=bool(configurable.get("__pregel_resuming")),
        stream_modes=events_of(body.stream_modes),
        subgraphs=body.stream_subgraphs,
        context=body.graph_context,
        max_steps=body.config.recursion_limit,
    )
    if body.interrupt_before or body.interrupt_after:
        run_input.breakpoints = Breakpoints(before=body.interrupt_before, after=body.interrupt_after)
    add_values(run_input, dict(body.input), agent)
    has_input = bool(run_input.messages or run_input.state)
    has_command = bool(command.goto or command.update) or command.resume is not None
    if (has_input and has_command) or (run_input.dismiss and command.resume is not None):
        raise invalid("Give either an input or a command, and in that either resume or goto __end__.")
    if command.nodes and not agent.config.extensions.graph:
        raise unsupported(
            "a command.goto other than __end__", "It could skip the checks of a config's agent."
        )
    updates = command.update or {}
    for key, value in updates.items() if isinstance(updates, dict) else updates:
        add_values(run_input, {key: value}, agent)
    if run_input.dismiss and updates:
        run_input.then = "stop"
    elif not has_input and (has_command or checkpoint or "input" not in body.model_fields_set):
        run_input.then = "continue"
    return run_input


async def _answers_from_caller(service: Service, thread: Thread, body: NewRun) -> Json | None:
    """Return the answers that a calling graph was resumed with, if they are for this thread's interrupts."""
    answers = body.config.configurable.get("__pregel_resume_map")
    if not (thread.interrupt_id and isinstance(answers, dict)):
        return None
    states = await States.read(service, thread, attachments=False)
    waiting = serialize_interrupts(states.pending_approvals_at(Checkpoint(thread.last_turn or 0)))
    return {each["id"]: answers[each["id"]] for each in waiting if each["id"] in answers} or None


async def _waiting_interrupt(service: Service, thread: Thread, run_input: RunInput) -> str | None:
    """Return the id of the interrupt at the end of the branch that the run names, or of the current one."""
    if run_input.checkpoint is None or run_input.checkpoint.turn == thread.last_turn:
        return thread.interrupt_id
    states = await States.read(service, thread, attachments=False, branches=True)
    return interrupt_id(states.pending_approvals_at(run_input.checkpoint)) or thread.interrupt_id


async def _add_answers(service: Service, thread: Thread, run_input: RunInput, resume: Any) -> None:
    """Add a decision for all that waits in a graph. `resume` is one answer, or answers by interrupt id."""
    states = await States.read(service, thread, attachments=False, branches=True)
    checkpoint = run_input.checkpoint or Checkpoint(thread.last_turn or 0)
    approvals = states.pending_approvals_at(checkpoint)
    waiting = [interrupt["id"] for interrupt in serialize_interrupts(approvals)]
    if not waiting:
        raise conflict("The thread has no interrupt to resume.")
    if approvals[0].id == BREAKPOINT and isinstance(resume, dict):
        # An update has turned a question into this pause, and its id still counts.
        asked = [
            question_id(each) for each in states.approvals_before_updates(checkpoint) if each.is_interrupt
        ]
        if len(asked) == 1 and list(resume) == asked:
            resume = {waiting[0]: resume[asked[0]]}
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
    if calls_id and approvals[0].id == BREAKPOINT and not _has_decisions(answers[calls_id]):
        run_input.decisions = [{"type": "approve"}]
        run_input.answer = answers[calls_id]
    elif calls_id:
        _add_decisions(run_input, answers[calls_id], calls_id)
    decisions = run_input.decisions or []
    for index, approval in enumerate(approvals):
        if approval.is_interrupt:
            decisions.insert(index, {"type": "respond", "value": answers[question_id(approval)]})
    run_input.decisions = decisions
    run_input.interrupt_id = interrupt_id(approvals)


def _has_decisions(resume: Any) -> bool:
    return isinstance(resume, dict) and "decisions" in resume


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
    run_input = _run_input(body, agent)
    if thread_id and body.on_completion == "delete":
        raise unsupported("on_completion 'delete' on a thread of your own", "Delete the thread afterwards.")
    if thread_id and body.if_not_exists == "create":
        thread = owned(await state.add_thread(Thread(thread_id=str(thread_id), owner=owner)), thread_id, user)
    resume = body.command.resume
    passed_on = await _answers_from_caller(service, thread, body) if resume is None else None
    if passed_on:
        resume = passed_on
        run_input = run_input.model_copy(update={"messages": [], "state": {}})
    if resume is not None and is_graph:
        await _add_answers(service, thread, run_input, resume)
    elif resume is not None:
        _add_decisions(run_input, resume, await _waiting_interrupt(service, thread, run_input))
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
