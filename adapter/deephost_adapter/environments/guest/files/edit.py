"""`edit_file`: find text as `read_file` shows it, and change no byte but those that differ."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterator

from deephost_adapter.environments.guest.files.atomic import locked, replace
from deephost_adapter.environments.guest.files.non_utf8 import check_edit, is_foreign
from deephost_adapter.environments.guest.files.text import REPLACEMENT, Text
from deephost_adapter.environments.guest.files.versions import Expected

CHUNK_BYTES = 1 << 20


def edit(real: str, old: str, new: str, replace_all: bool, expected: Expected) -> tuple[int, bool]:
    """Returns how many places were changed, and whether the file was as the agent expected.

    An edit of one place loses nobody's work, so it is made even in a file that has changed.
    """
    if not old:
        raise ValueError("old_string cannot be empty. Give the exact text to replace.")
    new.encode()  # Refuses a lone surrogate, which would be stored as a stray byte.
    with locked(real) as file:
        text = Text(file)
        if text.binary:
            # It may be UTF-16 without a byte order mark, which one byte more or less would garble.
            raise ValueError("it is not UTF-8 text, and an edit could damage it.")
        line_ends = _LineEnds()
        count = 0
        for piece, found in _split(text, old):
            line_ends.see(piece)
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

        if any(is_foreign(text, block) for block in text.blocks()):
            cut = (f"\n{piece}\n" if found else piece for piece, found in _split(text, old))
            check_edit(text.chunks(CHUNK_BYTES), cut, edited())
        replace(real, file, content)
    return count, was_expected


class _LineEnds:
    """Counts a file's line ends, as new lines get the commoner kind."""

    def __init__(self) -> None:
        self.lines = self.crlf = 0
        self._last = ""

    def see(self, piece: str) -> None:
        self.lines += piece.count("\n")
        self.crlf += (self._last + piece).count("\r\n")
        self._last = piece[-1:] or self._last

    @property
    def usual(self) -> str:
        return "\r\n" if 2 * self.crlf > self.lines else "\n"


def _split(text: Text, old: str) -> Iterator[tuple[str, bool]]:
    """The whole file in pieces, each with whether it is `old`. Its LF finds CRLF too."""
    held = ""
    for chunk in text.chunks(max(CHUNK_BYTES, 4 * len(old))):
        held += chunk
        done = 0
        for start, end in _spans(held, old):
            yield held[done:start], False
            yield held[start:end], True
            done = end
        # What is held back could be the start of a match that the next chunk completes.
        safe = max(done, len(held) - 2 * len(old))
        yield held[done:safe], False
        held = held[safe:]
    yield held, False


def _spans(raw: str, old: str) -> Iterator[tuple[int, int]]:
    view = raw if "\r\n" in old else raw.replace("\r\n", "\n")
    start = view.find(old)
    dropped = []
    if start >= 0 and len(view) < len(raw):
        dropped = [found.start() - index for index, found in enumerate(re.finditer("\r\n", raw))]
    while start >= 0:
        end = start + len(old)
        yield start + bisect_left(dropped, start), end + bisect_left(dropped, end)
        start = view.find(old, end)


def _replacement(raw: str, old: str, new: str, line_end: str) -> str:
    """What takes the place of `raw`, the file's own spelling of `old`."""
    if raw == old and line_end == "\n":
        return new
    # An `old` that spells out CRLF is about line ends, so those of `new` are taken as given.
    exact = "\r\n" in old
    spelled = list(raw) if exact else re.findall("(?s)\r\n|.", raw)
    new = new if exact else new.replace("\r\n", "\n")
    head = _common_start(old, new)
    tail = _common_start(old[head:][::-1], new[head:][::-1])
    # The line ends of the changed part are used again, in order. Further ones follow the last.
    ends = [unit for unit in spelled[head : len(old) - tail] if unit.endswith("\n")]
    usual = "\n" if exact else next((unit for unit in reversed(spelled) if unit.endswith("\n")), line_end)
    ends.reverse()

    def spell(character: str) -> str:
        if character == "\n":
            return ends.pop() if ends else usual
        return character

    return "".join([*spelled[:head], *map(spell, new[head : len(new) - tail]), *spelled[len(old) - tail :]])


def _common_start(one: str, other: str) -> int:
    shorter = min(len(one), len(other))
    return next((index for index in range(shorter) if one[index] != other[index]), shorter)


def _not_found(text: Text, old: str) -> str:
    if REPLACEMENT in old:
        return "String not found in file. U+FFFD stands for a byte that is not UTF-8: leave it out of old_string."
    bare = old.strip()
    if bare and bare != old and any(found for _, found in _split(text, bare)):
        return "String not found in file. It is there without the white space at old_string's start or end."
    return f"String not found in file: {old[:200]!r}"
