"""`read_file`: a window of lines, in memory that does not depend on the file's size."""

from __future__ import annotations

import binascii
import os
from typing import Any

from deephost_adapter.environments.guest.files.text import (
    MAX_LINE,
    Text,
    count_lines,
    lines_of,
    open_regular,
    shown,
)

MAX_PAGE = 75_000
# The lines of a larger file are not counted past the window.
MAX_COUNTED_BYTES = 16 << 20
LONG_LINES = (
    f"A line of more than {MAX_LINE:,} characters is shown and counted as several lines. "
    "The file has no line break between them."
)
NOT_UTF8 = "This file is not UTF-8. Each byte that is not is shown as U+FFFD, and edit_file keeps them."


class TooLarge(Exception):
    """Its text is the one that LangChain's standard tests expect of a sandbox."""


def read(real: str, offset: int, limit: int, media: bool, max_binary: int) -> dict[str, Any]:
    with open_regular(real) as file:
        size, text = os.fstat(file.fileno()).st_size, Text(file)
        if not (media or text.binary):
            return _window(text, max(offset, 0), limit, size <= MAX_COUNTED_BYTES)
        if size > max_binary:
            raise TooLarge(f"Binary file exceeds maximum preview size of {max_binary} bytes")
        file.seek(0)
        return _content(binascii.b2a_base64(file.read(size), newline=False).decode(), "base64")


def _window(text: Text, offset: int, limit: int, count_all: bool) -> dict[str, Any]:
    if limit <= 0:
        return {**_content(""), "no_lines_requested": True}
    lines: list[str] = []
    seen = size = 0
    full = unfinished = split = False
    blocks = text.blocks()
    for block in blocks:
        first, seen = seen, seen + count_lines(block)
        split |= unfinished and first <= offset + len(lines)
        unfinished = not block.endswith("\n")
        for line in lines_of(block)[max(offset - first, 0) :] if seen > offset else ():
            size += len(line) + 1
            if full := len(lines) == limit or size > MAX_PAGE:
                break
            lines.append(line)
        if full:
            break
    if not seen:
        return _content("")
    if not lines:
        raise ValueError(f"line offset {offset} exceeds file length ({seen} lines)")
    raw, end = "\n".join(lines), offset + len(lines)
    content = shown(raw)
    return {
        **_content(content),
        "start_line": offset + 1,
        "end_line": end,
        "next_offset": end if full else None,
        "total_lines": seen + sum(map(count_lines, blocks)) if count_all or not full else None,
        "notes": [LONG_LINES] * split + [NOT_UTF8] * (content != raw and text.encoding == "utf-8"),
    }


def _content(content: str, encoding: str = "utf-8") -> dict[str, Any]:
    return {"file_data": {"content": content, "encoding": encoding}}
