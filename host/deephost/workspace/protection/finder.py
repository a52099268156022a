"""Finds the protected paths: the one list that file tools, mounts and pulls from a sandbox all enforce."""

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Literal

from deephost.resolve.paths import as_written, is_within, steps
from deephost.resolve.protection.activity import ActivityLog
from deephost.resolve.protection.programs import config_files, installation_files
from deephost.resolve.protection.rules import Protection
from deephost.types.reports import RunPlan
from deephost.workspace.git import Checkout, read_text
from deephost.workspace.protection import git_commands
from deephost.workspace.protection.scanner import Scanner

Action = Literal["write", "delete", "replace"]
"""To write a file's content, to remove a path, or to put a file or a symlink in its place."""

GIT_REASON = "git, outside the sandbox, takes commands to run from it"
_GIT_FOLDER_REASON = "it is part of a git repository's own files"
_GIT_FOLDER_NAMES = ("HEAD", "commondir", "objects", "refs")
# Each costs a few mounts. The sweep guards any further ones that have no hook or command of their own.
_MAX_PLAIN_REPOSITORIES = 100


def find_protection(
    plan: RunPlan, places: list[str], repositories: Iterable[str] = (), earlier: Protection | None = None
) -> Protection:
    """Find the protected paths in `places`, for the checkout around the first of them and for `repositories`.

    `earlier` is the protection of an agent that is still running. Files that it could have made are not treated
    as the user's.
    """
    protection = Protection(
        places, lifted=_unprotected_paths(plan, Path(places[0])), repositories=sorted(repositories)
    )
    around = Checkout.around(Path(places[0]))
    if around:
        _protect(protection, dict.fromkeys(git_commands.named_paths(around), GIT_REASON))
    for repository in protection.repositories:
        _protect(protection, dict.fromkeys(_repository_paths(Path(repository)), GIT_REASON))
        # A sandbox does not see that work tree, so `git worktree prune` would delete its state.
        work_tree = read_text(Path(repository), "gitdir")
        is_own = around is not None and repository == str(around.git_dir)
        if work_tree and not is_own and not is_within(os.path.realpath(Path(repository, work_tree)), places):
            _protect(protection, {Path(repository): "it belongs to a work tree outside the workspace"})
    _protect(protection, _installation_in(plan.state_folder, *places) | config_files(plan))
    if earlier:
        made = {*earlier.absent, *_swept_files(protection.repositories)}.difference(earlier.read_only)
        protection.read_only = [path for path in protection.read_only if not is_within(path, made)]
        protection.absent = sorted({*protection.absent, *earlier.absent})
        protection.links = earlier.links
        protection.reasons = earlier.reasons | protection.reasons
    return protection


@lru_cache(maxsize=1)
def _installation_in(state_folder: Path | None, *places: str) -> dict[Path, str]:
    """Return the files of deephost's own installation that lie in `places`. Usually there are none."""
    files = installation_files(state_folder)
    return {path: files[path] for path in files if any(is_within(step, places) for step in steps(path))}


def _swept_files(repositories: list[str]) -> Iterator[str]:
    """Yield the files of these repositories that the sweep cleans."""
    for repository in repositories:
        yield from map(str, git_commands.own_files(Path(repository)))
        yield f"{repository}/{git_commands.TODO}"


def users_repositories(found: Iterable[str], places: list[str], log: ActivityLog) -> list[str]:
    """Choose the repositories to protect. Harmless ones that an agent made are left out, so it can delete them."""
    kept = []
    plain = []
    for name in sorted(found, key=len):
        path = Path(name)
        has_commands = path.is_dir() and not git_commands.runs_nothing(path, places)
        made_first = (path / "config", path / "commondir") if path.is_dir() else (path,)
        if name == f"{places[0]}/.git" or has_commands or paths_run_in_work_tree(path):
            kept.append(name)
        elif not any(map(log.written_by_agent, made_first)):
            plain.append(name)
    return kept + plain[:_MAX_PLAIN_REPOSITORIES]


def paths_run_in_work_tree(repository: Path) -> list[Path]:
    """The files beside a `.git` that its configs and hooks would run."""
    checkout = Checkout.at(repository.parent) if repository.name == ".git" else None
    if checkout is None:
        return []
    named = git_commands.named_paths(checkout)
    return [path for path in named if os.path.lexists(path) and is_within(path, [checkout.top])]


def refusal(protection: Protection, path: str, action: Action) -> str | None:
    """Why the file tools or a copy from a sandbox may not do this to a real path. None if they may."""
    if is_within(path, protection.lifted) or not is_within(path, protection.places):
        return None
    inner = [step for step in (Path(path), *Path(path).parents) if is_within(step, protection.places)]
    for folder in inner[1:]:
        marker = str(folder / ".git")
        if marker not in protection.repositories and os.path.lexists(marker):
            protection.repositories.append(marker)
            _protect(protection, dict.fromkeys(_repository_paths(Path(marker)), GIT_REASON))
    if action != "write" and any(is_within(link, [path]) for link in protection.links):
        return "a protected path is reached through it"
    # Case is ignored because some file systems ignore it.
    folded = path.casefold()
    for protected, reason in protection.reasons.items():
        if is_within(folded, [protected.casefold()]):
            return reason
        is_replaced = action == "replace" or (action == "delete" and os.path.lexists(protected))
        if is_replaced and is_within(protected.casefold(), [folded]):
            return f"it holds {os.path.relpath(protected, path)}, and {reason}"
    if any(map(_is_part_of_git_folder, inner[:-1])):
        return _GIT_FOLDER_REASON
    if action == "delete" and not os.path.islink(path) and Scanner().scan([path]).repositories:
        return "it holds a git repository"
    return None


def _is_part_of_git_folder(path: Path) -> bool:
    """Whether it is a `.git`, or its folder is a bare repository or would become one by it."""
    names = [
        name
        for name in _GIT_FOLDER_NAMES
        if name.casefold() == path.name.casefold() or os.path.lexists(path.parent / name)
    ]
    return path.name.casefold() == ".git" or git_commands.is_git_folder(names)


def _repository_paths(repository: Path) -> Iterator[Path]:
    """Yield the paths from which git takes commands for one repository."""
    checkout = Checkout.at(repository.parent) if repository.name == ".git" else None
    if checkout is None:
        checkout = Checkout(repository, repository, repository)
    if repository.is_file():
        yield repository
    yield from git_commands.own_files(repository)
    for git_dir in {checkout.git_dir, checkout.common_dir}:
        yield from git_commands.own_files(git_dir)
    if git_commands.has_pending_commands(checkout.git_dir):
        yield checkout.git_dir / git_commands.TODO
    yield from git_commands.named_paths(checkout)


def _protect(protection: Protection, reasons: Mapping[Path, str]) -> None:
    """Add paths to `protection`, each with its reason and with the symlinks on the way to it."""
    for path, reason in sorted(reasons.items()):
        if is_within(path, protection.lifted):
            continue
        if path.match(".git/hooks") and any(is_within(lifted, [path]) for lifted in protection.lifted):
            # The folder must take that one hook. The sweep removes any other new one.
            _protect(protection, dict.fromkeys(git_commands.hooks_in(path), reason))
            continue
        for step in map(str, steps(path)):
            is_writable = is_within(step, protection.places) and step != protection.places[0]
            if not is_writable or is_within(step, protection.lifted) or step in protection.reasons:
                continue
            if os.path.islink(step):
                protection.links[step] = os.readlink(step)
                # What lies behind a link to a folder is protected, or not, under its real path.
                if os.path.isdir(step):
                    continue
            elif os.path.exists(step):
                protection.read_only.append(step)
            else:
                protection.absent.append(step)
            protection.reasons[step] = reason


def _unprotected_paths(plan: RunPlan, workspace: Path) -> list[str]:
    """Return the paths of `environment.unprotected`. No symlink is followed, as the agent could point one
    anywhere.
    """
    lifted = []
    for text in plan.config.environment.unprotected:
        from_base = as_written(plan, text)
        inside = from_base if from_base.is_relative_to(workspace) else workspace / text.lstrip("/")
        lifted.append(os.path.normpath(inside))
    return lifted
