"""The git checkouts in and around a workspace, as they were when last looked at."""

import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from deephost.workspace import files, tree
from deephost.workspace.files import INODE, MODE, MODIFIED_NS, SIZE, Stamp
from deephost.workspace.git import Checkout, GitError, read_text
from deephost.workspace.ignores import Ignores
from deephost.workspace.record import originals, repository
from deephost.workspace.record.changes import Step, content_key
from deephost.workspace.record.repository import GitState

_RULES = ".gitignore"


def checkout_at(root: str, top: str) -> Checkout | None:
    """The checkout at `top`, as seen from the workspace. A nested one must not lead to another's repository."""
    path = Path(os.path.normpath(os.path.join(root, top)))
    checkout = Checkout.at(path)
    if checkout is None or Path(root).is_relative_to(path):
        return checkout
    outer = Checkout.around(Path(root))
    homes = [Path(root), *([outer.common_dir] if outer else [])]
    is_at_home = any(checkout.common_dir.is_relative_to(home) for home in homes)
    return checkout if is_at_home and path == path.resolve() else None


def git_path(top: str) -> str:
    """The path of a checkout's `.git`, as seen from the workspace."""
    return os.path.normpath(f"{top}/.git")


class Checkouts:
    """Notices moves of HEAD and the index, says what git ignores, and keeps a backup of each `.git`."""

    def __init__(self, root: str, ceiling: Path, backups: Path) -> None:
        self._root, self._backups = root, backups
        self.states: dict[str, GitState | None] = {}
        """By each checkout's top. None if git cannot read it."""
        self._signatures: dict[str, list[tuple[int, int]]] = {}
        self._deleted: set[str] = set()
        """Checkouts that git is known not to read: in a sandbox, `rm -rf` leaves a `.git` with only its config."""
        self._backed_up: dict[str, dict[str, Stamp]] = {}
        self._rules: dict[str, tuple[Ignores, bool]] = {}
        self._main = Checkout.around(Path(root), ceiling)
        self.prefix = ""
        if self._main and self._main.top != Path(root):
            self.prefix = f"{Path(root).relative_to(self._main.top).as_posix()}/"
        if self.prefix and self._rules_in(self.prefix)[1] and not self._has_tracked_files():
            self._main = None  # A workspace that its repository ignores is outside git.
            self._rules = {}
        self._main_top = os.path.relpath(self._main.top, root) if self._main else None

    def _has_tracked_files(self) -> bool:
        with suppress(GitError):
            return bool(self._main and self._main.run("ls-files", "--", f":(literal){self.prefix}"))
        return False

    def read(self, tops: Iterable[str], step: Step) -> dict[str, GitState | None]:
        """The state of each checkout that git has touched since `accept`. Failures are noted in `step`."""
        found: dict[str, GitState | None] = {}
        for top in {*tops, *filter(None, [self._main_top])}:
            checkout = checkout_at(self._root, top)
            signature = repository.signature(checkout) if checkout else []
            if checkout and signature != self._signatures.get(top):
                self._signatures[top] = signature
                try:
                    found[top] = repository.read_state(checkout)
                    self._deleted.discard(top)
                except GitError as error:
                    found[top] = None
                    if top not in self._deleted:
                        step.left_out[git_path(top)] = f"git cannot read it: {error}"
        return found

    def last_worked_ns(self, top: str) -> int:
        """When git last changed a checkout, as of the last `read`."""
        return max((modified_ns for _, modified_ns in self._signatures[top]), default=0)

    def lost_its_history(self, top: str, now: GitState | None) -> bool:
        """Whether the commit that was checked out is gone, as after `rm -rf .git; git init`."""
        before, checkout = self.states.get(top), checkout_at(self._root, top)
        if before is None or not repository.commit_of(before):
            return False
        return not (now and checkout and repository.has_commit(checkout, repository.commit_of(before)))

    def accept(self, states: dict[str, GitState | None]) -> None:
        """Take these as the states that later ones are compared with."""
        if self._main_top in states and states[self._main_top] != self.states.get(self._main_top):
            self._forget_index()
        self.states.update(states)
        self._rules = {}

    def forget(self, top: str) -> None:
        """Drop all that is known of a checkout that was deleted or replaced."""
        self.states.pop(top, None)
        self._signatures.pop(top, None)
        self._deleted.add(top)
        self._backed_up.pop(top, None)
        shutil.rmtree(self._backup_path(top), ignore_errors=True)
        self._forget_index()

    def _forget_index(self) -> None:
        vars(self).pop("objects", None)
        vars(self).pop("_tracked", None)

    @cached_property
    def objects(self) -> dict[str, str]:
        """The object that the outermost checkout's index names for each file of the workspace."""
        state = self.states.get(self._main_top or "")
        if self._main and self._main_top not in self.states:
            with suppress(GitError):  # The first walk meets the same failure, and reports it.
                state = repository.read_state(self._main)
        objects = repository.tracked_objects(state) if state else {}
        if not self.prefix:
            return objects
        start = len(self.prefix)
        return {path[start:]: name for path, name in objects.items() if path.startswith(self.prefix)}

    def unconverted_files(self) -> dict[str, int]:
        """See `repository.unconverted_files`. The paths start at the workspace."""
        if self._main is None:
            return {}
        objects = (
            {self.prefix + path: name for path, name in self.objects.items()} if self.prefix else self.objects
        )
        try:
            sizes = repository.unconverted_files(self._main, objects)
        except GitError:  # Each file is hashed instead.
            return {}
        return (
            {path.removeprefix(self.prefix): size for path, size in sizes.items()} if self.prefix else sizes
        )

    @cached_property
    def _tracked(self) -> set[str]:
        paths = set(self.objects)
        parents = paths
        while parents:
            parents = {path.rpartition("/")[0] for path in parents} - paths
            paths |= parents
        return paths

    def is_tracked(self, path: str) -> bool:
        """Whether git tracks this file, or a file in this folder."""
        return path in self.objects or path in self._tracked

    def read_objects(self, names: set[str]) -> dict[str, bytes]:
        """Blobs of the outermost checkout, through its backup if it has one. Raises `GitError`."""
        backup = None if self.prefix else self.backup_of(".")
        contents = (
            repository.read_objects(Checkout(Path(self._root), backup, backup), names) if backup else {}
        )
        if self._main and names - contents.keys():
            contents |= repository.read_objects(self._main, names - contents.keys())
        return contents

    def ignored_root(self, path: str, is_users: bool) -> str:
        """The topmost ignored path at or above a file, or "" if the file is not ignored."""
        rules, in_ignored_folder = self._rules_in(self.prefix + path[: path.rfind("/") + 1])
        if not in_ignored_folder:
            if not rules.cover(self.prefix + path, is_folder=False):
                return ""
            # Outside git nothing says which files are tracked, so the user's own count as such.
            is_tracked = (is_users and self._main is None) or path in self.objects
            return "" if is_tracked else path
        names = path.split("/")
        for depth in range(1, len(names) + 1):
            step = "/".join(names[:depth])
            is_covered = step == path or self._rules_in(f"{self.prefix}{step}/")[1]
            if is_covered and not self.is_tracked(step):
                return step
        return ""

    def _rules_in(self, folder: str) -> tuple[Ignores, bool]:
        """The rules for a folder's entries, and whether it is ignored itself. It is named from the top."""
        if folder not in self._rules:
            if not folder:
                excludes = read_text(self._main.common_dir, "info/exclude") if self._main else ""
                rules, is_covered = Ignores().then("", os.fsencode(excludes)), False
            elif folder == self.prefix and self._main is None:
                rules, is_covered = Ignores(), False
            else:
                rules, is_covered = self._rules_in(folder[: folder.rfind("/", 0, -1) + 1])
                is_covered = is_covered or rules.cover(folder[:-1], is_folder=True)
            top = os.path.normpath(os.path.join(self._root, "../" * self.prefix.count("/")))
            with suppress(OSError):
                rules = rules.then(folder, files.read(top, folder + _RULES, stat.S_IFREG))
            self._rules[folder] = rules, is_covered
        return self._rules[folder]

    def backup_of(self, top: str) -> Path | None:
        """A whole second `.git`, as it was at the last `update_backup`."""
        backup = self._backup_path(top)
        return backup if (backup / "HEAD").exists() else None

    def update_backup(self, top: str) -> None:
        """Follow a `.git` in the workspace, so that it can be brought back if the agent deletes it.

        Objects never change, so they are hard links, and stay when git drops them. The rest is copied. So are
        objects that cannot be linked, as from another disk, if there is room.
        """
        source = git_path(top)
        backup = self._backup_path(top)
        known = self._backed_up.get(top, {})
        try:
            backup.mkdir(parents=True, exist_ok=True)
            current = dict(self._entries_in(source))
            fits = sum(stamp[SIZE] for stamp in current.values()) <= originals.room_in(backup)
            for path, stamp in current.items():
                if _essence(stamp) != _essence(known.get(path)):
                    self._back_up_entry(source, backup, path, stamp, fits)
            for path in known.keys() - current.keys():
                if not _is_object(path) and not stat.S_ISDIR(known[path][MODE]):
                    (backup / path).unlink(missing_ok=True)
        except OSError:  # A turn that deletes the `.git` then says that it is lost.
            shutil.rmtree(backup, ignore_errors=True)
            current = {}
        self._backed_up[top] = current

    def _entries_in(self, source: str) -> Iterator[tuple[str, Stamp]]:
        for folder in tree.walk(self._root, source):
            if folder.error and not isinstance(folder.error, files.GONE):
                raise folder.error
            for name, stamp in folder.entries.items():
                if files.is_recordable(stamp[MODE]) and not name.endswith(".lock"):
                    yield folder.path[len(source) + 1 :] + name, stamp

    def _back_up_entry(self, source: str, backup: Path, path: str, stamp: Stamp, fits: bool) -> None:
        if stat.S_ISDIR(stamp[MODE]):
            (backup / path).mkdir(exist_ok=True)
            return
        with suppress(FileNotFoundError):
            os.unlink(f"{backup}/{path}")
        with suppress(FileNotFoundError):
            try:
                if _is_object(path):
                    files.link(self._root, f"{source}/{path}", f"{backup}/{path}")
                    return
            except OSError:
                if not fits:
                    raise
            content = files.chunks(self._root, f"{source}/{path}", stamp[MODE])
            tree.write_entry(str(backup), path, stamp[MODE], content)

    def _backup_path(self, top: str) -> Path:
        return self._backups / content_key(os.fsencode(top))[:16]


def _is_object(path: str) -> bool:
    return "/objects/" in f"/{path}" and not path.startswith(("refs/", "logs/")) and "/info/" not in path


def _essence(stamp: Stamp | None) -> tuple[int, ...] | None:
    """A stamp less its time of change, which our own link moves."""
    return stamp and (stamp[MODE], stamp[SIZE], stamp[MODIFIED_NS], stamp[INODE])
