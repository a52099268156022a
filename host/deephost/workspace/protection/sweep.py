"""Undo what a sandbox's commands did to protected paths, where no mount could prevent it.

A mount cannot cover a path that does not exist, a symlink, or a repository that the agent makes. Nothing is
deleted: the agent's version stays beside the original, under a name that nothing runs.
"""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from deephost.resolve.paths import is_within
from deephost.resolve.protection.rules import Protection
from deephost.workspace.git import Checkout, read_text
from deephost.workspace.protection import git_commands
from deephost.workspace.protection.finder import GIT_REASON, paths_run_in_work_tree
from deephost.workspace.protection.git_commands import Setting


def sweep(protection: Protection, repositories: Iterable[str], until: int = sys.maxsize) -> list[str]:
    """Undo the agent's changes to protected paths, and return a note on each.

    What changed after `until` is the user's, and stays.
    """
    sweeper = _Sweeper(protection, until)
    for link, target in protection.links.items():
        sweeper.restore_link(Path(link), target)
    for path in filter(os.path.lexists, protection.absent):
        sweeper.set_aside(Path(path), protection.reasons[path])
    found = [Path(name) for name in {*protection.repositories, *repositories}]
    for repository in found:
        if repository.is_dir() and not repository.is_symlink():
            sweeper.clean_git_folder(repository)
    for repository in found:
        if repository.name == ".git" and str(repository) not in protection.repositories:
            sweeper.check_new_checkout(repository)
    return sweeper.notes


class _Sweeper:
    """Carries out one sweep, and collects its notes."""

    def __init__(self, protection: Protection, until: int) -> None:
        self._protection = protection
        self._until = until
        self.notes: list[str] = []

    def restore_link(self, link: Path, target: str) -> None:
        with suppress(OSError):
            if os.readlink(link) == target:
                return
        if os.path.lexists(link):
            self.set_aside(link, "a protected path is reached through it")
        with suppress(OSError), _open_folder(link.parent) as folder:
            if self._until == sys.maxsize:
                os.symlink(target, link.name, dir_fd=folder)
                self.notes.append(f"The protected symlink {self._display(link)} was put back.")

    def clean_git_folder(self, git_dir: Path) -> None:
        for name in git_commands.CONFIGS:
            self._clean_config(git_dir / name)
        hooks = git_dir / "hooks"
        if self._agent_could_have_written(hooks):
            new_hooks = [hooks] if hooks.is_symlink() else git_commands.hooks_in(hooks)
            for hook in new_hooks:
                self.set_aside(hook)
        if not _is_linked_work_tree(git_dir):
            self.set_aside(git_dir / "commondir")
        self._clean_rebase(git_dir)

    def check_new_checkout(self, marker: Path) -> None:
        """Set aside a new `.git` that leads outside, or to hooks that would run the agent's files beside it."""
        checkout = Checkout.at(marker.parent)
        if checkout is None or not self._agent_could_have_written(marker):
            return
        is_outside = checkout.git_dir.exists() and not is_within(checkout.git_dir, self._protection.places)
        is_hidden = is_within(checkout.git_dir, self._protection.hidden)
        runs = [path for path in paths_run_in_work_tree(marker) if self._agent_could_have_written(path)]
        if is_outside or is_hidden or runs:
            self.set_aside(marker)

    def set_aside(self, path: Path, reason: str = GIT_REASON, replacement: str | None = None) -> None:
        """Rename a file that the agent wrote so that nothing runs it, and write any `replacement` in its place."""
        # If the path goes through a symlink, that is what the agent made.
        links = [step for step in (path, *path.parents) if step.is_symlink()]
        if links and links[-1] != path:
            path = links[-1]
            replacement = None
        if not self._agent_could_have_written(path):
            return
        name = f"{path.name}{git_commands.SET_ASIDE}-{os.urandom(3).hex()}"
        try:
            with _open_folder(path.parent) as folder:
                os.rename(path.name, name, src_dir_fd=folder, dst_dir_fd=folder)
                if replacement is not None:
                    file = os.open(path.name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder)
                    with open(file, "wb") as stream:
                        stream.write(os.fsencode(replacement))
        except OSError as error:
            self.notes.append(
                f"The agent wrote {self._display(path)}, and {reason}. Remove it: that failed ({error.strerror})."
            )
            return
        kept = "" if replacement is None else " What in it runs nothing was kept."
        self.notes.append(f"{self._display(path)} was set aside as {name}, because {reason}.{kept}")

    def _clean_config(self, file: Path) -> None:
        """Replace a git config that the agent wrote by its harmless settings."""
        if not self._agent_could_have_written(file):
            return
        settings = None if file.is_symlink() else git_commands.read_config(file)
        if settings is None:
            self.set_aside(file)
            return
        places = self._protection.places
        kept = [setting for setting in settings if git_commands.is_harmless(setting, file.parent, places)]
        # Through a hard link, the file could be changed even once it is mounted read-only.
        if len(kept) < len(settings) or os.lstat(file).st_nlink > 1:
            self.set_aside(file, replacement="".join(map(_config_text, kept)))

    def _clean_rebase(self, git_dir: Path) -> None:
        """Remove the commands that a pending rebase would run."""
        for name in (git_commands.TODO, *git_commands.STRATEGY_FILES):
            file = git_dir / name
            if not self._agent_could_have_written(file):
                continue
            text = read_text(git_dir, name)
            if file.is_symlink() or file.parent.is_symlink():
                self.set_aside(file)
            elif name == git_commands.TODO:
                if git_commands.EXEC_LINE.search(text):
                    self.set_aside(file, replacement=git_commands.EXEC_LINE.sub("", f"{text}\n"))
            elif "/" in text and (file.name == "strategy" or re.search("strategy", text, re.IGNORECASE)):
                self.set_aside(file)  # Git runs `git-merge-STRATEGY`, which with a slash is a path.

    def _agent_could_have_written(self, path: Path) -> bool:
        """Whether it exists, and the agent could have made it what it is."""
        protection = self._protection
        name = str(path)
        try:
            stamp = os.lstat(path).st_ctime_ns
        except OSError:
            return False
        if is_within(name, [*protection.lifted, *protection.read_only]):
            return False
        if name in protection.links and path.is_symlink() and os.readlink(path) == protection.links[name]:
            return False
        return stamp <= self._until and is_within(name, protection.places)

    def _display(self, path: Path) -> str:
        return repr(os.path.relpath(path, self._protection.places[0]))


def _is_linked_work_tree(git_dir: Path) -> bool:
    """Whether its `commondir` is as `git worktree add` writes it, and so leads to a folder that is swept too."""
    if git_dir.parent.name != "worktrees" or os.path.islink(git_dir / "commondir"):
        return False
    return read_text(git_dir, "commondir") == "../.." and os.path.lexists(git_dir.parent.parent / "HEAD")


@contextmanager
def _open_folder(folder: Path) -> Iterator[int]:
    """Open a folder and make it writable. Fails if a running command has swapped in a symlink on the way."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        if os.readlink(f"/proc/self/fd/{descriptor}") != str(folder):
            raise OSError(0, "it was moved meanwhile")
        mode = os.fstat(descriptor).st_mode
        if mode & 0o700 != 0o700:
            os.fchmod(descriptor, mode | 0o700)
        yield descriptor
    finally:
        os.close(descriptor)


def _config_text(setting: Setting) -> str:
    key, value = setting
    section, *middle, name = key.split(".")
    subsection = f" {_quote('.'.join(middle))}" if middle else ""
    return f"[{section}{subsection}]\n\t{name} = {_quote(value)}\n"


def _quote(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escaped}"'
