"""What has to be read from a streamed reply while its pieces are still apart."""

import json
from collections import defaultdict

from langchain_core.messages import AIMessage, AIMessageChunk, InvalidToolCall
from langchain_core.messages.tool import invalid_tool_call


def reasoning_of(message: AIMessage) -> str:
    blocks = "".join(
        block.get("reasoning", "") for block in message.content_blocks if block["type"] == "reasoning"
    )
    return blocks or str(message.additional_kwargs.get("reasoning_content") or "")


class StreamedCalls:
    """LangChain closes a streamed call's JSON if it was cut off, which would run half a command or file."""

    def __init__(self) -> None:
        self._names: dict[int, str] = {}
        self._arguments = defaultdict[int, list[str]](list)

    def add(self, chunk: AIMessageChunk) -> None:
        for piece in chunk.tool_call_chunks:
            if (index := piece["index"]) is not None:
                self._names.setdefault(index, piece["name"] or "")
                self._arguments[index].append(piece["args"] or "")

    def cut_off(self) -> list[InvalidToolCall]:
        texts = {index: "".join(pieces) for index, pieces in self._arguments.items()}
        return [
            invalid_tool_call(name=self._names[index], args=text)
            for index, text in texts.items()
            if _is_cut(text)
        ]


def _is_cut(text: str) -> bool:
    try:
        # Only the first value, as some servers give every call the same index.
        json.JSONDecoder(strict=False).raw_decode(text.strip() or "{}")
    except (ValueError, RecursionError):
        return True
    return False
