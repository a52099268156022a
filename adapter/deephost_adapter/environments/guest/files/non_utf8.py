"""Keeps changes from damaging text that is not UTF-8, without knowing which encoding it is in.

In Shift JIS, Big5 and GB18030, an ASCII byte from `0` up can be the second half of a character. In ISO-2022,
so can any byte after an escape to a two-byte set. A *run* is a stretch of such bytes that is sure to start and
end between characters. A change may keep, move or remove whole runs, but never split one or make a new one.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable

from deephost_adapter.environments.guest.files.text import REPLACEMENT, SURROGATE, Text

_SHIFT = r"\x1b\$[@-B(]"
_RUN = re.compile(rf"{_SHIFT}[^\x1b\n]*(?:\x1b\([BJ])?|(?:[^\0-\x7f][0-~]?)+")
_DAMAGE = "it is not UTF-8, and this could damage its text."


def is_unknown_encoding(text: Text, part: str) -> bool:
    """Whether this part of the file shows it to be in an encoding that the tools do not know."""
    if text.mark or text.encoding != "utf-8":
        return False
    if "\x1b" in part and re.search(_SHIFT, part):
        return True
    return not part.isascii() and bool(SURROGATE.search(part))


def check_edit(before: Iterable[str], cut: Iterable[str], after: Iterable[str]) -> None:
    """Raise `ValueError` if an edit would split a run or add a new one.

    Each argument is the whole file, in pieces. `cut` is `before` with a line break at both ends of each match.
    """
    runs = _count_runs(before)
    if _count_runs(cut) != runs or _count_runs(after) - runs:
        raise ValueError(
            f"{_DAMAGE} Change only ASCII text that does not directly follow another kind of character, "
            "or convert the file to UTF-8 first."
        )


def check_rewrite(text: Text, old: str, new: str) -> None:
    """Raise `ValueError` if replacing the file's whole text `old` by `new` could damage it."""
    loses_bytes = REPLACEMENT in new and SURROGATE.search(old)
    mixes_encodings = is_unknown_encoding(text, old) and not set(_RUN.findall(new)) <= set(_RUN.findall(old))
    if loses_bytes or mixes_encodings:
        raise ValueError(
            f"{_DAMAGE} Use edit_file on its ASCII parts, or delete it first to write it anew in UTF-8."
        )


def _count_runs(pieces: Iterable[str]) -> Counter[str]:
    runs: Counter[str] = Counter()
    unfinished: list[str] = []
    for piece in pieces:
        lines, line_end, rest = piece.rpartition("\n")
        if line_end:
            runs.update(_RUN.findall("".join([*unfinished, lines])))
            unfinished = []
        unfinished.append(rest)
    runs.update(_RUN.findall("".join(unfinished)))
    return runs
