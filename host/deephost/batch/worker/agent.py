"""A config with the files that it names, in a form that runs on any machine and in any folder."""

import hashlib
import json
import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from deephost.batch.tasks.model import Task
from deephost.batch.tasks.overlay import overlay
from deephost.batch.worker.code import Code
from deephost.types.reports import DoctorReport, RunPlan, resolve
from deephost.workspace.copies import Entry, list_folder, packed, write_folder
from deephost_config.errors import FabricError
from deephost_config.root import FabricConfig
from deephost_config.script import load_script

GIT_CEILING = "GIT_CEILING_DIRECTORIES"
"""The temporary folder may itself lie in a repository, which neither the agent nor a patch must know of."""

# A portable config's paths start with these, where only the worker knows the folder.
_WORKSPACE = "<workspace>"
_SKILLS = "<skills>"
# Keys for storage and reporting, which do not affect how the agent behaves.
_NOT_IN_FINGERPRINT = {
    **dict.fromkeys(("metadata", "telemetry", "relay"), True),
    "runtime": {"artifacts", "store"},
    "environment": {"workspace", "artifacts", "metadata"},
    "extensions": {"path"},
    "models": {"__all__": {"api_key_env", "price", "max_retries"}},
}


@dataclass(frozen=True)
class PortableAgent:
    """A config together with its skills and code, with placeholders for machine-specific paths."""

    config: FabricConfig
    base_dir: Path
    artifacts: Path
    skills: dict[str, list[Entry]]
    skills_at: dict[str, list[str]]
    """Their names, by each path in the original config."""
    code: Code

    @classmethod
    def of(cls, plan: RunPlan, preflight: DoctorReport) -> Self:
        config = plan.config.model_copy(deep=True)
        found = next((check.metadata for check in preflight.checks if check.name == "skills"), {})
        folders = found.get("folders", {})
        skills_at = found.get("names_by_path", {})

        def by_name(paths: list[str]) -> list[str]:
            return list(dict.fromkeys(f"{_SKILLS}/{name}" for path in paths for name in skills_at[path]))

        _inline_scripts(config, plan.base_dir)
        _rewrite_paths(config, by_name, lambda path: _in_workspace(plan, plan.workspace, path) or path)
        skills = {name: list_folder(Path(folder), [str(plan.artifacts)]) for name, folder in folders.items()}
        return cls(config, plan.base_dir, plan.artifacts, skills, skills_at, Code(plan))

    def config_for(self, task: Task, plan: RunPlan) -> FabricConfig:
        """Apply a task's own config to this one. Raises `ValueError` if that is invalid."""
        if not task.config:
            return self.config
        config = overlay(self.config, task.config)
        try:
            _inline_scripts(config, self.base_dir)
        except FabricError as error:
            raise ValueError(f"config.models: {error.message}") from None
        if "paths" in task.config.get("skills", ()):
            config.skills.paths = [
                found for path in config.skills.paths for found in self._task_skills(task, plan, path)
            ]
        return config

    def _task_skills(self, task: Task, plan: RunPlan, path: str) -> list[str]:
        if path in self.skills_at:
            return [f"{_SKILLS}/{name}" for name in self.skills_at[path]]
        workspace = Path(task.workspace) if task.workspace else plan.workspace
        found = _in_workspace(plan, workspace, path)
        if found:
            return [found]
        if os.path.isabs(path) or os.path.normpath(path).startswith((os.pardir, "~")):
            raise ValueError(f"config.skills.paths: {path!r:.80} lies outside the task's workspace")
        return [f"{_WORKSPACE}/{os.path.normpath(path)}"]

    def without(self, hidden: Collection[str]) -> Self:
        """Return a copy without the skill files that lie in a hidden path."""

        def is_shown(entry: Entry) -> bool:
            path = Path(entry.content) if isinstance(entry.content, str) else None
            return not (path and any(str(step) in hidden for step in (path, *path.parents)))

        return replace(self, skills={name: [*filter(is_shown, found)] for name, found in self.skills.items()})

    def packed(self) -> Self:
        """Return a copy that holds the skill files' contents, for another machine."""
        return replace(self, skills={name: packed(entries) for name, entries in self.skills.items()})

    def install_skills(self, folder: Path) -> None:
        for name, entries in self.skills.items():
            write_folder(entries, folder / name)

    def files_digest(self) -> str:
        digest = hashlib.sha256()
        for name, entries in sorted(self.skills.items()):
            for entry in sorted(entries):
                digest.update(os.fsencode(f"{name}/{entry.path}\0") + hashlib.sha256(entry.read()).digest())
        for path, content in sorted(self.code.files.items()):
            digest.update(os.fsencode(f"{path}\0") + hashlib.sha256(content).digest())
        return digest.hexdigest()


def fingerprint(config: FabricConfig, files_digest: str) -> str:
    """Hash a portable config. Defaults are left out, so that a new key in deephost changes no hash."""
    given = config.model_dump(mode="json", exclude_defaults=True, exclude=_NOT_IN_FINGERPRINT)  # type: ignore[arg-type]
    kept = {key: value for key, value in given.items() if value}
    return hashlib.sha256(json.dumps([kept, files_digest], sort_keys=True).encode()).hexdigest()[:12]


def localize_config(
    portable: FabricConfig, workspace: Path, state: Path, skills: Path, code: Path | None
) -> FabricConfig:
    """Fill in a portable config's paths for one attempt. Raises `ValueError` if one leaves its folder."""
    config = portable.model_copy(deep=True)
    roots = {_WORKSPACE: workspace, _SKILLS: skills}

    def place(path: str) -> str:
        root, _, rest = path.partition("/")
        return str(roots[root] / rest) if root in roots else path

    config.environment.workspace = str(workspace)
    config.runtime.artifacts = str(state)
    config.runtime.store = None  # An attempt's runtime is thrown away, and its result is the record.
    if code:
        config.extensions.path = [str(code)]
    _rewrite_paths(config, lambda paths: list(map(place, paths)), place)
    for path in map(Path, config.skills.paths):
        for folder in _real_folders(path) if path.is_relative_to(workspace) else ():
            if not folder.is_relative_to(workspace):  # The sandbox would show it, as a skill.
                raise ValueError("A skill leads out of the task's workspace by a symlink.")
    if not config.sandbox_provider.confined:
        config.environment.env.setdefault(GIT_CEILING, str(workspace.parent))
    return config


def _real_folders(path: Path) -> Iterator[Path]:
    """Yield the real path of a folder and of each one below it, following symlinks."""
    seen = set[Path]()
    waiting = [path]
    while waiting:
        folder = Path(os.path.realpath(waiting.pop()))
        if folder not in seen and folder.is_dir():
            seen.add(folder)
            yield folder
            waiting += folder.iterdir()


def _in_workspace(plan: RunPlan, workspace: Path | None, path: str) -> str | None:
    """Return the portable form of `path`, or None if it lies outside the workspace."""
    real = resolve(plan.base_dir, path)
    if workspace is None or not real.is_relative_to(workspace):
        return None
    return f"{_WORKSPACE}/{real.relative_to(workspace).as_posix()}"


def _inline_scripts(config: FabricConfig, base_dir: Path) -> None:
    """Replace each scripted model's script file by its content."""
    for role, model in config.models_in_use().items():
        if not model.traits.real:
            script = load_script(model, base_dir).model_dump(mode="json", exclude_defaults=True)
            config.models[role] = model.model_copy(update={"settings": {**model.settings, "script": script}})


def _rewrite_paths(
    config: FabricConfig, skills: Callable[[list[str]], list[str]], memory: Callable[[str], str]
) -> None:
    """Rewrite the config's skill and memory paths with the given functions."""
    config.skills.paths = skills(config.skills.paths)
    settings = config.harness.read_settings()
    settings.memory = list(map(memory, settings.memory))
    for subagent in settings.subagents:
        if subagent.skills:
            subagent.skills = skills(subagent.skills)
    config.harness.settings["deepagents"] = settings.model_dump(mode="json", exclude_unset=True)
