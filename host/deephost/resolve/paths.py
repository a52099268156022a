"""Resolve a config's paths, allowing for symlinks that the agent could have made."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from deephost.types.reports import RunPlan, resolve


def as_written(plan: RunPlan, path: str) -> Path:
    """Make a config's path absolute, without resolving its symlinks."""
    return Path(os.path.abspath(plan.base_dir / os.path.expanduser(path)))


def writable_folders(plan: RunPlan) -> list[Path]:
    """Return the folders of this machine that a confined agent can change."""
    extra = plan.config.environment.settings.get("writable_paths")
    if not isinstance(extra, list):
        extra = []
    folders = [resolve(plan.base_dir, text) for text in extra if isinstance(text, str)]
    return [*folders, plan.workspace] if plan.workspace else folders


def symlink_escape(plan: RunPlan, text: str) -> str | None:
    """Return an error message if the path leaves a writable folder through a symlink."""
    path = resolve(plan.base_dir, text)
    steps = [Path(os.path.realpath(step)) for step in as_written(plan, text).parents]
    for folder in writable_folders(plan):
        if any(step.is_relative_to(folder) for step in steps) and not path.is_relative_to(folder):
            place = "the workspace" if folder == plan.workspace else folder
            return f"{text} leads out of {place} by a symlink, which the agent could have made."
    return None


def steps(path: Path, followed: set[Path] | None = None) -> Iterator[Path]:
    """Yield the path's real location, and then the real location of each symlink on the way to it."""
    if followed is None:
        followed = set()
        yield Path(os.path.realpath(path))
    for part in filter(os.path.islink, (path, *path.parents)):
        link = Path(os.path.realpath(part.parent), part.name)
        if link not in followed:
            followed.add(link)
            yield link
            yield from steps(link.parent / os.readlink(link), followed)


def is_within(path: str | Path, folders: Iterable[str | Path]) -> bool:
    """Whether `path` is one of `folders`, or lies in one. No symlink is followed."""
    return f"{path}/".startswith(tuple(f"{str(folder).rstrip('/')}/" for folder in folders))
