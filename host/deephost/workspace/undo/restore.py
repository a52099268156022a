"""Carry out a rewind's plan for the files. It deletes nothing, and can be finished after a crash.

1. New contents are written to a staging folder in the workspace, so that a full disk changes nothing.
2. The plan is stored as a manifest. From here on, a second try follows that.
3. What must go is renamed into the staging folder.
4. What must come is renamed into place. For a move, that is a file from step 3.
5. What is left in the staging folder goes to the runtime's `kept/`.
"""

import errno
import json
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from deephost.types.errors import error_for
from deephost.types.layout import KEPT_FOLDER
from deephost.workspace import files, tree
from deephost.workspace.files import MODE, MODIFIED_NS, SIZE, Stamp
from deephost.workspace.record import repository, stored
from deephost.workspace.record.changes import GitChange, Version
from deephost.workspace.record.checkouts import checkout_at
from deephost.workspace.record.masks import Masks
from deephost.workspace.record.stored import Records
from deephost.workspace.undo.staging import Staging

CHANGED_SINCE = "it has changed since"


@dataclass
class Swap:
    """What is at a path, and what is to be there."""

    now: Version | None
    stamp: list[int] | None
    """Of `now`, as `still` gives it."""
    wanted: Version | None
    moved_from: str | None = None
    copied_from: str | None = None

    @property
    def keeps_content(self) -> bool:
        """Whether only the mode changes."""
        if (
            self.now is None
            or self.wanted is None
            or stat.S_IFMT(self.now.mode) != stat.S_IFMT(self.wanted.mode)
        ):
            return False
        is_same_large = self.now.is_large and self.now.modified_ns == self.wanted.modified_ns
        return self.now.key == self.wanted.key or (is_same_large and self.now.size == self.wanted.size)


@dataclass
class Plan:
    root: str
    records: Records
    swaps: dict[str, Swap] = field(default_factory=dict)
    git: dict[str, GitChange] = field(default_factory=dict)
    not_restored: dict[str, str] = field(default_factory=dict)
    kept: dict[str, list[str]] = field(default_factory=dict)
    """For each key, the paths at which that content leaves the workspace."""

    def leave_git(self, top: str, reason: str) -> None:
        self.git.pop(top, None)
        self.not_restored[os.path.normpath(f"{top}/.git")] = f"HEAD and the index stay as they are: {reason}"


@dataclass
class Restored:
    restored: list[str] = field(default_factory=list)
    not_restored: dict[str, str] = field(default_factory=dict)
    """Each path with the reason."""
    kept_in: Path | None = None


class Restore:
    def __init__(self, workspace: Path, runtime_folder: Path, name: str, secrets: Iterable[str] = ()) -> None:
        """`name` is the same for each try of one rewind. `secrets` are masked in what is kept."""
        self._root, self._masks = os.path.realpath(workspace), Masks(secrets)
        self._kept = runtime_folder / KEPT_FOLDER / name
        self._manifest = runtime_folder / KEPT_FOLDER / f"{name}.json"
        self._staging = Staging(self._root, name)
        self._plan = Plan(self._root, Records())

    @property
    def has_begun(self) -> bool:
        return self._manifest.exists()

    def begin(self, plan: Plan) -> None:
        """Stage the plan's files. Raises `storage_failed`, with nothing changed, if there is no room."""
        self._plan = plan
        if not plan.swaps and not plan.git:
            return
        try:
            if plan.swaps:
                self._staging.make()
            for number, (_, swap) in enumerate(sorted(plan.swaps.items())):
                self._stage(swap, f"{self._staging.incoming}/{number}")
            swaps = {path: list(vars(swap).values()) for path, swap in plan.swaps.items()}
            manifest = {"swaps": swaps, "git": plan.git, "not_restored": plan.not_restored, "kept": plan.kept}
            with stored.replacing(self._manifest) as file:
                file.write(json.dumps(manifest).encode())
        except OSError as error:
            self._staging.discard_copies()
            message = f"No file was rewound, as there was an error in writing them: {files.reason_of(error)}."
            raise error_for("storage_failed", message, stage="rewind") from None

    def finish(self) -> Restored:
        plan = self._load_manifest()
        swaps = sorted(plan.swaps.items())
        # A repository that is moved has its HEAD put back at whichever end the agent worked in.
        later = [top for top in list(plan.git) if self._restore_git(top)]
        if swaps and self._staging.exists(self._staging.incoming):
            self._clear_all(swaps)
        for number, (path, swap) in enumerate(swaps):
            if path not in plan.not_restored:
                with self._noting_failure(path):
                    self._place(path, swap, f"{self._staging.ready}/{number}")
        for path, swap in reversed(swaps):
            was_folder = swap.now and swap.now.is_folder
            if swap.wanted and swap.wanted.is_folder and (was_folder or path not in plan.not_restored):
                with self._noting_failure(path):
                    tree.set_folder_mode(self._root, path, swap.wanted.mode)
        for top in later:
            reason = self._restore_git(top)
            if reason and any(old != new for old, new in plan.git[top].values()):
                plan.leave_git(top, reason)
        self._put_back(
            swap.moved_from for path, swap in swaps if path in plan.not_restored and swap.moved_from
        )
        return self._result(self._keep())

    def give_up(self) -> Restored:
        """Leave a rewind half done, with no file missing from where it was."""
        self._put_back(self._load_manifest().swaps)
        return Restored(kept_in=self._keep())

    def _load_manifest(self) -> Plan:
        if self.has_begun:
            manifest = json.loads(self._manifest.read_bytes())
            self._plan.git, self._plan.not_restored = manifest["git"], manifest["not_restored"]
            for path, (now, stamp, wanted, *sources) in manifest["swaps"].items():
                self._plan.swaps[path] = Swap(
                    now and Version(*now), stamp, wanted and Version(*wanted), *sources
                )
        return self._plan

    def _stage(self, swap: Swap, staged: str) -> None:
        if swap.wanted is None or swap.wanted.is_folder or swap.keeps_content or swap.moved_from:
            return
        if swap.copied_from:
            stored.copy_entry(self._root, swap.copied_from, self._root, staged, swap.wanted)
        else:
            self._plan.records.write(swap.wanted, self._root, staged)

    def _clear_all(self, swaps: list[tuple[str, Swap]]) -> None:
        sources = {swap.moved_from for _, swap in swaps}
        for path, swap in swaps:
            if swap.now and swap.now.is_folder and ~swap.now.mode & stat.S_IRWXU:
                with suppress(OSError):
                    tree.set_folder_mode(self._root, path, swap.now.mode | stat.S_IRWXU)
        for path, swap in reversed(swaps):  # What a folder holds goes before the folder does.
            with self._noting_failure(path):
                self._clear(path, swap, path in sources)
        # The new name says that this step is done, and with it go the paths that it had to leave.
        manifest = json.loads(self._manifest.read_bytes())
        if manifest["not_restored"] != self._plan.not_restored:
            with stored.replacing(self._manifest) as file:
                file.write(json.dumps(manifest | {"not_restored": self._plan.not_restored}).encode())
        self._staging.rename(self._staging.incoming, self._staging.ready)

    def _clear(self, path: str, swap: Swap, is_moved: bool) -> None:
        stamp, aside = files.stamp_of(self._root, path), self._staging.aside(path)
        if stamp is None or (swap.now and swap.now.is_folder and swap.wanted and swap.wanted.is_folder):
            return
        if swap.now is None and swap.wanted and swap.wanted.is_folder and stat.S_ISDIR(stamp[MODE]):
            return
        if swap.now is None or still(stamp) != swap.stamp:
            raise OSError(CHANGED_SINCE)
        if swap.now.is_folder:
            self._remove_folder(path)
        elif swap.keeps_content or self._staging.exists(aside):
            return
        elif swap.wanted and not (is_moved or swap.now.unit or stat.S_ISDIR(swap.wanted.mode)):
            self._staging.link_aside(
                path
            )  # The file stays until the other takes its place, so it is never missing.
        else:
            self._staging.rename(path, aside)

    def _remove_folder(self, path: str) -> None:
        rebuildable = rebuildable_in(self._root, path)
        others = {f"{path}/{name}" for name in files.list_folder(self._root, path).keys() - rebuildable}
        if others - self._plan.not_restored.keys():
            raise OSError(errno.ENOTEMPTY, "it holds other files")
        if others:
            raise OSError(errno.ENOTEMPTY, "it holds files that stay")
        for name in rebuildable:
            self._staging.rename(f"{path}/{name}", self._staging.aside(f"{path}/{name}"))
        with files.open_parent(self._root, path) as (parent, name):
            os.rmdir(name, dir_fd=parent)

    def _place(self, path: str, swap: Swap, staged: str) -> None:
        if swap.wanted is None:
            return
        if swap.wanted.is_folder:
            tree.write_entry(self._root, path, swap.wanted.mode)
            return
        source, stamp = (
            self._staging.aside(swap.moved_from) if swap.moved_from else staged,
            files.stamp_of(self._root, path),
        )
        if swap.moved_from in self._plan.not_restored:
            raise OSError(f"it is at {files.printable(swap.moved_from or '')!r}, which stays")
        if not swap.keeps_content and self._staging.exists(source):
            if stamp and still(stamp) != swap.stamp:
                raise OSError(CHANGED_SINCE)
            if not swap.moved_from:
                self._give_to_owner(source, path if stamp else path.rpartition("/")[0])
            self._staging.rename(source, path)
        elif stamp is None:
            raise OSError("it went missing during the rewind")
        stamp = files.stamp_of(self._root, path)
        if stamp and stat.S_ISREG(stamp[MODE]) and stamp[MODE] != swap.wanted.mode:
            with files.open_parent(self._root, path) as (parent, name):
                os.chmod(name, stat.S_IMODE(swap.wanted.mode), dir_fd=parent)

    def _give_to_owner(self, staged: str, like: str) -> None:
        """Give a staged file the owner of `like`. Only root can, and only root needs to."""
        with suppress(OSError), files.open_parent(self._root, staged) as (parent, name):
            owner = os.lstat(os.path.join(self._root, like))
            if (owner.st_uid, owner.st_gid) != (os.geteuid(), os.getegid()):
                os.chown(name, owner.st_uid, owner.st_gid, dir_fd=parent, follow_symlinks=False)

    def _restore_git(self, top: str) -> str | None:
        """Put a checkout's HEAD and index back. Returns the reason if they stay."""
        checkout, change = checkout_at(self._root, top), self._plan.git[top]
        if checkout is None:
            return "the repository is gone"
        try:
            for name, why in repository.restore_refs(checkout, change).items():
                self._plan.not_restored[os.path.normpath(f"{top}/.git/{name}")] = why
            reason = repository.find_obstacle(checkout, change)
            if not reason:
                repository.apply_change(checkout, change)
        except OSError as error:
            return files.reason_of(error)
        return reason

    def _put_back(self, paths: Iterable[str]) -> None:
        for path in paths:
            with suppress(OSError):
                stamp = files.stamp_of(self._root, self._staging.aside(path))
                swap = self._plan.swaps[path]
                if stamp and swap.now and not swap.now.is_folder and not self._staging.exists(path):
                    self._staging.rename(self._staging.aside(path), path)

    def _keep(self) -> Path | None:
        units = [path for path, swap in self._plan.swaps.items() if swap.now and swap.now.unit]
        return self._staging.keep(self._kept, self._masks, units)

    def _result(self, kept_in: Path | None) -> Restored:
        plan = self._plan
        restored = [
            files.printable(path)
            for path, swap in sorted(plan.swaps.items())
            if path not in plan.not_restored
            and any(side and not side.is_folder for side in (swap.now, swap.wanted))
        ]
        not_restored = {files.printable(path): why for path, why in sorted(plan.not_restored.items())}
        return Restored(restored, not_restored, kept_in)

    @contextmanager
    def _noting_failure(self, path: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._plan.not_restored[path] = files.reason_of(error)


def still(stamp: Stamp) -> list[int]:
    """The part of a stamp that stays as it is until someone writes to the file, even if it is linked or copied."""
    return (
        [stat.S_IFDIR]
        if stat.S_ISDIR(stamp[MODE])
        else [stat.S_IFMT(stamp[MODE]), stamp[SIZE], stamp[MODIFIED_NS]]
    )


def rebuildable_in(root: str, path: str) -> set[str]:
    """The names in a folder that hold dependencies or a cache."""
    names = set()
    for folder in tree.walk(root, path, keeps=lambda _: False):
        if folder.is_rebuildable:
            names.add(folder.path[len(path) + 1 : -1])
        if folder.path != f"{path}/":
            folder.subfolders.clear()
    return names
