"""Converts an editor's prompt to a text and attachments."""

import base64
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from acp import schema

from deephost.frontends.acp.errors import invalid_params
from deephost.frontends.acp.workspace import EditorWorkspace

Block = (
    schema.TextContentBlock
    | schema.ImageContentBlock
    | schema.AudioContentBlock
    | schema.ResourceContentBlock
    | schema.EmbeddedResourceContentBlock
)


def read_prompt(blocks: Sequence[Block], folder: EditorWorkspace) -> tuple[str, list[Any]]:
    """Return a prompt's text and attachments.

    A mentioned file stays in its sentence, under the agent's path for it.
    """
    text = ""
    attachments: list[Any] = []
    for block in blocks:
        match block:
            case schema.TextContentBlock():
                part = block.text
            case schema.ImageContentBlock():
                name = _display_name(block.uri, folder) if block.uri else None
                attachments.append({"name": name, "data": _decode(block.data)})
                continue
            case schema.EmbeddedResourceContentBlock(resource=resource):
                part = _display_name(resource.uri, folder)
                if isinstance(resource, schema.TextResourceContents):
                    attachments.append({"name": part, "data": resource.text.encode(errors="replace")})
                else:
                    attachments.append({"name": part, "data": _decode(resource.blob)})
            case schema.ResourceContentBlock():
                part = _display_name(block.uri, folder)
                file = _local_path(block.uri)
                if (
                    file and not folder.agent_path(file) and os.path.isfile(file)
                ):  # Its tools cannot reach it.
                    attachments.append(file)
            case _:
                raise invalid_params("This agent takes text, images and files, but no audio.")
        needs_space = text[-1:].strip() and part[:1].strip()
        text += f" {part}" if needs_space else part
    return text, attachments


def _local_path(uri: str) -> Path | None:
    if not uri.startswith(("file:///", "file://localhost/")):
        return None
    return Path(unquote(urlsplit(uri).path))


def _display_name(uri: str, folder: EditorWorkspace) -> str:
    """Return the agent's path for a file URI, with the selected lines. Any other URI stays as it is."""
    file = _local_path(uri)
    if file is None:
        return uri
    path = folder.agent_path(file) or file
    selection = urlsplit(uri).fragment
    return f"{path}#{selection}" if selection else str(path)


def _decode(data: str) -> bytes:
    try:
        return base64.b64decode("".join(data.split()), validate=True)
    except ValueError:
        raise invalid_params("An image or a file in the prompt is not valid base64.") from None
