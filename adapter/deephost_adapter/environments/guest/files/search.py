"""`glob` and `grep`."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator
from typing import Any

from deephost_adapter.environments.guest.files.mounts import Mounts
from deephost_adapter.environments.guest.files.patterns import expand_posix_classes
from deephost_adapter.environments.guest.files.read import LONG_LINES, MAX_PAGE
from deephost_adapter.environments.guest.files.text import (
    Text,
    break_before,
    count_lines,
    lines_of,
    open_regular,
    shown,
)
from deephost_adapter.environments.guest.files.walk import SearchTimeout, Walk

GLOB_SECONDS = 5
GREP_SECONDS = 15
# Of a longer line, the part around the match is shown.
MAX_SHOWN = 2000
BINARY_MATCH = "(a binary file that holds the text)"
AS_EXPRESSION = "No line holds that text literally, so it was searched as a regular expression."
AS_BOTH = "Searched both as literal text and as a regular expression."
AS_TEXT = "Searched as literal text. To search it as a regular expression, wrap it in (?:...)."
# Signs of a regular expression: those that code seldom has, and those that it has too, as in a[0] or i++.
_CLEAR_REGEX = re.compile(r"[^| ]\|[^| ]|\.[*+]|\\[dDwWsSbB\W]|^\^|\$$|\(\?|\[(\^|\[:)|\[.*(a-z|A-Z|0-9)")
_POSSIBLE_REGEX = re.compile(r"[^|]\|[^|]| [*+]\S|[\w.\])][*+?]|\\[^n]|\[.+\]|\{\d+,?\d*\}")


def glob(mounts: Mounts, pattern: str, path: str) -> dict[str, Any]:
    """Return the files under `path` that match the pattern, as many as fit on a page."""
    walk = Walk(mounts, path, pattern, GLOB_SECONDS)
    found = []
    size = 0
    try:
        for file, _ in walk.files():
            size += len(file) + 4
            if size > MAX_PAGE:
                walk.truncation = "budget"
                break
            found.append({"path": file, "is_dir": False})
    except SearchTimeout:
        walk.note_timeout()
    return walk.answer(found)


def may_be_expression(text: str) -> bool:
    """Whether `grep` might search for this text as a regular expression."""
    return any(signs.search(text[:MAX_SHOWN]) for signs in (_CLEAR_REGEX, _POSSIBLE_REGEX))


def grep(
    mounts: Mounts,
    text: str,
    path: str,
    pattern: str | None,
    max_count: int | None,
    excluded: Collection[str] = (),
) -> dict[str, Any]:
    """Search files for literal text, and also as a regular expression if it looks like one.

    Deep Agents tells the model that grep is literal, but models write regular expressions anyway.
    """
    if "\n" in text:
        raise ValueError("grep looks at one line at a time, and the pattern has a line break")
    walk = Walk(mounts, path, pattern, GREP_SECONDS, excluded)
    found: list[dict[str, Any]] = []
    is_regex = bool(_CLEAR_REGEX.search(text[:MAX_SHOWN])) and not _matches_any_line(text)
    may_be_regex = not is_regex and may_be_expression(text)
    try:
        expression = _compile(text, walk.notes) if is_regex else None
        if expression:
            walk.notes.append(AS_BOTH)
        searched = _collect(walk, text, expression, found, max_count)
        if pattern and not searched:
            walk.notes.append(f"No file matches the glob {pattern!r}.")
        elif may_be_regex and found:
            walk.notes.append(AS_TEXT)
        elif may_be_regex:
            expression = _compile(text, walk.notes)
            if expression:
                walk.notes.append(AS_EXPRESSION)
                _collect(walk, text, expression, found, max_count)
    except SearchTimeout:
        walk.note_timeout()
    return walk.answer(found)


def _matches_any_line(text: str) -> bool:
    """Whether the expression matches the empty string, as `[a-z]*` does. Such text is probably meant literally."""
    expression = _compile(text, [])
    match = expression.search("\0") if expression else None
    return bool(match and not match[0])


def _compile(text: str, notes: list[str]) -> re.Pattern[str] | None:
    """Compile the text as a regular expression, or add a note on why that failed."""
    try:
        return re.compile(expand_posix_classes(text))
    except (re.error, OverflowError, RecursionError) as error:
        notes.append(f"It was searched only literally, as it is no regular expression for Python: {error}.")
        return None


def _collect(
    walk: Walk, needle: str, expression: re.Pattern[str] | None, found: list[Any], max_count: int | None
) -> int:
    """Adds the lines that hold `needle` or match `expression`, and returns the number of files searched."""
    searched = 0
    plain = needle.encode() if needle.isascii() and not expression else b""
    for path, real in walk.files():
        searched += 1
        try:
            if plain and _surely_lacks(real, plain):
                continue
            with open_regular(real) as file:
                text = Text(file)
                for number, line in _matching_lines(walk, text, needle, expression):
                    if len(found) == max_count:
                        walk.truncation = "budget"
                        return searched
                    found.append(
                        {"path": path, "line": number, "text": BINARY_MATCH if text.binary else line}
                    )
                    if text.binary:
                        break
        except (OSError, UnicodeError) as error:
            walk.note_error(path, error)
    return searched


def _surely_lacks(real: str, needle: bytes) -> bool:
    """Whether a small file certainly lacks an ASCII needle. This fast path skips decoding for most files."""
    descriptor = os.open(real, os.O_RDONLY | os.O_NONBLOCK)
    try:
        data = os.read(descriptor, 1 << 16)
        return needle not in data and b"\0" not in data and not os.read(descriptor, 1)
    finally:
        os.close(descriptor)


def _matching_lines(
    walk: Walk, text: Text, needle: str, expression: re.Pattern[str] | None
) -> Iterator[tuple[int, str]]:
    """Yield the number and an excerpt of each line that matches."""
    line_count = 0
    unfinished = ""
    split = False
    for block in text.blocks():
        walk.check_time()
        # Stray bytes are slow to translate, and make no difference to a search for ASCII.
        if expression or not needle.isascii():
            block = shown(block)
        if unfinished and needle not in unfinished:
            # The text may lie across the cut in a long line.
            joined = unfinished + block[: len(needle) - 1]
            if needle in joined:
                yield (
                    line_count,
                    _excerpt(unfinished + block.partition("\n")[0], joined.index(needle), len(needle)),
                )
        split |= bool(unfinished)
        if expression or needle in block:
            if split and not text.binary and LONG_LINES not in walk.notes:
                walk.notes.append(LONG_LINES)
            for number, line in enumerate(lines_of(block), line_count + 1):
                if needle in line:
                    yield number, _excerpt(line, line.index(needle), len(needle))
                elif expression:
                    match = expression.search(line)
                    if match:
                        yield number, _excerpt(line, match.start(), 0)
        line_count += count_lines(block)
        unfinished = "" if block.endswith("\n") else block


def _excerpt(line: str, position: int, length: int) -> str:
    """Return the line, or the part around the match if it is too long to show."""
    if len(line) > MAX_SHOWN:
        start = break_before(line, max(position - MAX_SHOWN // 4, 0))
        end = position + length + MAX_SHOWN // 2
        end = break_before(line, end) if end < len(line) else len(line)
        before = "[...]" if start > 0 else ""
        after = "[...]" if end < len(line) else ""
        line = before + line[start:end] + after
    return shown(line)
