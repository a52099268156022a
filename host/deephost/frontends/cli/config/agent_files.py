"""Finds the instructions, skills and subagents that a repository already has for other coding agents."""

import os
from pathlib import Path
from typing import Any

from deephost.frontends.cli.output.terminal import warn
from deephost.sdk import find_skills, read_subagent_file
from deephost_config.harness import MAIN_AGENT

_MEMORY_FILES = ("AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md")
_SKILL_FOLDERS = (".claude/skills", ".agents/skills")
_SUBAGENT_FOLDERS = (".claude/agents", ".agents/agents")


def find_memory(folder: Path) -> list[str]:
    """Return the memory files. One that is a link to another, or a copy of it, is left out."""
    by_content: dict[bytes, str] = {}
    for name in _MEMORY_FILES:
        path = folder / name
        if os.path.isfile(path) and _is_usable(path, folder):
            by_content.setdefault(path.read_bytes(), name)
    return list(by_content.values())


def find_skill_paths(folder: Path) -> list[str]:
    """Return the skill folders. One that adds no skill to an earlier one is left out."""
    paths = []
    names: set[str] = set()
    for path in _SKILL_FOLDERS:
        skills = find_skills(folder, [path])
        if skills.keys() - names and all(_is_usable(skill.folder, folder) for skill in skills.values()):
            paths.append(path)
            names.update(skills)
    return paths


def find_subagents(folder: Path) -> list[dict[str, Any]]:
    """Return a config entry for each subagent's file, and warn about what is left out."""
    entries: dict[str, dict[str, Any]] = {}
    files = [file for path in _SUBAGENT_FOLDERS for file in sorted((folder / path).rglob("*.md"))]
    for file in files:
        if file.name == "README.md" or not file.is_file() or not _is_usable(file, folder):
            continue
        try:
            entry, left_out = read_subagent_file(file, folder)
        except ValueError as error:
            warn(f"A subagent is left out: {error}")
            continue
        if entry["name"] in (MAIN_AGENT, *entries):
            warn(f"{file} is left out, since the name {entry['name']!r} is taken.")
            continue
        if left_out:
            warn(f"From {file}, these are left out: {', '.join(left_out)}.")
        entries[entry["name"]] = entry
    return list(entries.values())


def _is_usable(path: Path, folder: Path) -> bool:
    """Check a path, and warn if it is left out. A clone's symlink must not put a private file in the prompt."""
    if not path.resolve().is_relative_to(folder.resolve()):
        warn(f"{path} is left out, since it is reached by a symlink that leads out of the repository.")
        return False
    if not os.access(path, os.R_OK):
        warn(f"{path} is left out, since it cannot be read.")
        return False
    return True
