"""What the models were given and what they said, beyond the conversation's own messages."""

import base64
import hashlib
import json
import zlib
from functools import lru_cache
from typing import Any

from pydantic import Field

from deephost.types.record import Record
from deephost.types.results import Message

MAIN = ""
"""In place of a `task` call's id, for the main agent."""


class Prompt(Record):
    """What came with each request, from the one that held `position` messages on."""

    position: int
    system: str
    """A key of `Recording.texts`."""
    tools: str
    """The same, for a JSON list of tools in OpenAI's format."""
    window: int | None = None
    """The model's context window in tokens, if it was known."""

    def says_the_same_as(self, other: "Prompt") -> bool:
        return (self.system, self.tools, self.window) == (other.system, other.tools, other.window)


class Discarded(Record):
    """A reply to the first `position` messages that could not be used. Its calls hold their arguments as text."""

    position: int
    reason: str
    message: Message


class Thread(Record):
    """One conversation: the main agent's, or a subagent's on one task."""

    agent: str
    prompts: list[Prompt] = Field(default_factory=list)
    discarded: list[Discarded] = Field(default_factory=list)
    keep: int = 0
    messages: list[Message] = Field(default_factory=list)
    """A subagent's, after the first `keep` that earlier turns recorded."""


class Recording(Record):
    """Of one turn, or of several added up. `deephost export` writes it out."""

    threads: dict[str, Thread] = Field(default_factory=dict)
    """By the id of the `task` call that started each."""
    texts: dict[str, str] = Field(default_factory=dict)
    """Compressed, as the tools' schemas are larger than most turns."""

    def text(self, key: str) -> str:
        return zlib.decompress(base64.b64decode(self.texts[key])).decode()

    def tools(self, key: str) -> list[dict[str, Any]]:
        return list(json.loads(self.text(key)))


@lru_cache(maxsize=32)
def pack(text: str) -> tuple[str, str]:
    """Compress a text, and return its key and value for `Recording.texts`."""
    data = text.encode()
    return hashlib.sha256(data).hexdigest()[:16], base64.b64encode(zlib.compress(data)).decode()
