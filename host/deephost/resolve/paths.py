"""What the agent could have done to a path that the config names."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from deephost.types.reports import RunPlan, resolve


def as_written(plan: RunPlan, path: str) -> Path:
    """A config's path made absolute, with its symlinks kept."""
    return Path(os.path.abspath(plan.base_dir / os.path.expanduser(path)))


def writable_folders(plan: RunPlan) -> list[Path]:
    """Those of this machine that a confined agent can change."""
    further = plan.config.environment.settings.get("writable_paths")
    named = [text for text in further if isinstance(text, str)] if isinstance(further, list) else []
    return [*(resolve(plan.base_dir, text) for text in named), *filter(None, [plan.workspace])]


def agents_link(plan: RunPlan, text: str) -> str | None:
    """Says so if the path leads out of a writable folder by a symlink."""
    path = resolve(plan.base_dir, text)
    steps = [Path(os.path.realpath(step)) for step in as_written(plan, text).parents]
    for folder in writable_folders(plan):
        if any(step.is_relative_to(folder) for step in steps) and not path.is_relative_to(folder):
            place = "the workspace" if folder == plan.workspace else folder
            return f"{text} leads out of {place} by a symlink, which the agent could have made."
    return None


def steps(path: Path, followed: set[Path] | None = None) -> Iterator[Path]:
    """Where the path really ends, and then where each symlink on the way really is."""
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
