"""What a user's message is made of, in the same form on the wire, in the store and in results."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field

from deephost.types.record import Record
from deephost.types.results import new_id

MAX_ATTACHED_BYTES = 20 * 1024 * 1024
MAX_ATTACHMENTS = 100
"""For one input."""
MAX_TRANSFER_BYTES = 1 << 30
"""For one file that is written to a workspace, or read from it."""


class Attachment(Record):
    """A file that came with an input. Its bytes are stored once, and `Fabric.read_attachment` gives them."""

    type: Literal["attachment"] = "attachment"
    name: str
    media_type: str
    size_bytes: int
    key: str
    """The SHA-256 of the bytes, in hex."""

    @property
    def is_text(self) -> bool:
        return self.media_type.startswith("text/")

    def __str__(self) -> str:
        return f"{self.name} ({self.media_type}, {self.size_bytes:,} bytes)"


def text_for_model(file: Attachment, data: bytes) -> str:
    return f"[Content of {file.name}]\n{data.decode()}"


class UserMessage(Record):
    id: str = Field(default_factory=lambda: new_id("message"))
    text: str = ""
    attachments: list[Attachment] = Field(default_factory=list)

    @property
    def content(self) -> str | list[str | dict[str, Any]]:
        """As it stands in the conversation: the text alone, or a list of parts."""
        if not self.attachments:
            return self.text
        return [{"type": "text", "text": self.text}, *(file.to_mapping() for file in self.attachments)]


def text_of(message: Mapping[str, Any]) -> str:
    content = message["content"]
    if isinstance(content, str):
        return content
    return "".join(part if isinstance(part, str) else part.get("text", "") for part in content)


def attachments_in(content: str | list[Any]) -> list[Attachment]:
    """List the attachments in a user message's content."""
    parts = () if isinstance(content, str) else content
    return [
        Attachment(**part) for part in parts if isinstance(part, dict) and part.get("type") == "attachment"
    ]
