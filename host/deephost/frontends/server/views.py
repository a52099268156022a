"""A conversation as LangGraph's clients see it: LangChain's messages, and approvals as an interrupt."""

import base64
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from deephost import Approval, Todo
from deephost.frontends.server.agents import Agent
from deephost.frontends.server.state.records import Thread
from deephost.types.content import text_of

Json = dict[str, Any]


def attachments_in(message: Mapping[str, Any]) -> list[Json]:
    parts = message["content"] if message["role"] == "human" else ()
    return [part for part in parts if isinstance(part, dict) and part.get("type") == "attachment"]


async def serialize_messages(
    agent: Agent, thread: Thread, messages: Iterable[Mapping[str, Any]]
) -> list[Json]:
    """With the bytes of their attachments."""
    shown = []
    for message in messages:
        if files := attachments_in(message):
            blocks = [_block(file, await agent.attachment(thread, file["key"])) for file in files]
            message = {**message, "content": [{"type": "text", "text": text_of(message)}, *blocks]}
        shown.append(serialize_message(message))
    return shown


def _block(file: Json, data: bytes) -> Json:
    """LangChain's Python and JavaScript sides name the same fields differently."""
    return {
        "type": "image" if file["media_type"].startswith("image/") else "file",
        "source_type": "base64",
        "data": base64.b64encode(data).decode(),
        "mime_type": file["media_type"],
        "mimeType": file["media_type"],
        "metadata": {"name": file["name"], "filename": file["name"]},
    }


def serialize_message(message: Mapping[str, Any]) -> Json:
    shown = {
        "type": message["role"],
        "id": message["id"],
        "content": message["content"],
        "name": message.get("name"),
        "additional_kwargs": {"reasoning_content": message["reasoning"]} if message.get("reasoning") else {},
        "response_metadata": message.get("response_metadata", {}),
    }
    if message["role"] == "ai":
        calls = message.get("tool_calls", [])
        shown.update(tool_calls=calls, invalid_tool_calls=[], usage_metadata=message.get("usage"))
    elif message["role"] == "tool":
        shown.update(tool_call_id=message["tool_call_id"], status=message["status"], artifact=None)
    return shown


def serialize_values(
    messages: Sequence[Json], todos: Sequence[Todo] = (), structured: Json | None = None
) -> Json:
    values: Json = {"messages": messages}
    if todos:
        values["todos"] = [todo.to_mapping() for todo in todos]
    if structured is not None:
        values["structured_response"] = structured
    return values


def interrupt_id(approvals: Sequence[Approval]) -> str | None:
    ids = " ".join(approval.id for approval in approvals)
    return hashlib.sha256(ids.encode()).hexdigest()[:32] if ids else None


def serialize_interrupts(approvals: Sequence[Approval]) -> list[Json]:
    """All the calls that wait make one interrupt, as they are decided together."""
    requests = [
        {"name": call.tool, "args": call.args, "description": call.description or f"Run {call.tool}?"}
        for call in approvals
    ]
    reviews = [
        {"action_name": call.tool, "allowed_decisions": call.allowed_decisions}
        | ({"args_schema": call.args_schema} if call.args_schema else {})
        for call in approvals
    ]
    value = {"action_requests": requests, "review_configs": reviews}
    return [{"id": interrupt_id(approvals), "value": value}] if approvals else []


def with_interrupts(values: Json, approvals: Sequence[Approval]) -> Json:
    return {**values, "__interrupt__": serialize_interrupts(approvals)} if approvals else values
