"""The hunks of a unified diff, in a time that grows about as the files do.

difflib alone takes quadratic time on a long file with many edits. So lines that occur once on each side are
paired first, as in "patience diff", and difflib gets only the short stretches between them.
"""

import io
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

_CONTEXT = 3
_MAX_COMPARISONS = 40_000


class _Edit(NamedTuple):
    old_start: int
    old_end: int
    new_start: int
    new_end: int


def hunks(before: bytes, after: bytes) -> Iterator[bytes]:
    old, new = io.BytesIO(before).readlines(), io.BytesIO(after).readlines()
    group: list[_Edit] = []
    for edit in _edits(old, new):
        if group and edit.old_start - group[-1].old_end > 2 * _CONTEXT:
            yield from _hunk(group, old, new)
            group = []
        group.append(edit)
    if group:
        yield from _hunk(group, old, new)


def merge(base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
    """`base` with the edits of both sides, or None if they edit the same lines."""
    lines = io.BytesIO(base).readlines()
    edits = []
    for side in (io.BytesIO(ours).readlines(), io.BytesIO(theirs).readlines()):
        edits += [
            (edit.old_start, edit.old_end, side[edit.new_start : edit.new_end])
            for edit in _edits(lines, side)
        ]
    merged, done = [], 0
    for start, end, replacement in sorted(edits):
        if start < done:
            return None
        merged += lines[done:start] + replacement
        done = end
    return b"".join(merged + lines[done:])


def _edits(old: list[bytes], new: list[bytes]) -> Iterator[_Edit]:
    i = j = 0
    for old_anchor, new_anchor in [*_anchors(old, new), (len(old), len(new))]:
        old_end, new_end = old_anchor, new_anchor
        while i < old_end and j < new_end and old[i] == new[j]:
            i, j = i + 1, j + 1
        while i < old_end and j < new_end and old[old_end - 1] == new[new_end - 1]:
            old_end, new_end = old_end - 1, new_end - 1
        if 1 < (old_end - i) * (new_end - j) <= _MAX_COMPARISONS:
            for kind, a, b, c, d in SequenceMatcher(None, old[i:old_end], new[j:new_end]).get_opcodes():
                if kind != "equal":
                    yield _Edit(i + a, i + b, j + c, j + d)
        elif i < old_end or j < new_end:
            yield _Edit(i, old_end, j, new_end)
        i, j = old_anchor + 1, new_anchor + 1


def _anchors(old: list[bytes], new: list[bytes]) -> list[tuple[int, int]]:
    """The longest run of lines that are unique on both sides and come in the same order."""
    in_old, in_new = Counter(old), Counter(new)
    places = {line: j for j, line in enumerate(new) if in_new[line] == 1 == in_old[line]}
    ends: list[int] = []
    previous: dict[int, tuple[int, int]] = {}
    for i, line in enumerate(old):
        j = places.get(line)
        if j is not None:
            length = bisect_left(ends, j)
            previous[j] = i, ends[length - 1] if length else -1
            ends[length : length + 1] = [j]
    anchors, place = [], ends[-1] if ends else -1
    while place >= 0:
        anchors.append((previous[place][0], place))
        place = previous[place][1]
    return anchors[::-1]


def _hunk(edits: list[_Edit], old: list[bytes], new: list[bytes]) -> Iterator[bytes]:
    first, last = edits[0], edits[-1]
    above, below = min(_CONTEXT, first.old_start), min(_CONTEXT, len(old) - last.old_end)
    old_range = _range(first.old_start - above, last.old_end + below)
    yield b"@@ -%b +%b @@\n" % (old_range, _range(first.new_start - above, last.new_end + below))
    at = first.old_start - above
    for edit in edits:
        yield from _marked(b" ", old[at : edit.old_start])
        yield from _marked(b"-", old[edit.old_start : edit.old_end])
        yield from _marked(b"+", new[edit.new_start : edit.new_end])
        at = edit.old_end
    yield from _marked(b" ", old[at : at + below])


def _range(start: int, end: int) -> bytes:
    return b"%d" % end if end - start == 1 else b"%d,%d" % (start + (end > start), end - start)


def _marked(mark: bytes, lines: list[bytes]) -> Iterator[bytes]:
    for line in lines:
        yield mark + line if line.endswith(b"\n") else mark + line + b"\n\\ No newline at end of file\n"
