"""Turn a stored history into the messages of one request."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, SystemMessage, ToolCall, ToolMessage

from deephost_adapter.models.requests.content import Block, Content, content_of
from deephost_adapter.models.requests.marks import MARK, OPAQUE, mark_of
from deephost_config.providers import RequestFormat

_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_INVALID_NAME_CHARACTER = re.compile(r"[^A-Za-z0-9_-]")
_CALL_BLOCKS = ("function_call", "tool_call", "invalid_tool_call")


@dataclass
class Rendered:
    """The messages of one request."""

    messages: list[AnyMessage] = field(default_factory=list)
    unseen: list[str] = field(default_factory=list, compare=False)
    """The media that were replaced by notes since this endpoint's last reply."""


def render(history: Sequence[AnyMessage], form: RequestFormat, origin: str) -> Rendered:
    """Convert a history to the format of the endpoint `origin`."""
    renderer = _Renderer(form, origin)
    for message in _with_single_calls(history) if form.single_calls else history:
        renderer.add(message)
    return renderer.finish()


def _with_single_calls(history: Sequence[AnyMessage]) -> Iterator[AnyMessage]:
    """Split replies with several tool calls, so that each call directly precedes its result."""
    later: dict[str | None, ToolCall] = {}
    for index, message in enumerate(history):
        if isinstance(message, AIMessage) and message.tool_calls[1:]:
            later = {call["id"]: call for call in message.tool_calls}
            answered = getattr(history[index + 1], "tool_call_id", None) if index + 1 < len(history) else None
            yield message.model_copy(update={"tool_calls": [later.pop(answered, message.tool_calls[0])]})
            continue
        if not isinstance(message, ToolMessage):
            later = {}
        elif message.tool_call_id in later:
            yield AIMessage("", tool_calls=[later.pop(message.tool_call_id)])
        yield message


class _Renderer:
    """Builds a request message by message, and keeps tool calls paired with their results."""

    def __init__(self, form: RequestFormat, origin: str) -> None:
        self._form = form
        self._origin = origin
        self._out = Rendered()
        self._used_ids: set[str] = set()
        self._open_calls: dict[str | None, ToolCall] = {}
        self._moved_media: list[str | Block] = []

    def add(self, message: AnyMessage) -> None:
        if isinstance(message, ToolMessage):
            self._add_result(message)
            return
        self._close_calls()
        if isinstance(message, AIMessage):
            self._add_reply(message)
        elif isinstance(message, SystemMessage) and all(m.type == "system" for m in self._out.messages):
            self._add_instructions(message)
        elif isinstance(message, HumanMessage) and _is_plain_text(message) and not message.name:
            self._append(message)
        else:  # Few servers take a system message after the first.
            self._append(HumanMessage(self._content(message).value or "(no text)"))

    def finish(self) -> Rendered:
        self._close_calls()
        if self._out.messages and self._out.messages[-1].type == "ai":  # Many endpoints refuse to extend one.
            self._out.messages.append(HumanMessage("(continue)"))
        return self._out

    def _content(self, message: AnyMessage) -> Content:
        content = content_of(message, self._form.media)
        self._out.unseen += content.unseen
        return content

    def _add_instructions(self, message: SystemMessage) -> None:
        earlier = self._out.messages.pop() if self._out.messages else SystemMessage([])
        blocks = [block for block in _blocks(message) if block.get("text", "?").strip()]
        blocks = [*_blocks(earlier), *blocks]
        if blocks:
            plain = all(block.keys() == {"type", "text"} for block in blocks)  # Others mark what to cache.
            self._out.messages.append(SystemMessage(_joined(blocks) if plain else list(blocks)))

    def _add_reply(self, reply: AIMessage) -> None:
        own = mark_of(reply, self._origin) is not None
        if own:
            self._out.unseen.clear()
        text = str(reply.text)
        if not text.strip() and not reply.tool_calls:
            return
        self._open_calls = {call["id"]: self._sendable(call, own) for call in reply.tool_calls}
        update: dict[str, Any] = {
            "name": None,
            "content": text if text.strip() else "",
            "tool_calls": list(self._open_calls.values()),
            "invalid_tool_calls": [],
            "additional_kwargs": {},
        }
        if own:
            extras = reply.additional_kwargs.items()
            update["additional_kwargs"] = {k: v for k, v in extras if k not in (MARK, OPAQUE, "tool_calls")}
            if not isinstance(reply.content, str):
                update["content"] = list(self._own_blocks(reply))
        else:
            update["response_metadata"] = {}
        opaque = self._opaque(reply, own)
        if opaque:
            update["additional_kwargs"][OPAQUE] = opaque
        self._append(reply.model_copy(update=update))

    def _own_blocks(self, reply: AIMessage) -> Iterator[Block]:
        """Yield the content blocks of this endpoint's own reply that are sent back.

        Calls are sent from `tool_calls`, which has their edits. Claude's `tool_use` blocks stay to keep the
        order.
        """
        ids = {call["id"] for call in self._open_calls.values()}
        for block in _blocks(reply):
            kind = block.get("type")
            blank = kind == "text" and not block.get("text", "").strip()
            if not (blank or kind in _CALL_BLOCKS or (kind == "tool_use" and block.get("id") not in ids)):
                yield block

    def _opaque(self, reply: AIMessage, own: bool) -> dict[str, Any]:
        """Return the non-standard fields to send with a reply and with its calls."""
        kept = reply.additional_kwargs.get(OPAQUE, {}) if own and self._form.extra_fields else {}
        of_message = {**self._form.reply_needs, **kept.get("message", {})}
        of_calls = {}
        for index, (stored_id, call) in enumerate(self._open_calls.items()):
            needs = self._form.call_needs if index == 0 else {}
            fields = {**needs, **kept.get("calls", {}).get(stored_id, {})}
            if fields:
                of_calls[call["id"]] = fields
        return {"message": of_message, "calls": of_calls} if of_message or of_calls else {}

    def _sendable(self, call: ToolCall, own: bool) -> ToolCall:
        """Return the call with a valid name, and an id that is unique and valid for the endpoint."""
        call_id = call["id"] or ""
        if self._form.strict_order:
            fits = len(call_id) == 9 and call_id.isalnum()
        else:
            fits = bool(call_id if own else _PORTABLE_ID.fullmatch(call_id))
        if not fits or call_id in self._used_ids:
            call_id = hashlib.sha256(f"{len(self._used_ids)} {call_id}".encode()).hexdigest()[:9]
        self._used_ids.add(call_id)
        return {**call, "id": call_id, "name": _INVALID_NAME_CHARACTER.sub("_", call["name"])[:64] or "_"}

    def _add_result(self, result: ToolMessage) -> None:
        call = self._open_calls.pop(result.tool_call_id, None)
        if call is None:
            return
        if _is_plain_text(result) and (result.tool_call_id, result.name) == (call["id"], call["name"]):
            self._append(result)
            return
        content = self._content(result)
        value = content.value
        if content.media and not self._form.media_in_results:
            self._moved_media += [{"type": "text", "text": f"From {call['name']}:"}, *content.media]
            value = f"{content.text}\n[The media that this gave is in the next user message.]".lstrip()
        update = {"content": value or "(no output)", "tool_call_id": call["id"], "name": call["name"]}
        self._append(result.model_copy(update=update))

    def _close_calls(self) -> None:
        for stored_id in list(self._open_calls):
            self._add_result(ToolMessage("(no result)", tool_call_id=stored_id or "", status="error"))
        if self._moved_media:
            self._append(HumanMessage(self._moved_media))
            self._moved_media = []

    def _append(self, message: AnyMessage) -> None:
        messages = self._out.messages
        if self._form.strict_order:
            before = messages[-1].type if messages else "system"
            if before == message.type == "human":
                earlier = messages.pop()
                both = Content([*_blocks(earlier), *_blocks(message)])
                message = HumanMessage(both.value)
            elif before == "tool" and message.type == "human":
                self._add_bridge()
            elif before in ("system", "ai") and message.type == "ai":
                messages.append(HumanMessage("(continue)"))
        messages.append(message)

    def _add_bridge(self) -> None:
        """Add a filler reply, for an endpoint that refuses a user message after a tool result."""
        needs = {OPAQUE: {"message": dict(self._form.reply_needs), "calls": {}}}
        self._out.messages.append(AIMessage("Noted.", additional_kwargs=needs))


def _is_plain_text(message: AnyMessage) -> bool:
    """Whether the content is a non-blank string, which can be sent without a copy."""
    return isinstance(message.content, str) and bool(message.content.strip())


def _blocks(message: AnyMessage) -> list[Block]:
    parts = [message.content] if isinstance(message.content, str) else message.content
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]


def _joined(blocks: Sequence[Block]) -> str:
    if len(blocks) == 1:
        return str(blocks[0]["text"])
    return "\n\n".join(block["text"].strip("\n") for block in blocks)
