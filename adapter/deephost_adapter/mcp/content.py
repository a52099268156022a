"""Convert an MCP result to LangChain's content blocks. What cannot be converted is replaced by a note.

The adapters' conversion raises on audio, sends links as files, and keeps `structuredContent` from the model.
"""

import base64
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from deephost_adapter.mcp.session import Json
from deephost_config.text import decode_text

_TEXT_TYPE = re.compile(r"text/.*|.*[/+-](json|xml|yaml|toml|javascript|ndjson|sql|csv|sh)")


def content_blocks(result: Json, notice: str | None = None) -> list[Json]:
    content = result.get("content") or []
    content = content if isinstance(content, list) else [content]
    parts = [part for item in content for part in _parts(item)]
    structured = result.get("structuredContent")
    # A server should repeat this in its text, but many give only a summary there.
    if structured is not None and not (parts and set(_values(structured)) <= set(_values(content))):
        parts.append(json.dumps(structured, ensure_ascii=False))
    if notice:
        parts.append(f"[{notice}]")
    # Blocks of text may be joined with nothing between them, so each of ours starts a line.
    return [
        {"type": "text", "text": f"\n{part}" if number else part} if isinstance(part, str) else part
        for number, part in enumerate(parts or ["(The tool returned nothing.)"])
    ]


def _parts(item: Any) -> Iterator[Json | str]:
    """Convert one MCP content item. A plain string is text that deephost adds."""
    match item:
        case {"type": "text", "text": str(text)}:
            if text.strip():
                yield {"type": "text", "text": text}
        case {"type": "image" | "audio", "data": str(data), "mimeType": str(mime_type)}:
            yield _media(data, mime_type)
        case {"type": "resource_link", "uri": str(uri)}:
            about = [str(item[key]) for key in ("name", "mimeType", "description") if item.get(key)]
            yield f"[Link to a resource: {'; '.join([uri, *about])}]"
        case {"type": "resource", "resource": {"uri": str(uri), "text": str(text)}}:
            yield f"[Resource {uri}]\n{text}"
        case {"type": "resource", "resource": {"uri": str(uri), "blob": str(data)} as resource}:
            yield f"[Resource {uri}]"
            mime_type = str(resource.get("mimeType") or "application/octet-stream")
            yield _media(data, mime_type, filename=uri.rstrip("/").rpartition("/")[2])
        case _:
            yield json.dumps(item, ensure_ascii=False)


def _media(data: str, mime_type: str, filename: str = "") -> Json | str:
    mime_type = mime_type.partition(";")[0].strip().lower().replace("image/jpg", "image/jpeg")
    try:
        # Some servers send a data URL, break the lines or leave out the padding.
        compact = "".join(data.rpartition(",")[2].split()).rstrip("=")
        raw = base64.b64decode(compact + "=" * (-len(compact) % 4), altchars=b"-_", validate=True)
    except ValueError:
        raw = b""
    if not raw:
        return f"[Left out: {mime_type} data that is empty or not base64.]"
    if _TEXT_TYPE.fullmatch(mime_type):
        return decode_text(raw, errors="replace")
    kind = mime_type.partition("/")[0]
    media = {"base64": base64.b64encode(raw).decode(), "mime_type": mime_type}
    if kind in ("image", "audio"):
        return {"type": kind, **media}
    return {"type": "file", **media, "filename": filename or "file"}


def _values(value: Any) -> Iterator[Any]:
    """Yield the scalars in a JSON value, including those of any string that is itself JSON."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _values(item)
        return
    yield value
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            yield from _values(json.loads(value))
