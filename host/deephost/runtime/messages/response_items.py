"""Converts the input items of OpenAI's Responses API to messages in the format of Chat Completions."""

from collections.abc import Mapping, Sequence
from typing import Any

from deephost.runtime.messages.parts import MessageError, UnsupportedMessageError, read_content

Json = dict[str, Any]


def reference_in(item: Json) -> str | None:
    """Return the id of the earlier item that this one stands for, if it is a reference."""
    is_reference = item.get("type", "item_reference") == "item_reference" and "role" not in item
    return item["id"] if is_reference and isinstance(item.get("id"), str) else None


def read_items(items: Sequence[Json], replies: Mapping[int, str]) -> list[Json]:
    """Convert items. `replies` has the text of references, by position. Reasoning is left out."""
    messages: list[Json] = []
    for position, item in enumerate(items):
        match item:
            case _ if position in replies:
                messages.append({"role": "assistant", "content": replies[position]})
            case _ if item.get("type") == "reasoning" or reference_in(item) is not None:
                pass
            case {"type": "function_call"}:
                if not messages or messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant", "content": None})
                function = {"name": item.get("name"), "arguments": item.get("arguments")}
                call = {"id": item.get("call_id"), "type": "function", "function": function}
                messages[-1].setdefault("tool_calls", []).append(call)
            case {"type": "function_call_output"}:
                result = {"tool_call_id": item.get("call_id"), "content": item.get("output")}
                messages.append({"role": "tool", **result})
            case {"type": str(kind)} if kind != "message":
                raise UnsupportedMessageError(f"deephost does not support items of the type {kind!r:.40}")
            case {"role": str(role), "content": content}:
                messages.append({"role": role, "content": content})
            case _:
                raise MessageError('it needs a "role" and a "content"')
    return messages


def next_input(messages: Sequence[Json], last_reply: str) -> Json:
    """Join the messages that follow a conversation's last reply into one of the user's.

    A client may have sent that reply again, and all that came before it.
    """
    parts: list[Any] = []
    has_others = False
    for message in messages:
        content = message["content"] or []
        if message["role"] in ("user", "system", "developer"):
            parts += content if isinstance(content, list) else [content]
        elif message["role"] == "assistant" and _text_of(content).strip().endswith(last_reply.strip()):
            parts = []
            has_others = False
        else:
            has_others = True
    if has_others:
        raise UnsupportedMessageError(
            "only the user's and the developer's messages can follow previous_response_id, "
            "so leave that out and send the whole conversation"
        )
    return {"role": "user", "content": parts}


def _text_of(content: Any) -> str:
    return "".join(part for part in read_content(content) if isinstance(part, str))
