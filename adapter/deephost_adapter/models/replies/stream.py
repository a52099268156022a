"""Follows a streamed reply chunk by chunk, before LangChain merges the chunks."""

import json

from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.messages.tool import invalid_tool_call

from deephost_adapter.models.replies.finish_reasons import CLOSED_EARLY, raw_finish_reason
from deephost_adapter.models.replies.reasoning import ThinkTags, reasoning_of


class StreamedReply:
    """Separates a stream's reasoning from its text, and detects truncation."""

    def __init__(self) -> None:
        self._tags = ThinkTags()
        self._calls: list[tuple[str, list[str]]] = []
        self._open: dict[int | None, tuple[str | None, list[str]]] = {}
        self.length = 0
        """The characters so far, of text, reasoning and arguments."""

    def add(self, chunk: AIMessageChunk) -> tuple[str, str]:
        """Add a chunk. Returns the reasoning and the text to show for it."""
        self.length += len(chunk.text) + len(reasoning_of(chunk))
        for piece in chunk.tool_call_chunks:
            self.length += len(piece["args"] or "")
            index = piece["index"]
            call_id = piece["id"]
            # Group them as LangChain does: by index, unless the id differs.
            if (
                index is None
                or index not in self._open
                or (call_id and self._open[index][0] not in (None, call_id))
            ):
                self._open[index] = call_id or None, []
                self._calls.append((piece["name"] or "", self._open[index][1]))
            self._open[index][1].append(piece["args"] or "")
        if not isinstance(chunk.content, str):
            return reasoning_of(chunk), str(chunk.text)
        reasoning, text = self._tags.split(chunk.content, last=chunk.chunk_position == "last")
        return reasoning_of(chunk) + reasoning, text

    def mark_truncated(self, reply: AIMessage, *, signals_end: bool) -> None:
        """Mark truncated tool calls as invalid, and a stream that ended early as failed.

        LangChain completes truncated JSON, which would run half a command or write half a file.
        """
        texts = ((name, "".join(pieces)) for name, pieces in self._calls)
        reply.invalid_tool_calls += [
            invalid_tool_call(name=name, args=text) for name, text in texts if _is_truncated(text)
        ]
        if signals_end and not raw_finish_reason(reply):
            reply.response_metadata["finish_reason"] = CLOSED_EARLY


def _is_truncated(text: str) -> bool:
    try:
        json.loads(text.strip() or "{}", strict=False)
    except (ValueError, RecursionError):
        return True
    return False
