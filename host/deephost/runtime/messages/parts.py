"""The parts of a message's content: text and media, read from OpenAI's or LangChain's format."""

import base64
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

_BASE64_URL = re.compile(r"data:[^,]*;base64,")
_URL_MEDIA_TYPE = re.compile(r"data:([^;,]*)")
_NAME_KEYS = ("filename", "name", "title")
_OPENAI_AUDIO_FORMATS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mp3": "mp3", "audio/mpeg": "mp3"}


class MessageError(ValueError):
    """A message is malformed. The text is a clause, for the caller to put in a sentence."""


class UnsupportedMessageError(MessageError):
    """A message is well formed, but holds something that deephost does not take."""


class Media(NamedTuple):
    """An image, a sound or another file in a message."""

    media_type: str
    url: str
    name: str = ""

    @classmethod
    def from_base64(cls, media_type: str, data: str, name: str = "") -> "Media":
        return cls(media_type, f"data:{media_type};base64,{data}", name)

    @classmethod
    def from_bytes(cls, media_type: str, data: bytes, name: str = "") -> "Media":
        return cls.from_base64(media_type, base64.b64encode(data).decode(), name)

    @property
    def kind(self) -> str:
        """The type of LangChain's block for it: image, audio or file."""
        major = self.media_type.partition("/")[0]
        return major if major in ("image", "audio") else "file"

    def decode(self) -> bytes:
        """Return the bytes in the data URL. The base64 may be wrapped in lines, or lack its padding."""
        header = _BASE64_URL.match(self.url)
        if not header:
            raise UnsupportedMessageError(
                "a file is given by its URL or path, and deephost fetches nothing, "
                "so give each file as data:TYPE;base64,DATA"
            )
        text = "".join(self.url[header.end() :].split())
        try:
            return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
        except ValueError:
            raise MessageError("a file's data is not base64") from None


def read_content(content: Any) -> list[str | Media]:
    if isinstance(content, str):
        return [content]
    if not isinstance(content, list):
        raise MessageError("its content must be text or a list of parts")
    return [read_part(part) for part in content]


def read_part(part: Any) -> str | Media:
    """Read one part, as OpenAI's clients or LangChain's Python or JavaScript side write it."""
    match part:
        case str(text) | {"type": "refusal", "refusal": str(text)}:
            return text
        case {"type": "text" | "input_text" | "output_text", "text": str(text)}:
            return text
        case {"type": "image_url" | "input_image", "image_url": str(url)}:
            return _from_url(url, "image/*", "")
        case {"type": "input_file", "file_data": str(url)} | {"type": "input_file", "file_url": str(url)}:
            return _from_url(url, "file/*", _name_in(part))
        case {"type": "image_url", "image_url": {"url": str(url)} as image}:
            return _from_url(url, "image/*", _name_in(image))
        case {"type": "file", "file": {"file_data": str(url)} as file}:
            return _from_url(url, "file/*", _name_in(file))
        case {"type": "input_audio", "input_audio": {"format": str(extension), "data": str(data)} as audio}:
            return Media.from_base64(f"audio/{extension}", data, _name_in(audio))
        case {"type": "text-plain", "text": str(text)}:
            return Media.from_bytes("text/plain", text.encode(errors="replace"), _name_in(part))
        case {"type": "image" | "audio" | "video" | "file" | "text-plain" | "input_image" | "input_file"}:
            return _read_langchain_block(part)
        case {"type": "input_text" | "output_text" as kind}:
            raise MessageError(f"a {kind!r} part lacks its 'text'")
        case {"type": "text" | "refusal" | "image_url" | "input_audio" as kind}:
            raise MessageError(f"a {kind!r} part lacks its {kind!r}, or has it in another form")
        case {"type": str(kind)}:
            raise UnsupportedMessageError(
                f"a part's type must be text, image_url, input_audio or file, not {kind!r:.40}"
            )
    raise MessageError("each part of its content must be text, or an object with a type")


def _read_langchain_block(block: Mapping[str, Any]) -> Media:
    media_type = str(block.get("mime_type") or block.get("mimeType") or f"{block['type']}/*")
    if isinstance(block.get("url"), str):
        return _from_url(block["url"], media_type, _name_in(block))
    data = block.get("base64", block.get("data"))
    if not isinstance(data, str):
        raise UnsupportedMessageError(f"this {block['type']!r} part has no data, so give its file as base64")
    return Media.from_base64(media_type, data, _name_in(block))


def _from_url(url: str, default_type: str, name: str) -> Media:
    declared = _URL_MEDIA_TYPE.match(url)
    return Media(declared[1] if declared else default_type, url, name)


def _name_in(part: Mapping[str, Any]) -> str:
    """Find a file's name, which clients put in different places."""
    for place in (part, part.get("metadata"), part.get("extras")):
        if isinstance(place, Mapping):
            for key in _NAME_KEYS:
                if isinstance(place.get(key), str):
                    return str(place[key])
    return ""


def to_openai_part(part: str | Media) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if part.kind == "image":
        return {"type": "image_url", "image_url": {"url": part.url}}
    if part.media_type in _OPENAI_AUDIO_FORMATS and _BASE64_URL.match(part.url):
        audio = {"format": _OPENAI_AUDIO_FORMATS[part.media_type], "data": part.url.partition(",")[2]}
        return {"type": "input_audio", "input_audio": audio}
    return {"type": "file", "file": {"filename": part.name or "file", "file_data": part.url}}
