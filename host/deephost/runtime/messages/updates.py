"""Sorts a client's messages, by their ids, into edits of a conversation and additions to it."""

from collections.abc import Mapping, Sequence
from typing import Any

from deephost.runtime.messages.history import read_message
from deephost.runtime.messages.parts import MessageError
from deephost.types.content import text_of
from deephost.types.results import Message
from deephost.types.updates import ALL_MESSAGES, REMOVE, StateUpdate


def read_update(given: Sequence[Mapping[str, Any]], conversation: Sequence[Message]) -> StateUpdate:
    """Convert messages in OpenAI's format to an update. Those that the conversation has already are left out."""
    known = {message["id"]: message for message in conversation}
    tools = {call["id"]: call["name"] for message in conversation for call in message.get("tool_calls", ())}
    edits: dict[str, Message] = {}
    added: dict[str, Message] = {}
    for each in given:
        name = each.get("id") or ""
        if each.get("role") != REMOVE:
            message = _read(each, tools)
            if name not in known:
                added[message["id"]] = message
            elif _gist(message) != _gist(known[name]):
                edits[name] = message
        elif name == ALL_MESSAGES:
            known, added = {}, {}
            edits = {name: {"role": REMOVE, "id": name}}
        elif name in known:
            del known[name]
            edits[name] = {"role": REMOVE, "id": name}
        elif added.pop(name, None) is None:
            raise MessageError(f"there is no message {name!r:.80} to remove")
    return StateUpdate(edits=list(edits.values()), messages=list(added.values()))


def _read(given: Mapping[str, Any], tools: dict[str, str]) -> Message:
    """Convert one message. `tools` has the tool's name by the id of each call so far, and gets the new ones."""
    call_id = given.get("tool_call_id")
    answered = {call_id: tools[call_id]} if isinstance(call_id, str) and call_id in tools else {}
    try:
        message = read_message(given, answered)
    except MessageError:
        raise
    except (TypeError, ValueError, RecursionError) as error:
        raise MessageError(str(error)) from None
    tools.update(answered)
    return message


def _gist(message: Message) -> tuple[Any, ...]:
    """Return what survives a trip through a client, which may split a text into parts or join them."""
    calls = [(call["id"], call["name"], call["args"]) for call in message.get("tool_calls", ())]
    content = message["content"]
    is_plain = isinstance(content, str)
    files = 0 if is_plain or message["role"] != "human" else sum(part["type"] != "text" for part in content)
    return message["role"], text_of(message).replace("\n", ""), calls, files
