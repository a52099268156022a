"""Matches tool names against the entries of a tools list or the keys of `interrupt_on`."""

import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

MCP_PREFIX = "mcp__"


def is_optional(entry: str) -> bool:
    """Whether the entry ends in `?`, which allows its tool to be absent at start."""
    return entry.endswith("?")


def is_pattern(entry: str) -> bool:
    return "*" in _as_pattern(entry)


def matches(entry: str, name: str) -> bool:
    """Whether an entry matches a tool's name. Only `*` is special, since a tool may have any name."""
    if not is_pattern(entry):
        return name in (entry, entry.removesuffix("?"))
    return entry == name or fnmatchcase(name, re.sub(r"[?[]", r"[\g<0>]", _as_pattern(entry)))


def any_matches(entries: Iterable[str], names: Collection[str]) -> bool:
    """Whether any entry matches a tool. `names` are all the names of that one tool."""
    return any(matches(entry, name) for entry in entries for name in names)


def closest_entries(entries: Iterable[str], names: Collection[str]) -> list[str]:
    """Return the most specific entries for a tool: exact names, or else the narrowest patterns."""
    found = [entry for entry in entries if any_matches([entry], names)]
    exact = [entry for entry in found if entry.removesuffix("?") in names]
    if exact:
        return sorted(exact)
    return [entry for entry in found if not any(_is_wider(entry, other) for other in found)]


def _is_wider(pattern: str, other: str) -> bool:
    return matches(pattern, _as_pattern(other)) and not matches(other, _as_pattern(pattern))


def _as_pattern(entry: str) -> str:
    """Remove a final `?`, and expand `mcp__SERVER` to a pattern for all of that server's tools."""
    entry = entry.removesuffix("?")
    whole_server = entry.startswith(MCP_PREFIX) and entry.count("__") == 1 and "*" not in entry
    return f"{entry}__*" if whole_server else entry
