"""Turns a request's user messages into a turn's input, and redacts them before they are queued."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from deephost.frontends.server.errors import invalid
from deephost.sdk import InputScreen, Media, read_content, to_openai_part

_MAX_ID_LENGTH = 200


class Input(NamedTuple):
    text: str
    attachments: list[dict[str, Any]]
    message_id: str | None


def read_input(messages: Sequence[Mapping[str, Any]]) -> Input:
    """Join user messages into one input, which has the id of the last."""
    texts = []
    attachments = []
    for message in messages:
        for part in read_content(message.get("content")):
            if isinstance(part, str):
                texts.append(part)
            else:
                attachments.append({"data": part.decode(), "media_type": part.media_type, "name": part.name})
    message_id = messages[-1].get("id")
    if message_id is not None and not (isinstance(message_id, str) and len(message_id) <= _MAX_ID_LENGTH):
        raise invalid(f"A message's id must be text of at most {_MAX_ID_LENGTH} characters.")
    return Input("\n\n".join(texts), attachments, message_id or None)


def screen_messages(messages: Sequence[Mapping[str, Any]], screen: InputScreen) -> list[dict[str, Any]]:
    """Return the messages without secrets, in OpenAI's format. Raises for one that no turn would take."""
    return [
        _screen_message(message, screen, is_last=number == len(messages))
        for number, message in enumerate(messages, 1)
    ]


def _screen_message(message: Mapping[str, Any], screen: InputScreen, is_last: bool) -> dict[str, Any]:
    if message.get("role") != "user":
        return screen.hide_secrets(dict(message))
    given = read_input([message])
    # A history may hold audio, though a turn's attachments may not.
    checked = [file for file in given.attachments if is_last or not _is_audio(file)]
    for file, data in zip(checked, screen.check(given.text, checked), strict=True):
        file["data"] = data
    redacted = screen.hide_secrets({**message, "content": given.text})
    # Files are added after redaction, as their base64 may spell a short secret by chance.
    parts = [_file_part(file, screen) for file in given.attachments]
    if parts:
        text = [to_openai_part(redacted["content"])] if given.text else []
        redacted["content"] = [*text, *parts]
    return redacted


def _is_audio(file: Mapping[str, Any]) -> bool:
    """Whether a file is declared as audio and is binary. Text is always redacted, whatever its label."""
    return file["media_type"].startswith("audio/") and b"\0" in file["data"]


def _file_part(file: Mapping[str, Any], screen: InputScreen) -> dict[str, Any]:
    part = to_openai_part(Media.from_bytes(screen.hide_secrets(file["media_type"]), file["data"]))
    # OpenAI's format names only files, but any attachment has a name.
    part[part["type"]]["filename"] = screen.hide_secrets(file["name"]) or None
    return part
