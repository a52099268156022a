"""Files that a task gives inline, as a mapping from path to text."""

import stat
import time
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Annotated

from pydantic import AfterValidator

from deephost.workspace.copies import Entry

_MAX_NAME_BYTES = 255


def _validate_files(files: dict[str, str]) -> dict[str, str]:
    """Validate and normalize the paths of inline files."""
    normalized: dict[PurePosixPath, str] = {}
    for name, text in files.items():
        path = PurePosixPath(name)
        if path.is_absolute() or not path.parts or ".." in path.parts or "\0" in name or name.endswith("/"):
            raise ValueError(f"{name!r:.80} must be a file's relative path, without '..'")
        try:
            longest = max(len(part.encode()) for part in path.parts)
            text.encode()
        except UnicodeEncodeError:
            raise ValueError(f"{name!r:.80} holds a character that UTF-8 cannot encode") from None
        if longest > _MAX_NAME_BYTES:
            raise ValueError(f"{name!r:.80} has a name of over {_MAX_NAME_BYTES} bytes")
        if path in normalized:
            raise ValueError(f"{name!r:.80} is given twice")
        normalized[path] = text
    conflict = next((parent for path in normalized for parent in path.parents if parent in normalized), None)
    if conflict:
        raise ValueError(f"{str(conflict)!r:.80} is given both as a file and as a folder")
    return {str(path): text for path, text in normalized.items()}


InlineFiles = Annotated[dict[str, str], AfterValidator(_validate_files)]


def laid_over(entries: list[Entry], files: Mapping[str, str]) -> list[Entry]:
    """Return `entries` with the inline `files` added.

    An entry in a file's way is dropped, so that no write can follow a symlink out of the folder.
    """
    if not files:
        return entries
    now = time.time_ns()
    folders = sorted({str(parent) for name in files for parent in PurePosixPath(name).parents[:-1]})
    taken = {*folders, *files}
    below = tuple(f"{name}/" for name in files)
    return [
        *(Entry(name, stat.S_IFDIR, now, b"") for name in folders),
        *(entry for entry in entries if entry.path not in taken and not entry.path.startswith(below)),
        *(
            Entry(name, stat.S_IFREG | (0o755 if text.startswith("#!") else 0o644), now, text.encode())
            for name, text in files.items()
        ),
    ]
