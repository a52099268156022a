"""Read and check the files that come with an input."""

import hashlib
import os
import re
import stat
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from deephost.resolve.redaction.redactor import Redactor
from deephost.types.content import MAX_ATTACHED_BYTES, MAX_ATTACHMENTS, Attachment
from deephost.types.errors import error_for
from deephost_config.errors import FabricError
from deephost_config.text import decode_text, explain_undecodable

AttachmentSource = str | os.PathLike[str] | Mapping[str, Any]

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_PDF_HEADER = re.compile(rb"(?:\xef\xbb\xbf)?\s{0,1000}(%PDF-\d)")
_KINDS = "Attach text, a PDF, or a PNG, JPEG, GIF or WebP image"
_USE_FILES = "Put other files in the workspace, with files= or on a server PUT /threads/ID/files/PATH."


def load_attachments(
    sources: Sequence[AttachmentSource], redactor: Redactor
) -> list[tuple[Attachment, bytes]]:
    """Read attachments within the limits, and return each with its bytes. Text is redacted."""
    if isinstance(sources, str | bytes | os.PathLike | Mapping):
        raise _invalid("attachments= takes a list.")
    sources = list(sources)
    if len(sources) > MAX_ATTACHMENTS:
        raise _too_large(f"An input takes at most {MAX_ATTACHMENTS} attachments.")
    loaded = []
    room = MAX_ATTACHED_BYTES
    for number, source in enumerate(sources, 1):
        name, data = _given(source, number) if isinstance(source, Mapping) else _read(source, room)
        room -= len(data)
        if room < 0:
            raise _too_large(
                f"With {name!r}, the attachments pass the limit of {MAX_ATTACHED_BYTES >> 20} MiB."
            )
        media_type, data = _recognize(name, data, redactor)
        key = hashlib.sha256(data).hexdigest()
        loaded.append(
            (Attachment(name=redactor.text(name), media_type=media_type, size_bytes=len(data), key=key), data)
        )
    return loaded


def _read(source: object, room: int) -> tuple[str, bytes]:
    if not isinstance(source, str | os.PathLike):
        raise _invalid('An attachment is a path, or a mapping with "data", "media_type" and "name".')
    path = Path(source).expanduser()
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise _invalid(f"The attachment {str(path)!r} is not a file.")
        with path.open("rb") as file:
            return path.name, file.read(room + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise _invalid(f"The attachment {str(path)!r:.200} cannot be read: {cause}.") from None


def _given(source: Mapping[str, Any], number: int) -> tuple[str, bytes]:
    name = source.get("name") or f"attachment-{number}"
    data = source.get("data")
    if source.keys() - {"data", "media_type", "name"} or not isinstance(name, str):
        raise _invalid(f'Attachment {number} takes only "data", and "media_type" and "name" as text.')
    if not isinstance(data, bytes | bytearray | memoryview):
        raise _invalid(f'The "data" of attachment {name!r:.80} must be bytes. Decode base64 first.')
    return name[:255], bytes(data)


def _recognize(name: str, data: bytes, redactor: Redactor) -> tuple[str, bytes]:
    """Return a file's media type and the bytes to store.

    Only the bytes decide: names and declared types are often wrong, and providers then refuse the file.
    """
    import filetype  # Few inputs have attachments.

    pdf = _PDF_HEADER.match(data)
    if pdf:  # Readers forgive what some web servers put before it.
        return "application/pdf", data[pdf.start(1) :]
    found = filetype.guess_mime(data) if data else None
    try:  # Text first, as a file's signature may be a word, such as GIF.
        text = decode_text(data)
        if "\0" not in text:
            return "text/plain", redactor.text(text).encode()
    except UnicodeDecodeError as error:
        if not found and b"\0" not in data:
            raise _invalid(f"The attachment {name!r}, {explain_undecodable(error)}.") from None
    if found in _IMAGE_TYPES:
        return found, data
    kind = found or "binary, as it holds a NUL byte"
    raise _invalid(f"The attachment {name!r} is {kind}. {_KINDS}. {_USE_FILES}")


def _invalid(message: str) -> FabricError:
    return error_for("config_invalid", message, stage="invoke")


def _too_large(message: str) -> FabricError:
    return error_for("input_too_large", f"{message} {_USE_FILES}", stage="invoke")
