"""Turns the body of a request for a run into a run that can be queued. It needs no HTTP request."""

import time
from typing import NamedTuple
from uuid import UUID

from deephost.frontends.server.agents import Agent
from deephost.frontends.server.assistants import find_assistant
from deephost.frontends.server.errors import ApiError, invalid, unsupported
from deephost.frontends.server.graph_api.bodies import events_of
from deephost.frontends.server.graph_api.resumes import add_resume
from deephost.frontends.server.graph_api.run_bodies import NewRun
from deephost.frontends.server.graph_api.states import read_checkpoint
from deephost.frontends.server.service import Service, owned
from deephost.frontends.server.state.records import Run, RunInput, Thread
from deephost.frontends.server.users import User
from deephost.frontends.server.views import Json
from deephost.frontends.server.webhooks import allowed_url
from deephost.frontends.server.workers.state_files import read_files
from deephost.sdk import langchain_to_openai
from deephost.types.updates import Breakpoints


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
    run_input = _run_input(body, agent)
    if thread_id and body.on_completion == "delete":
        raise unsupported("on_completion 'delete' on a thread of your own", "Delete the thread afterwards.")
    if thread_id and body.if_not_exists == "create":
        thread = owned(await state.add_thread(Thread(thread_id=str(thread_id), owner=owner)), thread_id, user)
    await add_resume(service, thread, agent, body, run_input)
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
