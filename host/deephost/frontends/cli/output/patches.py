"""Turns a git patch into lines to show on the terminal or on a page."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

from deephost import StoredTurn

Kind = Literal["file", "note", "hunk", "added", "removed", "same"]
STYLES: dict[Kind, str] = {
    "file": "bold",
    "note": "dim",
    "hunk": "cyan",
    "added": "green",
    "removed": "red",
    "same": "",
}
_IN_HUNK: dict[bytes, Kind] = {b"+": "added", b"-": "removed", b" ": "same", b"\\": "note"}
_NOTES = (b"new file", b"deleted file", b"old mode", b"new mode", b"GIT binary patch")
_MAX_PATCH_BYTES = 1 << 20


def parse_patch(patch: bytes) -> Iterator[tuple[Kind, str]]:
    """Yield each line of a patch with its kind, leaving out object names and binary content."""
    in_hunk = False
    for line in patch.split(b"\n"):
        kind: Kind | None = _IN_HUNK.get(line[:1]) if in_hunk else None
        if line.startswith(b"diff --git "):
            names = line.removeprefix(b"diff --git ")
            kind = "file"
            in_hunk = False
            line = names[: len(names) // 2].replace(b"a/", b"", 1)
            if line.startswith(b'"'):  # git quotes an unusual name, with C's escapes for its bytes.
                line = line[1:-1].decode("unicode_escape").encode("latin-1")
        elif line.startswith(b"@@ "):
            kind = "hunk"
            in_hunk = True
        elif not in_hunk and line.startswith(_NOTES):
            kind = "note"
        if kind:
            yield kind, line.removesuffix(b"\r").decode("utf-8", "backslashreplace")


def patch_preview(turn: StoredTurn, max_lines: int) -> list[tuple[Kind, str]]:
    """Return the first lines of a turn's patch, and a note on where to find the rest."""
    patch: bytes | None = b""
    rest = ""
    for artifact in turn.artifacts:
        if artifact.name == "workspace_patch":
            # A batch's task has no turn number, and its runtime is gone.
            rest = f"deephost diff CONFIG ID --turn {turn.number}" if turn.number else str(artifact.path)
            patch = None
            with suppress(OSError), artifact.path.open("rb") as file:
                patch = file.read(_MAX_PATCH_BYTES)
    if patch is None:  # Another machine ran the turn.
        return [("note", f"For its changes: {rest}")]
    is_cut = len(patch) == _MAX_PATCH_BYTES
    lines = list(parse_patch(patch.rpartition(b"\n")[0]))
    if is_cut or len(lines) > max_lines:
        lines[max_lines:] = [("note", f"… for the rest: {rest}")]
    return lines
