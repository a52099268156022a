"""`write_file`: replaces a file's text, and keeps its encoding and line ends."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from itertools import islice

from deephost_adapter.environments.guest.files.atomic import create, locked, replace
from deephost_adapter.environments.guest.files.non_utf8 import check_rewrite
from deephost_adapter.environments.guest.files.text import Text
from deephost_adapter.environments.guest.files.versions import ExpectedVersion

# The line ends of a larger file are judged by its start.
_CHUNK_BYTES = 1 << 20
_MAX_CHUNKS = 16
_LINE = re.compile(r"^(.*?)(\r?\n)", re.MULTILINE)


def write(real: str, content: str, expected: ExpectedVersion) -> None:
    data = content.encode()  # Refuses a lone surrogate, which would be stored as a stray byte.
    if not os.path.lexists(real):
        expected.check(None)
        create(real, data)
        return
    with locked(real) as file:
        text = Text(file)
        if not text.binary:
            data = _encode_like(text, content)
        expected.check(file)
        replace(real, file, lambda: [data])


def _encode_like(text: Text, content: str) -> bytes:
    """Encode `content` with the existing file's byte order mark, encoding and line ends."""
    old = "".join(islice(text.chunks(_CHUNK_BYTES), _MAX_CHUNKS))
    if text.mark and content.startswith("\ufeff"):
        content = content[1:]
    check_rewrite(text, old, content)
    # A model is shown LF, so text that spells out CRLF means its line ends as they are.
    if "\r\n" in old and "\r\n" not in content:
        content = _with_line_ends_of(old, content)
    return text.mark + content.encode(text.encoding, text.errors)


def _with_line_ends_of(old: str, content: str) -> str:
    """Give each line the end that it has in `old`, and each new line the more common end."""
    usual = "\r\n" if 2 * old.count("\r\n") > old.count("\n") else "\n"
    ends = defaultdict(list)
    for line, end in reversed(_LINE.findall(old)):
        ends[line].append(end)

    def with_end(found: re.Match[str]) -> str:
        line = found[1]
        return line + (ends[line].pop() if ends[line] else usual)

    return _LINE.sub(with_end, content)
