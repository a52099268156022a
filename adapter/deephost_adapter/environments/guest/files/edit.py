"""`edit_file`: replaces text as `read_file` shows it, and leaves every other byte as it is."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterator

from deephost_adapter.environments.guest.files.atomic import locked, replace
from deephost_adapter.environments.guest.files.non_utf8 import check_edit, is_unknown_encoding
from deephost_adapter.environments.guest.files.text import REPLACEMENT, Text
from deephost_adapter.environments.guest.files.versions import ExpectedVersion

CHUNK_BYTES = 1 << 20


def edit(real: str, old: str, new: str, replace_all: bool, expected: ExpectedVersion) -> tuple[int, bool]:
    """Replace `old` by `new`. Returns the number of replacements, and whether the file was as the agent last
    saw it.

    A single replacement loses nobody's work, so it is made even in a file that has changed.
    """
    if not old:
        raise ValueError("old_string cannot be empty. Give the exact text to replace.")
    new.encode()  # Refuses a lone surrogate, which would be stored as a stray byte.
    with locked(real) as file:
        text = Text(file)
        if text.binary:
            # It may be UTF-16 without a byte order mark, which one byte more or less would garble.
            raise ValueError("it is not UTF-8 text, and an edit could damage it.")
        line_ends = _LineEndCounter()
        count = 0
        for piece, found in _split(text, old):
            line_ends.add(piece)
            count += found
        if not count:
            raise ValueError(_not_found(text, old))
        if count > 1 and not replace_all:
            raise ValueError(
                f"old_string appears multiple times ({count}). "
                "Add the text around it to pick one, or pass replace_all=true."
            )
        if count > 1:
            expected.check(file)
        was_expected = expected.is_met_by(file)

        def edited() -> Iterator[str]:
            for piece, found in _split(text, old):
                yield _replacement(piece, old, new, line_ends.usual) if found else piece

        def content() -> Iterator[bytes]:
            yield text.mark
            for piece in edited():
                yield piece.encode(text.encoding, text.errors)
            yield text.rest

        if any(is_unknown_encoding(text, block) for block in text.blocks()):
            cut = (f"\n{piece}\n" if found else piece for piece, found in _split(text, old))
            check_edit(text.chunks(CHUNK_BYTES), cut, edited())
        replace(real, file, content)
    return count, was_expected


class _LineEndCounter:
    """Counts a file's line ends, so that new lines can get the more common kind."""

    def __init__(self) -> None:
        self.lines = 0
        self.crlf = 0
        self._last = ""

    def add(self, piece: str) -> None:
        self.lines += piece.count("\n")
        self.crlf += (self._last + piece).count("\r\n")
        self._last = piece[-1:] or self._last

    @property
    def usual(self) -> str:
        return "\r\n" if 2 * self.crlf > self.lines else "\n"


def _split(text: Text, old: str) -> Iterator[tuple[str, bool]]:
    """Yield the whole file in pieces, each with whether it is a match of `old`."""
    buffer = ""
    for chunk in text.chunks(max(CHUNK_BYTES, 4 * len(old))):
        buffer += chunk
        done = 0
        for start, end in _spans(buffer, old):
            yield buffer[done:start], False
            yield buffer[start:end], True
            done = end
        # The end of the buffer could be the start of a match that the next chunk completes.
        safe = max(done, len(buffer) - 2 * len(old))
        yield buffer[done:safe], False
        buffer = buffer[safe:]
    yield buffer, False


def _spans(raw: str, old: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end in `raw` of each match of `old`. An LF in `old` matches CRLF too."""
    view = raw if "\r\n" in old else raw.replace("\r\n", "\n")
    start = view.find(old)
    dropped = []
    if start >= 0 and len(view) < len(raw):
        # The position in `view` of each CR that was dropped from it.
        dropped = [found.start() - index for index, found in enumerate(re.finditer("\r\n", raw))]
    while start >= 0:
        end = start + len(old)
        yield start + bisect_left(dropped, start), end + bisect_left(dropped, end)
        start = view.find(old, end)


def _replacement(raw: str, old: str, new: str, line_end: str) -> str:
    """Return `new` with the line ends of `raw`, which is the match of `old` as the file has it."""
    if raw == old and line_end == "\n":
        return new
    # An `old` that spells out CRLF is about line ends, so those of `new` are taken as given.
    exact = "\r\n" in old
    units = list(raw) if exact else re.findall("(?s)\r\n|.", raw)
    new = new if exact else new.replace("\r\n", "\n")
    head = _common_prefix_length(old, new)
    tail = _common_prefix_length(old[head:][::-1], new[head:][::-1])
    # The line ends of the changed part are used again, in order. Further ones follow the last.
    ends = [unit for unit in units[head : len(old) - tail] if unit.endswith("\n")]
    last_end = next((unit for unit in reversed(units) if unit.endswith("\n")), line_end)
    usual = "\n" if exact else last_end
    ends.reverse()

    def translate(character: str) -> str:
        if character == "\n":
            return ends.pop() if ends else usual
        return character

    changed = map(translate, new[head : len(new) - tail])
    return "".join([*units[:head], *changed, *units[len(old) - tail :]])


def _common_prefix_length(one: str, other: str) -> int:
    shorter = min(len(one), len(other))
    return next((index for index in range(shorter) if one[index] != other[index]), shorter)


def _not_found(text: Text, old: str) -> str:
    """Return the error message for an `old` that is not in the file."""
    if REPLACEMENT in old:
        return "String not found in file. U+FFFD stands for a byte that is not UTF-8: leave it out of old_string."
    bare = old.strip()
    if bare and bare != old and any(found for _, found in _split(text, bare)):
        return "String not found in file. It is there without the white space at old_string's start or end."
    return f"String not found in file: {old[:200]!r}"
