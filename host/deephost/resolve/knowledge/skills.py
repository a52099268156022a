"""Find and check the skills that a config names."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from deephost.resolve.knowledge.skillfile import MAX_DESCRIPTION_LENGTH, Skill, read_skill, skill_file
from deephost.types.reports import DoctorCheck, RunPlan, resolve

_MAX_DEPTH = 3
_NOT_SEARCHED = (".git", ".deephost", "node_modules")


@dataclass
class _Search:
    """What a search of skill paths has found."""

    skills: dict[str, Skill] = field(default_factory=dict)
    names_by_path: dict[str, list[str]] = field(default_factory=dict)
    bad_paths: list[str] = field(default_factory=list)
    bad_files: dict[Path, str] = field(default_factory=dict)
    """Why each skill does not load, by its folder."""
    shadowed: list[str] = field(default_factory=list)


def _paths_of_agents(plan: RunPlan) -> list[list[str]]:
    subagents = plan.config.harness.read_settings().subagents
    return [plan.config.skills.paths, *(sub.skills for sub in subagents if sub.skills)]


def skill_paths(plan: RunPlan) -> list[str]:
    """Return the skill paths of the main agent and of every subagent."""
    return list(dict.fromkeys(path for paths in _paths_of_agents(plan) for path in paths))


def find_skills(base_dir: Path, paths: Sequence[str]) -> dict[str, Skill]:
    """Return the skills that load, by the name of their folder. `check_skills` reports the others."""
    return _search(base_dir, paths).skills


def _search(base_dir: Path, paths: Sequence[str]) -> _Search:
    found = _Search()
    for given in paths:
        path = resolve(base_dir, given)
        if not os.path.isdir(path):
            found.bad_paths.append(f"{path} is not a folder.")
            continue
        files = list(skill_files(path))
        if not files:
            found.bad_paths.append(f"{path} holds no skill: there is no SKILL.md in it or in its subfolders.")
        else:
            found.names_by_path[given] = [file.parent.name for file in files if _add(found, file)]
    return found


def _add(found: _Search, file: Path) -> bool:
    """Load a skill into the search's results. Returns whether it loaded."""
    try:
        skill = read_skill(file)
    except ValueError as error:
        found.bad_files[file.parent] = str(error)
        return False
    folder = file.parent
    earlier = found.skills.get(folder.name, skill)
    if earlier.folder != skill.folder:
        found.shadowed.append(f"Two skills are named {folder.name!r}: {earlier.folder} and {skill.folder}.")
    found.skills[folder.name] = skill
    return True


def skill_files(path: Path, depth: int = _MAX_DEPTH) -> Iterator[Path]:
    """Yield the SKILL.md of `path`, or else those of the folders below it."""
    file = skill_file(path)
    if file:
        yield file
    elif depth:
        with suppress(OSError):  # A file, or a folder that is not ours to read.
            for inner in sorted(path.iterdir()):
                if inner.name not in _NOT_SEARCHED:
                    yield from skill_files(inner, depth - 1)


def check_skills(plan: RunPlan) -> Iterator[DoctorCheck]:
    found = _search(plan.base_dir, skill_paths(plan))
    fix = "Each skill path must be a skill's folder, with a valid SKILL.md, or a folder of those."
    for cause in found.bad_paths:
        yield DoctorCheck.failed("skills", "config_invalid", cause, fix)
    if found.skills:
        where = {
            "folders": {name: str(skill.folder) for name, skill in found.skills.items()},
            "names_by_path": found.names_by_path,
        }
        message = f"Found {', '.join(found.skills)}."
        yield DoctorCheck(name="skills", status="pass", message=message, metadata=where)
    named = {resolve(plan.base_dir, path) for path in skill_paths(plan)}
    for folder, cause in found.bad_files.items():
        if folder in named and not found.skills:
            yield DoctorCheck.failed("skills", "config_invalid", cause, fix)
        else:
            yield DoctorCheck.warned("skills", cause, "That skill is left out.")
    for cause in found.shadowed:
        if _agents_agree(plan, found.skills):
            yield DoctorCheck.warned("skills", cause, "The second is used.")
        else:
            yield DoctorCheck.failed("skills", "config_invalid", cause, "Rename one of the folders.")
    for name, skill in found.skills.items():
        length = max(len(skill.description), len(skill.when_to_use))
        if skill.offered and length > MAX_DESCRIPTION_LENGTH:
            message = f"The description of {name!r} has {length:,} characters."
            yield DoctorCheck.warned(
                "skills", message, f"The model sees the first {MAX_DESCRIPTION_LENGTH:,}."
            )


def _agents_agree(plan: RunPlan, skills: dict[str, Skill]) -> bool:
    """Whether each skill's name means the same folder to every agent, as they all share one /skills."""
    return all(
        skills[name].folder == skill.folder
        for paths in _paths_of_agents(plan)
        for name, skill in find_skills(plan.base_dir, paths).items()
    )
