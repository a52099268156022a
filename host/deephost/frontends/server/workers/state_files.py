"""Writes the `files` of an input or an update to the workspace, for an agent whose state holds none."""

import base64
from contextlib import suppress
from typing import Any

from deephost import FabricError, Runtime
from deephost.frontends.server.errors import invalid
from deephost.sdk import check_upload_path


def read_files(files: Any) -> dict[str, bytes | None]:
    """Convert Deep Agents' `files` to bytes by path. None deletes a file."""
    if not isinstance(files, dict):
        raise invalid("files must be an object, with each file under its path.")
    for path in files:
        check_upload_path(path.lstrip("/"))
    return {path.lstrip("/"): _content(path, file) for path, file in files.items()}


def _content(path: str, file: Any) -> bytes | None:
    match file:
        case None:
            return None
        case {"content": str(data), "encoding": "base64"}:
            with suppress(ValueError):
                return base64.b64decode(data, validate=True)
        case str(text) | {"content": str(text)}:
            return text.encode()
        case {"content": list(lines)} if all(isinstance(line, str) for line in lines):
            return "\n".join(lines).encode()
    raise invalid(f'The file {path!r:.80} must be text, or an object with its "content".')


async def changed_files(runtime: Runtime, files: Any) -> dict[str, bytes | None]:
    """Leave out the files that a client only sends back. Its copies have their secrets hidden."""
    changed = {}
    for path, data in read_files(files).items():
        with suppress(FabricError):
            if await runtime.read_file(path) == data:
                continue
        changed[path] = data
    return changed
