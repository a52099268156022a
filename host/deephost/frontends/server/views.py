"""Serializes a conversation for LangGraph's clients: its messages, and its approvals as an interrupt."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from deephost.frontends.server.agents import Agent
from deephost.frontends.server.state.records import Thread
from deephost.sdk import to_langchain_block, to_langchain_message
from deephost.types.content import attachments_in, text_of
from deephost.types.results import Approval, Todo

Json = dict[str, Any]


async def serialize_messages(
    agent: Agent, thread: Thread, messages: Iterable[Mapping[str, Any]]
) -> list[Json]:
    """Convert stored messages to LangChain's format, with the bytes of their attachments."""
    converted = []
    for message in messages:
        files = attachments_in(message["content"]) if message["role"] == "human" else []
        if files:
            blocks = [to_langchain_block(file, await agent.attachment(thread, file.key)) for file in files]
            message = {**message, "content": [{"type": "text", "text": text_of(message)}, *blocks]}
        converted.append(to_langchain_message(message))
    return converted


def serialize_values(
    messages: Sequence[Json], todos: Sequence[Todo], structured: Json | None, state: Mapping[str, Any]
) -> Json:
    values: Json = {**state, "messages": messages}
    if todos:
        values["todos"] = [todo.to_mapping() for todo in todos]
    if structured is not None:
        values["structured_response"] = structured
    return values


def interrupt_id(approvals: Sequence[Approval]) -> str | None:
    """Derive an interrupt's id from its approvals. Returns None if there are none."""
    ids = " ".join(approval.id for approval in approvals)
    return hashlib.sha256(ids.encode()).hexdigest()[:32] if ids else None


def serialize_interrupts(approvals: Sequence[Approval]) -> list[Json]:
    """Serialize what waits: each `interrupt()` of a graph, and one interrupt for all the calls."""
    questions = [{"id": question_id(each), "value": each.value} for each in approvals if each.is_interrupt]
    return [*questions, *_serialize_calls(calls_among(approvals))]


def question_id(approval: Approval) -> str:
    """Return the id that LangGraph gave an `interrupt()`. A calling graph takes no other form as an id."""
    return approval.id.partition("-")[0]


def calls_among(approvals: Sequence[Approval]) -> list[Approval]:
    return [approval for approval in approvals if not approval.is_interrupt]


def _serialize_calls(approvals: Sequence[Approval]) -> list[Json]:
    requests = [
        {"name": call.tool, "args": call.args, "description": call.description or f"Run {call.tool}?"}
        for call in approvals
    ]
    reviews = []
    for call in approvals:
        review: Json = {"action_name": call.tool, "allowed_decisions": call.allowed_decisions}
        if call.args_schema:
            review["args_schema"] = call.args_schema
        reviews.append(review)
    value = {"action_requests": requests, "review_configs": reviews}
    return [{"id": interrupt_id(approvals), "value": value}] if approvals else []


def with_interrupts(values: Json, approvals: Sequence[Approval]) -> Json:
    return {**values, "__interrupt__": serialize_interrupts(approvals)} if approvals else values
