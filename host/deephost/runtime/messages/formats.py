"""Converts whole messages: stored ones to OpenAI's and LangChain's formats, and LangChain's to OpenAI's."""

import base64
import json
from collections.abc import Mapping
from typing import Any

from deephost.runtime.messages.parts import MessageError, UnsupportedMessageError
from deephost.types.content import Attachment
from deephost.types.updates import REMOVE

_OPENAI_ROLES = {
    **dict.fromkeys(("user", "human", "HumanMessage"), "user"),
    **dict.fromkeys(("assistant", "ai", "AIMessage", "AIMessageChunk"), "assistant"),
    **dict.fromkeys(("system", "developer", "SystemMessage"), "system"),
    **dict.fromkeys(("tool", "ToolMessage"), "tool"),
    **dict.fromkeys((REMOVE, "RemoveMessage"), REMOVE),
}


def to_openai_message(message: Mapping[str, Any], content: str | list[dict[str, Any]]) -> dict[str, Any]:
    """Convert a stored message. The caller gives the `content`, as attachments are stored apart."""
    optional = {
        "reasoning_content": message.get("reasoning"),
        "tool_calls": [_to_openai_call(call) for call in message.get("tool_calls", ())],
        "tool_call_id": message.get("tool_call_id"),
    }
    return {
        "role": _OPENAI_ROLES.get(message["role"], message["role"]),
        "content": content,
        **{name: value for name, value in optional.items() if value},
    }


def _to_openai_call(call: Any) -> Any:
    match call:
        case {"name": name, "args": args, "id": call_id}:
            arguments = args if isinstance(args, str) else json.dumps(args, ensure_ascii=False)
            return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
    return call  # It is in OpenAI's format already, or the reader of the history will refuse it.


def langchain_to_openai(given: Any) -> dict[str, Any]:
    """Convert a message in any of the forms that LangChain's clients send.

    A user's parts stay as they are, since `read_part` takes both formats. Other roles keep only their text.
    """
    match given:
        case str():
            return {"role": "user", "content": given}
        case [str(role), content]:
            return langchain_to_openai({"role": role, "content": content})
        case {"type": "constructor", "id": [*_, str(role)], "kwargs": dict(fields)}:
            return langchain_to_openai({**fields, "type": None, "role": role})
        case {"role": str(kind)} | {"type": str(kind)}:
            if kind not in _OPENAI_ROLES:
                raise UnsupportedMessageError(f"deephost does not support messages of the type {kind!r:.40}")
        case _:
            raise MessageError('it needs a "role" or a "type", and a "content"')
    if not isinstance(given.get("id"), str | None):
        raise MessageError("its id must be text")
    role = _OPENAI_ROLES[kind]
    content = given.get("content")
    if role != "user" and isinstance(content, list):
        content = [part for part in content if not isinstance(part, dict) or part.get("type") == "text"]
    message = {"role": role, "content": content, "id": given.get("id")}
    if given.get("name"):
        message["name"] = given["name"]
    if role == "tool":
        message["tool_call_id"] = given.get("tool_call_id")
    elif isinstance(given.get("tool_calls"), list):
        message["tool_calls"] = [_to_openai_call(call) for call in given["tool_calls"]]
    return message


def to_langchain_message(message: Mapping[str, Any]) -> dict[str, Any]:
    """Convert a stored message to the JSON of a LangChain message."""
    converted = {
        "type": message["role"],
        "id": message["id"],
        "content": message["content"],
        "name": message.get("name"),
        "additional_kwargs": {"reasoning_content": message["reasoning"]} if message.get("reasoning") else {},
        "response_metadata": message.get("response_metadata", {}),
    }
    if message["role"] == "ai":
        calls = message.get("tool_calls", [])
        converted.update(tool_calls=calls, invalid_tool_calls=[], usage_metadata=message.get("usage"))
    elif message["role"] == "tool":
        converted.update(tool_call_id=message["tool_call_id"], status=message["status"], artifact=None)
    return converted


def to_langchain_block(file: Attachment, data: bytes) -> dict[str, Any]:
    """Convert an attachment to a content block, with both Python's and JavaScript's names for its fields."""
    return {
        "type": "image" if file.media_type.startswith("image/") else "file",
        "source_type": "base64",
        "data": base64.b64encode(data).decode(),
        "mime_type": file.media_type,
        "mimeType": file.media_type,
        "metadata": {"name": file.name, "filename": file.name},
    }
