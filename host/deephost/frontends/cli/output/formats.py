"""Formats numbers, ids and tool calls as short texts."""

import json
from collections.abc import Mapping
from typing import Any

from deephost import RunUsage

MARKS = {
    "succeeded": ("✓", "green"),
    "failed": ("✗", "red"),
    "cancelled": ("■", "yellow"),
    "awaiting_approval": ("?", "yellow"),
    "running": ("▸", "cyan"),
}
"""A sign and a colour for each status. The sign alone is enough under NO_COLOR."""

_SELF_EXPLANATORY = ("subagent_type", "description", "command", "file_path", "pattern", "path")
_BULKY = ("content", "old_string", "new_string")
_MAX_LINE_LENGTH = 300


def status_label(status: str) -> str:
    """Return the label of a stored turn's status. Its approvals may have been decided since."""
    return "paused for approval" if status == "awaiting_approval" else status


def short_id(runtime_id: str) -> str:
    return runtime_id.removeprefix("runtime-")[:8]


def pluralize(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f}ms"
    return f"{seconds:.1f}s" if seconds < 60 else f"{seconds // 60:.0f}m {int(seconds % 60)}s"


def format_age(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= length:
            return f"{seconds // length:.0f}{unit} ago"
    return "just now"


def format_cost(usage: RunUsage) -> str:
    return "" if usage.cost_usd is None else f"${usage.cost_usd:.4f}"


def format_usage(usage: RunUsage, seconds: float) -> str:
    """Return one line with the tokens, cost, model calls and time."""
    parts = (
        pluralize(usage.total_tokens, "token"),
        format_cost(usage),
        pluralize(usage.model_calls, "model call"),
        format_duration(seconds),
    )
    return " · ".join(filter(None, parts))


def one_line(text: str) -> str:
    """Collapse a text's whitespace and truncate it."""
    line = " ".join(text[: _MAX_LINE_LENGTH * 4].split())
    return line if len(line) <= _MAX_LINE_LENGTH else f"{line[:_MAX_LINE_LENGTH]}…"


def format_argument(value: Any) -> str:
    """Return a tool's argument in full: a string as it is, and anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)


def summarize_args(args: Mapping[str, Any]) -> str:
    """Summarize a tool call's arguments in one line, leaving out file contents."""
    bare = [str(args[name]) for name in _SELF_EXPLANATORY if name in args]
    named = [
        f"{name}={json.dumps(value, ensure_ascii=False)}"
        for name, value in args.items()
        if name not in (*_SELF_EXPLANATORY, *_BULKY)
    ]
    if "subagent_type" in args and len(bare) > 1:
        bare[0] += ":"
    return one_line(" ".join([*bare, *named]))
