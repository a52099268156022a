"""How an entry of a tools list, or a key of `interrupt_on`, names tools."""

import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

MCP_PREFIX = "mcp__"


def is_optional(entry: str) -> bool:
    """A final `?` says that the tool may be absent when the runtime starts."""
    return entry.endswith("?")


def is_pattern(entry: str) -> bool:
    return "*" in _spelled_out(entry)


def matches(entry: str, name: str) -> bool:
    """Only `*` is special, as a server may give a tool any name."""
    if not is_pattern(entry):
        return name in (entry, entry.removesuffix("?"))
    return entry == name or fnmatchcase(name, re.sub(r"[?[]", r"[\g<0>]", _spelled_out(entry)))


def any_matches(entries: Iterable[str], names: Collection[str]) -> bool:
    """Whether any entry stands for the one tool that goes by these names."""
    return any(matches(entry, name) for entry in entries for name in names)


def closest_entries(entries: Iterable[str], names: Collection[str]) -> list[str]:
    """The entries that decide for that tool: its exact names, or else the patterns that hold no narrower one."""
    found = [entry for entry in entries if any_matches([entry], names)]
    if exact := [entry for entry in found if entry.removesuffix("?") in names]:
        return sorted(exact)
    return [entry for entry in found if not any(_is_wider(entry, other) for other in found)]


def _is_wider(pattern: str, other: str) -> bool:
    return matches(pattern, _spelled_out(other)) and not matches(other, _spelled_out(pattern))


def _spelled_out(entry: str) -> str:
    """`mcp__SERVER` stands for all of that server's tools."""
    entry = entry.removesuffix("?")
    whole_server = entry.startswith(MCP_PREFIX) and entry.count("__") == 1 and "*" not in entry
    return f"{entry}__*" if whole_server else entry
