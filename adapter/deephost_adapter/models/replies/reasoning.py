"""Extracts a reply's reasoning, wherever the provider put it."""

from langchain_core.messages import AIMessage

OPENING = "<think>"
CLOSING = "</think>"


def reasoning_of(message: AIMessage) -> str:
    text = message.additional_kwargs.get("reasoning_content")
    if text:
        return str(text)
    blocks = () if isinstance(message.content, str) else message.content_blocks
    return "".join(block.get("reasoning") or "" for block in blocks if block["type"] == "reasoning")


class ThinkTags:
    """Splits streamed text that starts with `<think>` into reasoning and answer."""

    def __init__(self) -> None:
        self._state = "start"
        self._buffer = ""

    def split(self, piece: str, *, last: bool = False) -> tuple[str, str]:
        """Return the reasoning and the answer in the next piece. A possible partial tag is buffered."""
        text = self._buffer + piece
        self._buffer = ""
        reasoning = ""
        if self._state == "start":
            if text.lstrip().startswith(OPENING):
                self._state = "inside"
                text = text.lstrip().removeprefix(OPENING)
            elif OPENING.startswith(text.lstrip()) and not last:
                self._buffer = text
                text = ""
            else:
                self._state = "answer"
        if self._state == "inside":
            reasoning, closed, text = text.partition(CLOSING)
            if closed:
                self._state = "after"
            elif not last:
                tag = reasoning.rfind("<")
                if tag >= 0 and CLOSING.startswith(reasoning[tag:]):
                    self._buffer = reasoning[tag:]
                    reasoning = reasoning[:tag]
        if self._state == "after":
            text = text.lstrip()
            if text:
                self._state = "answer"
        return reasoning, text


def move_tagged_reasoning(message: AIMessage) -> None:
    """Move a leading `<think>` block from a message's text to its reasoning, in place."""
    original = message.content
    if not isinstance(original, str):
        return
    reasoning, message.content = ThinkTags().split(original, last=True)
    if message.content != original:
        extra = message.additional_kwargs
        extra["reasoning_content"] = reasoning_of(message) + reasoning
        # Some models do worse unless they see their own tags again.
        extra.setdefault("opaque", {}).setdefault("message", {})["content"] = original
