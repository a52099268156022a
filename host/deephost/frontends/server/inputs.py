"""A user's messages in OpenAI's format, as the text and attachments that a turn takes."""

import base64
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from deephost.frontends.server.errors import invalid, unsupported
from deephost.sdk import InputScreen

_DATA_URL = re.compile(r"data:([^;,]*)[^,]*;base64,")


class Input(NamedTuple):
    text: str
    attachments: list[dict[str, Any]]
    message_id: str | None


def read_input(messages: Sequence[Mapping[str, Any]]) -> Input:
    """Several messages become one, with the id of the last."""
    texts, attachments = [], []
    for message in messages:
        content = message.get("content")
        for part in content if isinstance(content, list) else [{"type": "text", "text": content}]:
            match part:
                case {"type": "text", "text": str(text)}:
                    texts.append(text)
                case {"type": "image_url", "image_url": {"url": str(url), **file}}:
                    attachments.append(_attachment(url, file.get("filename")))
                case {"type": "file", "file": {"file_data": str(url), **file}}:
                    attachments.append(_attachment(url, file.get("filename")))
                case {"type": str(kind)} if kind not in ("text", "image_url"):
                    raise unsupported(
                        f"this {kind!r:.40} part", "Send text, or an image or a file as base64."
                    )
                case _:
                    raise invalid(
                        "A message's content must be text, or a list of text, image and file parts."
                    )
    message_id = messages[-1].get("id")
    if message_id is not None and not (isinstance(message_id, str) and len(message_id) <= 200):
        raise invalid("A message's id must be text of at most 200 characters.")
    return Input("\n\n".join(texts), attachments, message_id or None)


def screen_message(message: Mapping[str, Any], screen: InputScreen) -> dict[str, Any]:
    """Fit to be stored in the queue. Raises for a user's message that no turn would take."""
    if message.get("role") != "user":
        return screen.hide_secrets(dict(message))
    given = read_input([message])
    contents = screen.check(given.text, given.attachments)
    # Files are put in afterwards, as their base64 may spell a short secret by chance.
    parts = [
        _file_part(screen.hide_secrets({**file, "data": None}), data)
        for file, data in zip(given.attachments, contents, strict=True)
    ]
    hidden = screen.hide_secrets({**message, "content": given.text})
    if parts:
        hidden["content"] = [{"type": "text", "text": hidden["content"]}, *parts] if given.text else parts
    return hidden


def _file_part(file: Mapping[str, Any], data: bytes) -> dict[str, Any]:
    url = f"data:{file['media_type']};base64,{base64.b64encode(data).decode()}"
    if file["media_type"].startswith("image/"):
        return {"type": "image_url", "image_url": {"url": url, "filename": file["name"]}}
    return {"type": "file", "file": {"file_data": url, "filename": file["name"]}}


def _attachment(url: str, name: object) -> dict[str, Any]:
    if not (match := _DATA_URL.match(url)):
        raise unsupported("a file given by its URL or path", "The server fetches nothing: send it as base64.")
    try:
        data = base64.b64decode("".join(url[match.end() :].split()), validate=True)
    except ValueError:
        raise invalid("A file's data is not base64.") from None
    return {"data": data, "media_type": match[1], "name": name if isinstance(name, str) else None}
