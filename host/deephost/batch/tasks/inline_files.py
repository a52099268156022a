"""Files that a task gives inline, as a mapping from path to text."""

import stat
import time
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Annotated

from pydantic import AfterValidator

from deephost.workspace.copies import Entry

_MAX_NAME_BYTES = 255


def _checked(files: dict[str, str]) -> dict[str, str]:
    tidy: dict[PurePosixPath, str] = {}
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
        if path in tidy:
            raise ValueError(f"{name!r:.80} is given twice")
        tidy[path] = text
    if both := next((parent for path in tidy for parent in path.parents if parent in tidy), None):
        raise ValueError(f"{str(both)!r:.80} is given both as a file and as a folder")
    return {str(path): text for path, text in tidy.items()}


InlineFiles = Annotated[dict[str, str], AfterValidator(_checked)]


def laid_over(entries: list[Entry], files: Mapping[str, str]) -> list[Entry]:
    """Whatever is in a file's way is left out, so that no write can follow a symlink out of the folder."""
    if not files:
        return entries
    now = time.time_ns()
    folders = sorted({str(parent) for name in files for parent in PurePosixPath(name).parents[:-1]})
    taken, below = {*folders, *files}, tuple(f"{name}/" for name in files)
    return [
        *(Entry(name, stat.S_IFDIR, now, b"") for name in folders),
        *(entry for entry in entries if entry.path not in taken and not entry.path.startswith(below)),
        *(
            Entry(name, stat.S_IFREG | (0o755 if text.startswith("#!") else 0o644), now, text.encode())
            for name, text in files.items()
        ),
    ]
