"""File patterns as they are written for a shell or for ripgrep.

A pattern is matched one name at a time, so a walk enters only the folders that could hold a match.
"""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Callable, Iterable
from functools import lru_cache

MAX_CHARACTERS = 4096
MAX_ALTERNATIVES = 1000
WILDCARD = re.compile(r"[*?\[{(\\]")
# Any number of folders. Only the second, which a pattern without a slash starts with, enters dot folders.
_FOLDERS = "**"
_ALL_FOLDERS = "/"
_CLASSES = {
    "alpha": "a-zA-Z",
    "digit": "0-9",
    "alnum": "a-zA-Z0-9",
    "upper": "A-Z",
    "lower": "a-z",
    "xdigit": "0-9a-fA-F",
    "space": " \t",
    "blank": " \t",
}

TYPE_CHECKING = False
if TYPE_CHECKING:
    Remaining = frozenset[tuple[str, ...]]
    """For each alternative that can still match, the names that it still needs."""


class GlobFilter:
    """A glob pattern's state in one folder: which files match, and which folders are worth entering."""

    def __init__(self, included: Remaining, excluded: Remaining) -> None:
        self._included = included
        self._excluded = excluded
        self.matches = _file_matcher(included, False)
        """Whether a file of this name matches."""
        if excluded:
            is_included = self.matches
            is_excluded = _file_matcher(excluded, True)
            self.matches = lambda name: is_included(name) and not is_excluded(name)

    @classmethod
    def parse(cls, pattern: str | None) -> GlobFilter:
        if pattern and len(pattern) > MAX_CHARACTERS:
            raise ValueError(f"the pattern is longer than {MAX_CHARACTERS} characters")
        if pattern and re.search(r"[!+*]\([^()]*\|[^()]*\)|(^|/)!\(", pattern):
            raise ValueError(
                "!(..), +(..) and *(..) are not supported. Use {a,b}, or a leading ! to exclude."
            )
        words = split_list(pattern) if pattern else []
        included = [word for word in words if not word.startswith("!")] or ["*", ".*"]
        excluded = [word[1:].rstrip("/") for word in words if word.startswith("!")]
        return cls(_parse(included), _parse(excluded))

    def enter(self, name: str) -> GlobFilter | None:
        """The filter for a folder within, or None if nothing there can match."""
        if self._excluded and _file_matcher(self._excluded, True)(name):
            return None
        included = _advance(self._included, name, False)
        excluded = _advance(self._excluded, name, True)
        if (included, excluded) == (self._included, self._excluded):
            return self
        return GlobFilter(included, excluded) if included else None


def split_list(pattern: str) -> list[str]:
    """Split a list of patterns. `*.py, *.md !test_*` is three, but `my notes/*.md` is one."""
    words: list[str] = re.findall(r"(?:\{[^{}]*\}|\[[^\[\]]*\]|[^\s,|])+", pattern)
    if "(" not in pattern and words and all("*" in word or word[0] == "!" for word in words):
        return words
    return [pattern]


def expand_posix_classes(pattern: str) -> str:
    """Rewrite POSIX character classes: `[[:digit:]]` becomes `[0-9]`."""
    return re.sub(r"\[:(\w+):\]", lambda found: _CLASSES.get(found[1], found[0]), pattern)


def _parse(patterns: Iterable[str]) -> Remaining:
    return _with_zero_folders(
        _split_names(each) for pattern in patterns for each in _expand_alternatives(pattern)
    )


def _expand_alternatives(pattern: str) -> list[str]:
    """Expand braces, number ranges and `@(a|b)` into plain patterns."""
    pattern = re.sub(r"@\(([^()|]*)\)", r"\1", pattern)
    pattern = re.sub(
        r"([@?]?)\(([^()|]*\|[^()]*)\)",
        lambda found: "{" + "," * (found[1] == "?") + found[2].replace("|", ",") + "}",
        pattern,
    )
    done = []
    waiting = [pattern]
    for each in waiting:
        if len(waiting) > MAX_ALTERNATIVES:
            raise ValueError("the pattern has too many alternatives")
        found = re.search(r"(?<!\\)\{(?:([^{},]*,[^{}]*)|(\d+)\.\.(\d+)|(?<=\.\{)(\w+))\}", each)
        if found:
            choices = _expand_range(found[2], found[3]) if found[2] else (found[1] or found[4]).split(",")
            waiting += (each[: found.start()] + choice + each[found.end() :] for choice in choices)
        else:
            done.append(each)
    return done


def _expand_range(first: str, last: str) -> list[str]:
    low, high = sorted((int(first), int(last)))
    width = len(first) if first.startswith("0") else 0
    return [str(number).zfill(width) for number in range(low, high + 1)[:MAX_ALTERNATIVES]]


def _split_names(pattern: str) -> tuple[str, ...]:
    """Split a pattern into one part for each level of folders."""
    names = [] if "/" in pattern else [_ALL_FOLDERS]
    for name in pattern.split("/"):
        if name == "..":
            raise ValueError("`..` can stand only at the start of a single pattern")
        if name.startswith("**") and name != _FOLDERS:
            names += (_FOLDERS, name[1:])
        elif name not in ("", "."):
            names.append(name)
    if pattern.endswith("/") or not names:
        names.append(_FOLDERS)
    return (*names, "*") if names[-1] in (_FOLDERS, _ALL_FOLDERS) else tuple(names)


def _with_zero_folders(alternatives: Iterable[tuple[str, ...]]) -> Remaining:
    """Add the alternatives in which a leading `**` matches no folder."""
    found = set()
    for names in alternatives:
        found.add(names)
        while names[0] in (_FOLDERS, _ALL_FOLDERS):
            names = names[1:]
            found.add(names)
    return frozenset(found)


def _advance(remaining: Remaining, name: str, dots: bool) -> Remaining:
    """Return what remains to be matched inside the folder `name`. With `dots`, wildcards match dot names."""
    following = []
    for names in remaining:
        if names[0] == _ALL_FOLDERS or (names[0] == _FOLDERS and (dots or name[0] != ".")):
            following.append(names)
        elif names[0] != _FOLDERS and names[1:] and _matcher((names[0],), dots)(name):
            following.append(names[1:])
    return _with_zero_folders(following)


@lru_cache(maxsize=256)
def _file_matcher(remaining: Remaining, dots: bool) -> Callable[[str], object]:
    return _matcher(tuple(names[0] for names in remaining if len(names) == 1), dots)


@lru_cache(maxsize=2 * MAX_ALTERNATIVES)
def _matcher(patterns: tuple[str, ...], dots: bool) -> Callable[[str], object]:
    return re.compile("|".join(_to_regex(pattern, dots) for pattern in patterns) or "(?!)").match


def _to_regex(pattern: str, dots: bool) -> str:
    plain = expand_posix_classes(pattern).replace("[^", "[!")
    plain = re.sub(r"\\(.)", lambda found: f"[{found[1]}]" if found[1] in "*?[" else found[1], plain)
    expression = ("" if dots or plain.startswith(".") else r"(?!\.)") + fnmatch.translate(plain)
    # Web frameworks name files `[id].tsx`, and models write such a name as it is.
    return f"{expression}|{re.escape(pattern)}\\Z" if "[" in pattern else expression
