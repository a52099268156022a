"""Converts a turn to a response of OpenAI's Responses API. The agent's tool calls and subagents are left out."""

import itertools
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from deephost.runtime.messages.answers import Answer, Delta
from deephost.types.events import ReasoningEvent, TextEvent

Json = dict[str, Any]

_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter", "refusal": "content_filter"}


class _Kind(NamedTuple):
    """The names in which a reply's item and events differ from those of reasoning."""

    id_prefix: str
    part_event: str
    text_event: str
    index_field: str


_MESSAGE = _Kind("msg", "content_part", "output_text", "content_index")
_REASONING = _Kind("rs", "reasoning_summary_part", "reasoning_summary_text", "summary_index")


@dataclass
class _Item:
    """An output item that is being streamed."""

    kind: _Kind
    id: str
    index: int
    message_id: str
    pieces: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    @property
    def place(self) -> Json:
        return {"item_id": self.id, "output_index": self.index, self.kind.index_field: 0}


class ResponseBuilder:
    """Builds the response for one turn, as events or whole.

    A stream has an item for each reply. The whole has only the last, as clients join all items' text.
    """

    def __init__(self, name: str, model: str, created_at: float, echoed: Mapping[str, Any]) -> None:
        self._name = name
        self._head = {
            "id": f"resp_{name}",
            "object": "response",
            "created_at": int(created_at),
            "model": model,
            "parallel_tool_calls": True,
            "text": {"format": {"type": "text"}},
            "tool_choice": "auto",
            "tools": [],
            **echoed,
        }
        self._sequence = itertools.count()
        self._ids = Counter[str]()
        self._open: dict[_Kind, _Item] = {}

    def without_answer(self, status: str) -> Json:
        empty = {"error": None, "incomplete_details": None, "usage": None}
        return {**self._head, **empty, "status": status, "output": []}

    def failed(self, code: str, message: str) -> Json:
        if code == "cancelled":
            return self.without_answer("cancelled")
        # Clients that validate take only OpenAI's own codes.
        kind = "rate_limit_exceeded" if code == "model_rate_limited" else "server_error"
        return {**self.without_answer("failed"), "error": {"code": kind, "message": f"{code}: {message}"}}

    def whole(self, answer: Answer, item_id: str | None = None) -> Json:
        reason = _INCOMPLETE.get(answer.finish_reason or "")
        status = "incomplete" if reason else "completed"
        item_id = item_id or self._id_for(_MESSAGE, answer.message_id)
        return {
            **self.without_answer(status),
            "completed_at": None if reason else int(answer.ended_at),
            "incomplete_details": {"reason": reason} if reason else None,
            "output": [_item(_MESSAGE, item_id, status, answer.text)],
            "usage": _usage(answer),
        }

    def first_events(self) -> Iterator[Json]:
        yield self._event("created", response=self.without_answer("in_progress"))
        yield self._event("in_progress", response=self.without_answer("in_progress"))

    def events_for(self, delta: Delta) -> Iterator[Json]:
        if isinstance(delta, ReasoningEvent):
            yield from self._write(_REASONING, delta.message_id, delta.text)
            return
        yield from self._close(_REASONING)
        if isinstance(delta, TextEvent):
            yield from self._write(_MESSAGE, delta.message_id, delta.text)
        else:  # Sent text cannot be taken back, so a retry gets another item.
            yield from self._close(_MESSAGE)

    def last_events(self, answer: Answer) -> Iterator[Json]:
        yield from self._close(_REASONING)
        item = self._open.get(_MESSAGE)
        rest = answer.rest_after(item.text) if item else None
        if item is None or rest is None:
            yield from self._close(_MESSAGE)
            yield from self._write(_MESSAGE, answer.message_id, answer.text)
        elif rest:
            yield self._delta(item, rest)
        item = self._open.pop(_MESSAGE)
        response = self.whole(answer, item.id)
        yield from self._done(item, answer.text, response["output"][0])
        yield self._event(response["status"], response=response)

    def failure_events(self, code: str, message: str, details: Mapping[str, Any]) -> Iterator[Json]:
        """Yield an `error`, with `details` added, and then the end of the stream."""
        error = {"type": "error", "code": code, "message": message, "param": None}
        yield {**error, **details, "sequence_number": next(self._sequence)}
        yield self._event("failed", response=self.failed(code, message))

    def _id_for(self, kind: _Kind, message_id: str) -> str:
        """Make an item's id, which is the same in a stream and in the stored response."""
        return f"{kind.id_prefix}_{self._name}{zlib.crc32(message_id.encode()):08x}"

    def _write(self, kind: _Kind, message_id: str, text: str) -> Iterator[Json]:
        if kind not in self._open or self._open[kind].message_id != message_id:
            yield from self._close(kind)
            yield from self._begin(kind, message_id)
        yield self._delta(self._open[kind], text)

    def _begin(self, kind: _Kind, message_id: str) -> Iterator[Json]:
        first_id = self._id_for(kind, message_id)
        item = _Item(kind, f"{first_id}{self._ids[first_id] or ''}", self._ids.total(), message_id)
        self._ids[first_id] += 1
        self._open[kind] = item
        added = _item(kind, item.id, "in_progress", None)
        yield self._event("output_item.added", output_index=item.index, item=added)
        yield self._event(f"{kind.part_event}.added", **item.place, part=_part(kind, ""))

    def _delta(self, item: _Item, text: str) -> Json:
        item.pieces.append(text)
        return self._event(f"{item.kind.text_event}.delta", **item.place, delta=text, logprobs=[])

    def _close(self, kind: _Kind) -> Iterator[Json]:
        """End the open item of a kind, which is not the answer."""
        item = self._open.pop(kind, None)
        if item is None:
            return
        marks = {}
        if kind is _MESSAGE:
            yield self._delta(item, "\n\n")  # For clients that print all text as it comes.
            marks = {"phase": "commentary"}
        yield from self._done(item, item.text, {**_item(kind, item.id, "completed", item.text), **marks})

    def _done(self, item: _Item, text: str, whole: Json) -> Iterator[Json]:
        yield self._event(f"{item.kind.text_event}.done", **item.place, text=text, logprobs=[])
        yield self._event(f"{item.kind.part_event}.done", **item.place, part=_part(item.kind, text))
        yield self._event("output_item.done", output_index=item.index, item=whole)

    def _event(self, name: str, **fields: Any) -> Json:
        return {"type": f"response.{name}", "sequence_number": next(self._sequence), **fields}


def _part(kind: _Kind, text: str) -> Json:
    if kind is _REASONING:
        return {"type": "summary_text", "text": text}
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


def _item(kind: _Kind, item_id: str, status: str, text: str | None) -> Json:
    parts = [] if text is None else [_part(kind, text)]
    if kind is _REASONING:
        return {"type": "reasoning", "id": item_id, "summary": parts}
    return {"type": "message", "id": item_id, "status": status, "role": "assistant", "content": parts}


def _usage(answer: Answer) -> Json:
    usage = answer.usage
    return {
        "input_tokens": usage.input_tokens,
        # The format requires the two counts that deephost does not keep apart.
        "input_tokens_details": {"cached_tokens": usage.cached_input_tokens, "cache_write_tokens": 0},
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": usage.total_tokens,
    }
