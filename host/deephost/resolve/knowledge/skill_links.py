"""Support skills that are made of symlinks, as stow and Nix install them."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from deephost.resolve.knowledge.skillfile import skill_file
from deephost.resolve.knowledge.skills import skill_files, skill_paths
from deephost.resolve.paths import as_written, is_within, steps, writable_folders
from deephost.types.reports import RunPlan


def outward_links(plan: RunPlan) -> Iterator[Path]:
    """Yield the symlinks through which a skill, or a file of one, comes from outside the writable folders."""
    writable = writable_folders(plan)
    for given in skill_paths(plan):
        for file in skill_files(as_written(plan, given)):
            for path in (file, *_followed_links(file.parent)):
                real, *links = steps(path)
                if not is_within(real, writable):
                    yield from links


def with_links_followed(folder: Path, copy: Path) -> Path:
    """Return the folder to show to the agent: the skill's own, or `copy` if its SKILL.md links elsewhere."""
    links = _followed_links(folder)
    if not links:
        return folder
    shutil.copytree(folder, copy, symlinks=True, ignore=lambda parent, names: _among(links, parent, names))
    for parent, _, _ in os.walk(copy):
        os.chmod(parent, 0o755)  # Nix's folders are read-only.
    for link in links:
        target = copy / link.relative_to(folder)
        if link.is_dir():
            shutil.copytree(link, target, symlinks=True)
        else:
            shutil.copy(link, target)
    return copy


def _followed_links(folder: Path) -> list[Path]:
    """Return the skill's symlinks that are safe to follow.

    Those are SKILL.md, and links to the same name beside its target. Any other could lead to a private file.
    """
    file = skill_file(folder)
    if file is None or file.resolve().is_relative_to(folder.resolve()):
        return []
    origin = file.resolve().parent
    paths = (Path(parent, name) for parent, folders, files in os.walk(folder) for name in (*folders, *files))
    return [
        path
        for path in paths
        if path == file
        or (
            path.is_symlink()
            and path.exists()
            and path.resolve() == (origin / path.relative_to(folder)).resolve()
        )
    ]


def _among(links: list[Path], parent: str, names: list[str]) -> list[str]:
    return [name for name in names if Path(parent, name) in links]
