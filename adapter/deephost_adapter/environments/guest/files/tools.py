"""Answers one call of a file tool. Requests and answers are plain JSON, so that they can cross into a sandbox.

As a program: `REQUEST` or `@FILE` is the packed request. The packed answer is printed on a line that starts
with `ANSWER`, unless the request names a smaller limit; it is then left in a file.
"""

from __future__ import annotations

import binascii
import json
import os
import signal
import sys
import zlib
from contextlib import suppress
from typing import Any

from deephost_adapter.environments.guest.files.edit import edit
from deephost_adapter.environments.guest.files.folders import delete, entries
from deephost_adapter.environments.guest.files.mounts import Mount, Mounts
from deephost_adapter.environments.guest.files.read import TooLarge, read
from deephost_adapter.environments.guest.files.search import GREP_SECONDS, glob, grep
from deephost_adapter.environments.guest.files.text import open_regular
from deephost_adapter.environments.guest.files.versions import (
    NO_FILE,
    ExpectedVersion,
    check_unchanged_below,
    current_versions,
    version_at,
)
from deephost_adapter.environments.guest.files.walk import SearchTimeout
from deephost_adapter.environments.guest.files.write import write

ANSWER = "file-tool-answer:"
CHANGED_BY_OTHERS = "Someone else has changed this file since it was read. The rest of their change was kept."
_VERBS = {"ls": "list", "glob": "search", "grep": "search"}


def answer(request: dict[str, Any]) -> dict[str, Any]:
    """Run one request and return its result. A failure is a result with an `error`.

    If the request has `seen`, the versions of the files that the agent has seen, the result has `seen` too: the
    versions that this call read or wrote.
    """
    learned: dict[str, str] = {}
    result = _run_or_error(request, learned)
    return {**result, "seen": learned} if "seen" in request else result


def _run_or_error(request: dict[str, Any], learned: dict[str, str]) -> dict[str, Any]:
    tool = request["tool"]
    path = request["path"]
    try:
        return _run(request, learned)
    except TooLarge as error:
        return {"error": f"File '{path}': {error}"}
    except (OSError, ValueError) as error:
        if isinstance(error, FileNotFoundError) and tool != "write":
            return {"error": f"{'Path' if tool in _VERBS else 'File'} '{path}' not found"}
        return failure(request, getattr(error, "strerror", None) or str(error))


def failure(request: dict[str, Any], cause: str) -> dict[str, Any]:
    """Build the error result for a request."""
    return {"error": f"Cannot {_VERBS.get(request['tool'], request['tool'])} {request['path']!r}: {cause}"}


def _run(request: dict[str, Any], learned: dict[str, str]) -> dict[str, Any]:
    tool = request["tool"]
    path = request["path"]
    arguments = request["arguments"]
    mounts = Mounts(Mount(*mount) for mount in request["mounts"])
    if tool == "ls":
        return {"entries": entries(mounts, path)}
    if tool == "glob":
        return glob(mounts, path=path, **arguments)
    if tool == "grep":
        return grep(mounts, path=path, **arguments)
    if tool == "versions":
        return {"versions": current_versions(mounts, **arguments)}

    real = mounts.locate(path, write=tool != "read", follow=tool != "delete")
    name = mounts.canonical(path, real)
    seen = request.get("seen", {})
    if tool == "read":
        # Taken first, so that a change during the read makes the version stale.
        version = version_at(real) if "seen" in request else NO_FILE
        if version == NO_FILE:
            learned[name] = version
        shown = read(real, **arguments)
        learned[name] = version
        return shown
    if tool == "delete":
        removed = check_unchanged_below(mounts, name, seen)
        delete(mounts, path, **arguments)
        learned.update(dict.fromkeys(removed, NO_FILE))
        return {"path": path}

    expected = ExpectedVersion(seen.get(name))
    if tool == "write":
        replaced = _replaced_text(real, arguments["max_replaced"]) if "max_replaced" in arguments else {}
        write(real, arguments["content"], expected)
        learned[name] = version_at(real)
        return {"path": path, **replaced}
    count, was_expected = edit(real, **arguments, expected=expected)
    if not was_expected:
        return {"path": path, "occurrences": count, "notes": [CHANGED_BY_OTHERS]}
    learned[name] = version_at(real)
    return {"path": path, "occurrences": count}


def _replaced_text(real: str, max_bytes: int) -> dict[str, str]:
    """Return the text that a write is about to replace. It is empty if the file is too large or not UTF-8."""
    with suppress(OSError, UnicodeError), open_regular(real) as file:
        if os.fstat(file.fileno()).st_size <= max_bytes:
            return {"replaced": file.read(max_bytes).decode()}
    return {"replaced": ""} if os.path.lexists(real) else {}


def pack(message: dict[str, Any]) -> str:
    """Encode a message as compressed JSON in base64, to pass as an argument or a line of output."""
    return binascii.b2a_base64(zlib.compress(json.dumps(message).encode(), 1), newline=False).decode()


def unpack(packed: str, max_bytes: int = 0) -> dict[str, Any]:
    return dict(json.loads(zlib.decompressobj().decompress(binascii.a2b_base64(packed), max_bytes)))


def _interrupt(*_: object) -> None:
    raise SearchTimeout


def main(packed: str) -> None:
    if packed.startswith("@"):
        with open(packed[1:]) as file:
            packed = file.read()
            os.unlink(file.name)
    request = unpack(packed)
    for fetched in request.get("forget", ()):
        with suppress(OSError):
            os.unlink(fetched)
    if request["tool"] == "grep":
        # Nothing but a signal stops a regular expression that backtracks without end.
        signal.signal(signal.SIGALRM, _interrupt)
        signal.alarm(GREP_SECONDS + 1)
    packed = pack(answer(request))
    signal.alarm(0)
    if len(packed) > request.get("max_printed", len(packed)):
        with open(request["answer_file"], "x") as file:
            file.write(packed)
        packed = "@"
    print(f"\n{ANSWER}{packed}")


if __name__ == "__main__":
    main(sys.argv[1])
