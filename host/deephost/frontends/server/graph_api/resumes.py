"""Turns a request's `command.resume` into decisions for what waits on its thread."""

import re
from typing import Any

from deephost.frontends.server.agents import Agent
from deephost.frontends.server.errors import conflict, invalid
from deephost.frontends.server.graph_api.run_bodies import NewRun
from deephost.frontends.server.graph_api.states import States
from deephost.frontends.server.service import Service
from deephost.frontends.server.state.records import Checkpoint, RunInput, Thread
from deephost.frontends.server.views import Json, calls_among, interrupt_id, question_id, serialize_interrupts
from deephost.types.updates import BREAKPOINT

_ID = re.compile("[0-9a-f]{32}")


async def add_resume(
    service: Service, thread: Thread, agent: Agent, body: NewRun, run_input: RunInput
) -> None:
    """Add the decisions of a request that answers an interrupt. Raises if that one is not waiting."""
    resume = body.command.resume
    passed_on = await _answers_from_caller(service, thread, body) if resume is None else None
    if passed_on:
        resume = passed_on
        run_input.messages = []
        run_input.state = {}
    if resume is not None and agent.config.extensions.graph:
        await _add_answers(service, thread, run_input, resume)
    elif resume is not None:
        _add_decisions(run_input, resume, await _waiting_interrupt(service, thread, run_input))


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
