"""Converts a turn to a Chat Completions response. The agent's tool calls and subagents are left out."""

import time
from typing import Any

from deephost.runtime.messages.answers import Answer
from deephost.types.events import ReasoningEvent, RetryEvent, StreamEvent, TextEvent

Chunk = dict[str, Any]

_FINISH_REASONS = {"length": "length", "content_filter": "content_filter", "refusal": "content_filter"}


class Completion:
    """Builds the response for one turn, as chunks or whole."""

    def __init__(self, name: str, model: str) -> None:
        self._head = {"id": f"chatcmpl-{name}", "created": int(time.time()), "model": model}
        self._role = {"role": "assistant"}
        self._message_id: str | None = None
        self._pieces: list[str] = []
        """The text chunks of the latest reply that had any."""

    def chunks_for(self, event: StreamEvent) -> list[Chunk]:
        """Convert an event. Sent text cannot be taken back, so each reply or retry starts a new paragraph."""
        if event.parent_id is None:
            if isinstance(event, ReasoningEvent):
                return [self._chunk({"reasoning_content": event.text})]
            if isinstance(event, TextEvent):
                return [self._text(event.text, event.message_id)]
            if isinstance(event, RetryEvent):
                self._message_id = None
        return []

    def last_chunks(self, answer: Answer) -> list[Chunk]:
        """Return the chunks that end the stream, with as much of the answer as has not been sent."""
        rest = answer.rest_after("".join(self._pieces))
        chunks = []
        if rest is None:
            chunks.append(self._text(answer.text, "response"))
        elif rest:
            chunks.append(self._chunk({"content": rest}))
        return [*chunks, self._chunk({}, _finish_reason(answer))]

    def usage_chunk(self, answer: Answer) -> Chunk:
        return {**self._head, "object": "chat.completion.chunk", "choices": [], "usage": _usage(answer)}

    def whole(self, answer: Answer) -> dict[str, Any]:
        message = {"role": "assistant", "content": answer.text, "refusal": None}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": _finish_reason(answer)}
        head = {**self._head, "created": int(answer.ended_at)}  # The same for a repeated request.
        return {**head, "object": "chat.completion", "choices": [choice], "usage": _usage(answer)}

    def _text(self, text: str, message_id: str) -> Chunk:
        gap = ""
        if message_id != self._message_id:
            gap = "\n\n" if self._pieces else ""
            self._pieces = []
            self._message_id = message_id
        self._pieces.append(text)
        return self._chunk({"content": gap + text})

    def _chunk(self, delta: dict[str, str], finish_reason: str | None = None) -> Chunk:
        choice = {"index": 0, "delta": {**self._role, **delta}, "finish_reason": finish_reason}
        self._role = {}
        return {**self._head, "object": "chat.completion.chunk", "choices": [choice]}


def _finish_reason(answer: Answer) -> str:
    return _FINISH_REASONS.get(answer.finish_reason or "", "stop")


def _usage(answer: Answer) -> dict[str, Any]:
    usage = answer.usage
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_input_tokens},
    }
