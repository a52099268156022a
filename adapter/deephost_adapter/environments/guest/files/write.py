"""`write_file`: give a file a new text, in the form that its old text had."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from itertools import islice

from deephost_adapter.environments.guest.files.atomic import create, locked, replace
from deephost_adapter.environments.guest.files.non_utf8 import check_rewrite
from deephost_adapter.environments.guest.files.text import Text
from deephost_adapter.environments.guest.files.versions import Expected

# The form of a larger file is taken from its start.
_CHUNK_BYTES = 1 << 20
_MAX_CHUNKS = 16
_LINE = re.compile(r"^(.*?)(\r?\n)", re.MULTILINE)


def write(real: str, content: str, expected: Expected) -> None:
    data = content.encode()  # Refuses a lone surrogate, which would be stored as a stray byte.
    if not os.path.lexists(real):
        expected.check(None)
        create(real, data)
        return
    with locked(real) as file:
        text = Text(file)
        if not text.binary:
            data = _in_form_of(text, content)
        expected.check(file)
        replace(real, file, lambda: [data])


def _in_form_of(text: Text, content: str) -> bytes:
    """`content` with the file's byte order mark, encoding and line ends."""
    old = "".join(islice(text.chunks(_CHUNK_BYTES), _MAX_CHUNKS))
    if text.mark and content.startswith("\ufeff"):
        content = content[1:]
    check_rewrite(text, old, content)
    # A model is shown LF, so text that spells out CRLF means its line ends as they are.
    if "\r\n" in old and "\r\n" not in content:
        content = _with_line_ends_of(old, content)
    return text.mark + content.encode(text.encoding, text.errors)


def _with_line_ends_of(old: str, content: str) -> str:
    """A line that `old` has keeps its own end, and a new line gets the commoner one."""
    usual = "\r\n" if 2 * old.count("\r\n") > old.count("\n") else "\n"
    ends = defaultdict(list)
    for line, end in reversed(_LINE.findall(old)):
        ends[line].append(end)

    def with_end(found: re.Match[str]) -> str:
        line = found[1]
        return line + (ends[line].pop() if ends[line] else usual)

    return _LINE.sub(with_end, content)
