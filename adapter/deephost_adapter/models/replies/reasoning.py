"""A reply's reasoning, wherever the provider put it."""

from langchain_core.messages import AIMessage

OPENING, CLOSING = "<think>", "</think>"


def reasoning_of(message: AIMessage) -> str:
    if text := message.additional_kwargs.get("reasoning_content"):
        return str(text)
    blocks = () if isinstance(message.content, str) else message.content_blocks
    return "".join(block.get("reasoning") or "" for block in blocks if block["type"] == "reasoning")


class ThinkTags:
    """Parts a text that starts with `<think>`, as it does where a server has no parser for its model's reasoning."""

    def __init__(self) -> None:
        self._place = "start"
        self._held = ""

    def split(self, piece: str, *, last: bool = False) -> tuple[str, str]:
        """The reasoning and the answer in the next piece. What may be half a tag is held back."""
        text, self._held, reasoning = self._held + piece, "", ""
        if self._place == "start":
            if text.lstrip().startswith(OPENING):
                self._place, text = "inside", text.lstrip().removeprefix(OPENING)
            elif OPENING.startswith(text.lstrip()) and not last:
                self._held, text = text, ""
            else:
                self._place = "answer"
        if self._place == "inside":
            reasoning, closed, text = text.partition(CLOSING)
            if closed:
                self._place = "after"
            elif not last and (tag := reasoning.rfind("<")) >= 0 and CLOSING.startswith(reasoning[tag:]):
                reasoning, self._held = reasoning[:tag], reasoning[tag:]
        if self._place == "after" and (text := text.lstrip()):
            self._place = "answer"
        return reasoning, text


def move_tagged_reasoning(message: AIMessage) -> None:
    if not isinstance(written := message.content, str):
        return
    reasoning, message.content = ThinkTags().split(written, last=True)
    if message.content != written:
        extra = message.additional_kwargs
        extra["reasoning_content"] = reasoning_of(message) + reasoning
        # Some models do worse unless they see their own tags again.
        extra.setdefault("opaque", {}).setdefault("message", {})["content"] = written
