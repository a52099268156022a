"""Reads a subagent that is written as a Markdown file with front matter, as in `.claude/agents`."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from deephost.resolve.checks.tools import BUILT_IN_TOOLS, built_in_equivalent
from deephost.resolve.knowledge.skillfile import read_front_matter
from deephost_config.tool_names import MCP_PREFIX

_TOOL = re.compile(r"[^\s,(]+(?:\([^()]*\))?")
_READ_KEYS = ("name", "description", "tools", "disallowedTools", "color")


class SubagentFile(NamedTuple):
    entry: dict[str, Any]
    """Its entry in a config's `subagents`."""
    left_out: list[str]
    """The keys and tools that have no equivalent."""


def read_subagent_file(file: Path, base_dir: Path) -> SubagentFile:
    """Translate the file, for a config in `base_dir`. Raises `ValueError` with the cause."""
    fields, body = read_front_matter(file)
    description = fields.get("description", "").strip()
    if not description or not body.strip():
        raise ValueError(f"{file} needs a description, and a prompt below its front matter.")
    entry: dict[str, Any] = {
        "name": fields.get("name", "").strip() or file.stem,
        "description": description,
        "system_prompt": {"file": file.relative_to(base_dir).as_posix()},
    }
    left_out = [key for key in fields if key not in _READ_KEYS and fields[key] != "inherit"]
    for theirs, ours in (("tools", "enabled"), ("disallowedTools", "blocked")):
        given = fields.get(theirs, "")
        if given in ("", "*"):
            continue
        names = []
        for tool in _TOOL.findall(given) if isinstance(given, str) else map(str, given):
            # `Bash(git diff:*)` allows some commands, and `execute` would allow them all.
            name = None if "(" in tool and ours == "enabled" else _our_name(tool)
            if name:
                names.append(name)
            else:
                left_out.append(tool)
        if ours == "blocked" and "write_file" in names:
            names.append("delete")  # Other products have no such tool, so their files never name it.
        entry.setdefault("tools", {})[ours] = list(dict.fromkeys(names))
    return SubagentFile(entry, left_out)


def _our_name(tool: str) -> str | None:
    if tool.startswith(MCP_PREFIX):
        return f"{tool}?"  # Its server may not be in the config.
    return built_in_equivalent(tool, BUILT_IN_TOOLS)
