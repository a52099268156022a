"""Converts `history=`, in the format of OpenAI's Chat Completions, into a new runtime's stored messages."""

import base64
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from deephost.runtime.messages.parts import Media, read_content
from deephost.types.errors import error_for
from deephost.types.inputs import MAX_INPUT_BYTES
from deephost.types.results import Message, new_id
from deephost_config.limits import MAX_DEPTH, depth_of

_ROLES = {"system": "system", "developer": "system", "user": "human", "assistant": "ai", "tool": "tool"}
_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+")


def read_history(history: object) -> list[Message]:
    """Convert and check a history. One that a provider would refuse is refused, as it would fail every turn."""
    if not isinstance(history, Sequence) or isinstance(history, str | bytes):
        raise error_for("config_invalid", 'history= must be a list of {"role": ..., "content": ...}.')
    messages: dict[str, Message] = {}
    unanswered: dict[str, str] = {}
    size = 0
    for index, given in enumerate(history):
        try:
            message = read_message(given, unanswered)
            size += len(json.dumps(message, ensure_ascii=False).encode(errors="replace"))
            if messages.setdefault(message["id"], message) is not message:
                raise ValueError("an earlier message has its id")
        except (TypeError, ValueError, RecursionError) as error:
            raise error_for("config_invalid", f"history[{index}] cannot be used: {error}.") from None
        if size > MAX_INPUT_BYTES:
            raise error_for("input_too_large", "history= is over the limit of 16 MiB. Leave out its start.")
    if unanswered:
        raise error_for("config_invalid", f"history= cannot be used: {_no_result(unanswered)}.")
    return list(messages.values())


def read_message(given: Any, unanswered: dict[str, str]) -> Message:
    """Convert one message, and update `unanswered`, which has the tool's name by the id of each open call."""
    role = _ROLES.get(_field(given, "role", str))
    if role is None:
        raise ValueError(f"its role must be one of {', '.join(_ROLES)}")
    message: Message = {"role": role, "content": _content(given, role)}
    message["id"] = _field(given, "id", str) if given.get("id") else new_id("message")
    if role != "tool" and given.get("name"):
        message["name"] = _field(given, "name", str)
    if role == "tool":
        call_id = _field(given, "tool_call_id", str)
        if call_id not in unanswered:
            raise ValueError(f"no tool call {call_id!r:.80} is waiting for this result")
        return {**message, "tool_call_id": call_id, "name": unanswered.pop(call_id), "status": "success"}
    if unanswered:
        raise ValueError(_no_result(unanswered))
    if given.get("function_call"):
        raise ValueError("give tool_calls in place of the older function_call")
    if role == "ai" and given.get("tool_calls"):
        message["tool_calls"] = list(map(_tool_call, _field(given, "tool_calls", list)))
        unanswered.update((call["id"], call["name"]) for call in message["tool_calls"])
        if len(unanswered) < len(message["tool_calls"]):
            raise ValueError("two of its tool calls have one id")
    return message


def _content(given: Mapping[str, Any], role: str) -> str | list[dict[str, Any]]:
    content = given.get("content")
    if content is None and role == "ai":
        return _field(given, "refusal", str) if given.get("refusal") else ""
    parts = read_content(content)
    texts = [part for part in parts if isinstance(part, str)]
    if len(texts) == len(parts):
        return "\n".join(texts)
    if role != "human":
        raise ValueError("only a user's message can hold more than text")
    return [_block(part) for part in parts]


def _block(part: str | Media) -> dict[str, Any]:
    """Convert a part to the LangChain content block that is stored."""
    if isinstance(part, str):
        return {"type": "text", "text": part}
    data = part.decode()
    if not (data and _MEDIA_TYPE.fullmatch(part.media_type)):
        raise ValueError("a file is empty or has no type, so give it as data:TYPE;base64,DATA")
    block = {"type": part.kind, "base64": base64.b64encode(data).decode(), "mime_type": part.media_type}
    if part.kind == "file" and part.name:
        block["filename"] = part.name
    return block


def _tool_call(call: Any) -> dict[str, Any]:
    function = _field(call, "function", Mapping)
    try:
        args = json.loads(_field(function, "arguments", str) or "{}")
    except json.JSONDecodeError as error:
        raise ValueError(f"a tool call's arguments are not JSON ({error})") from None
    if not isinstance(args, dict) or depth_of(args) > MAX_DEPTH:
        raise ValueError(f"a tool call's arguments must be a JSON object of at most {MAX_DEPTH} levels")
    return {
        "name": _field(function, "name", str),
        "args": args,
        "id": _field(call, "id", str),
        "type": "tool_call",
    }


def _field(parent: Any, name: str, kind: type) -> Any:
    """Return a required field, after checking its type."""
    if not isinstance(parent, Mapping):
        raise ValueError(f"a mapping with {name!r} is needed in place of a {type(parent).__name__}")
    if not isinstance(parent.get(name), kind):
        raise ValueError(f"{name!r} is missing, or is not a {kind.__name__.lower()}")
    return parent[name]


def _no_result(unanswered: Mapping[str, str]) -> str:
    return f"the tool call {next(iter(unanswered))!r:.80} is not followed by its result"
