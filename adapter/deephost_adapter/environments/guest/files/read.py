"""`read_file`: returns a range of lines, using memory that does not depend on the file's size."""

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
    """A binary file is over the limit. The message is the one that LangChain's standard tests expect."""


def read(real: str, offset: int, limit: int, media: bool, max_binary: int) -> dict[str, Any]:
    """Return a page of a text file, or a whole binary file in base64."""
    with open_regular(real) as file:
        size = os.fstat(file.fileno()).st_size
        text = Text(file)
        if not (media or text.binary):
            return _read_lines(text, max(offset, 0), limit, size <= MAX_COUNTED_BYTES)
        if size > max_binary:
            raise TooLarge(f"Binary file exceeds maximum preview size of {max_binary} bytes")
        file.seek(0)
        return _content(binascii.b2a_base64(file.read(size), newline=False).decode(), "base64")


def _read_lines(text: Text, offset: int, limit: int, count_all: bool) -> dict[str, Any]:
    """Return up to `limit` lines from `offset` on. With `count_all`, read on to count the file's lines."""
    if limit <= 0:
        return {**_content(""), "no_lines_requested": True}
    lines: list[str] = []
    line_count = 0
    size = 0
    is_full = False
    is_mid_line = False
    has_split_line = False
    blocks = text.blocks()
    for block in blocks:
        first = line_count
        line_count += count_lines(block)
        if is_mid_line and first <= offset + len(lines):
            has_split_line = True
        is_mid_line = not block.endswith("\n")
        if line_count <= offset:
            continue
        for line in lines_of(block)[max(offset - first, 0) :]:
            size += len(line) + 1
            is_full = len(lines) == limit or size > MAX_PAGE
            if is_full:
                break
            lines.append(line)
        if is_full:
            break
    if not line_count:
        return _content("")
    if not lines:
        raise ValueError(f"line offset {offset} exceeds file length ({line_count} lines)")

    raw = "\n".join(lines)
    content = shown(raw)
    notes = []
    if has_split_line:
        notes.append(LONG_LINES)
    if content != raw and text.encoding == "utf-8":
        notes.append(NOT_UTF8)
    total = None
    if count_all or not is_full:
        total = line_count + sum(map(count_lines, blocks))
    end = offset + len(lines)
    return {
        **_content(content),
        "start_line": offset + 1,
        "end_line": end,
        "next_offset": end if is_full else None,
        "total_lines": total,
        "notes": notes,
    }


def _content(content: str, encoding: str = "utf-8") -> dict[str, Any]:
    return {"file_data": {"content": content, "encoding": encoding}}
