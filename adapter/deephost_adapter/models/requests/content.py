"""Converts the content of an input or a tool result to text and media that an endpoint accepts."""

import base64
import binascii
import json
import mimetypes
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from langchain_core.messages import AnyMessage, HumanMessage

from deephost_config.text import decode_text

Block = dict[str, Any]

MEDIA_KINDS = ("image", "audio", "video", "file")
_TEXT_TYPES = ("text/*", "application/json", "application/xml", "application/yaml", "*+json", "*+xml")
_CANONICAL_TYPES = {"image/jpg": "image/jpeg", "audio/x-wav": "audio/wav", "audio/mp3": "audio/mpeg"}


@dataclass
class Content:
    """A message's content, converted for one endpoint."""

    blocks: list[Block] = field(default_factory=list)
    """Text and media, in their order."""
    unseen: list[str] = field(default_factory=list)
    """The names of the media that were replaced by notes."""

    @property
    def media(self) -> list[Block]:
        return [block for block in self.blocks if block["type"] != "text"]

    @property
    def text(self) -> str:
        return "\n".join(block["text"] for block in self.blocks if block["type"] == "text")

    @property
    def value(self) -> str | list[str | Block]:
        """The content for a message: a string if possible, since not every server accepts a list."""
        return list(self.blocks) if self.media else self.text

    def add_text(self, text: str) -> None:
        if text.strip():
            self.blocks.append({"type": "text", "text": text})


def content_of(
    message: AnyMessage, accepted: Sequence[str], why: str = "as this model cannot take it"
) -> Content:
    """Convert a message's content. Media that match no `accepted` pattern become a note with `why`."""
    content = Content()
    if isinstance(message.content, str):
        content.add_text(message.content)
        return content
    for block in map(dict, message.content_blocks):
        if block["type"] == "text":
            content.add_text(str(block.get("text") or ""))
        elif block["type"] in (*MEDIA_KINDS, "text-plain"):
            _add_data(content, block, message, accepted, why)
        else:
            content.add_text(json.dumps(block.get("value", block), ensure_ascii=False, default=str))
    return content


def _add_data(content: Content, block: Block, message: AnyMessage, accepted: Sequence[str], why: str) -> None:
    media_type = str(block.get("mime_type") or "").partition(";")[0].strip().lower()
    media_type = _CANONICAL_TYPES.get(media_type, media_type)
    name = (
        block.get("filename")
        or block.get("title")
        or (block.get("extras") or {}).get("filename")
        or message.additional_kwargs.get("read_file_path")
    )
    label = f"{name or 'a file'} ({media_type or block['type']})"
    text = _text_in(block, media_type)
    url = block.get("url")
    if text is not None:
        content.add_text(f"[Content of {label}]\n{text}")
    elif block.get("base64") and matches_type(accepted, media_type):
        content.blocks.append(_media_block(block["base64"], media_type, name))
    elif not url:
        content.unseen.append(label)
        content.add_text(f"[Not shown, {why}: {label}]")
    elif _is_fetchable_image(block, message) and matches_type(accepted, media_type or "image/png"):
        content.blocks.append({"type": "image", "url": url})
    else:
        content.add_text(f"[Link to {label}: {url}]")


def _is_fetchable_image(block: Block, message: AnyMessage) -> bool:
    """Whether the block is a user's image URL. A tool's URL may be out of the provider's reach."""
    by_user = isinstance(message, HumanMessage)
    return by_user and block["type"] == "image" and str(block["url"]).startswith(("https://", "http://"))


def _text_in(block: Block, media_type: str) -> str | None:
    text = block.get("text")
    if isinstance(text, str):
        return text
    if not block.get("base64") or not (
        block["type"] == "text-plain" or matches_type(_TEXT_TYPES, media_type)
    ):
        return None
    try:
        return decode_text(base64.b64decode(block["base64"]))
    except (binascii.Error, UnicodeError):
        return None


def _media_block(data: str, media_type: str, name: str | None) -> Block:
    kind = media_type.partition("/")[0]
    if kind in MEDIA_KINDS:
        return {"type": kind, "base64": data, "mime_type": media_type}
    # OpenAI wants a file to have a name.
    filename = (name or f"file{mimetypes.guess_extension(media_type) or ''}").rpartition("/")[2]
    return {"type": "file", "base64": data, "mime_type": media_type, "filename": filename}


def matches_type(patterns: Sequence[str], media_type: str) -> bool:
    return any(fnmatchcase(media_type, pattern) for pattern in patterns)
