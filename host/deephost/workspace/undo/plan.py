"""Plan how the files follow a rewind: what goes, what comes, and where each content is found. It changes nothing."""

import json
import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from deephost.types.errors import error_for
from deephost.types.layout import KEPT_FOLDER, TURNS_FOLDER
from deephost.workspace import files
from deephost.workspace.files import MODE, SIZE, Stamp
from deephost.workspace.git import GitError
from deephost.workspace.record import repository, stored
from deephost.workspace.record.changes import (
    REBUILDABLE,
    UNKNOWN,
    Change,
    Changes,
    Step,
    Version,
    content_key,
    is_same,
    large_key,
)
from deephost.workspace.record.checkouts import checkout_at
from deephost.workspace.record.masks import has_mask
from deephost.workspace.record.stored import Records
from deephost.workspace.undo.restore import CHANGED_SINCE, Plan, Swap, rebuildable_in, still

_MOST_NAMED = 10
_UNCERTAIN = "it changed while a background job was writing, so the change may be yours"
_ONLY_COPY = "it may hold the only copy of a file that cannot be brought back"


def plan_files(
    workspace: Path,
    runtime_folder: Path,
    undone: Sequence[int],
    redone: Sequence[int],
    secrets: Iterable[str] = (),
    *,
    skip_conflicts: bool = False,
) -> Plan:
    """Plan to undo some turns and then redo others, each given the oldest first.

    A file that someone else has changed raises `workspace_conflict`, or with `skip_conflicts` stays as it is.
    """
    root = os.path.realpath(workspace)
    records, turns = Records(secrets, root), runtime_folder / TURNS_FOLDER
    back = [step.reversed() for number in undone for step in records.steps(turns / str(number))]
    forward = [step for number in redone for step in records.steps(turns / str(number))]
    planner = _Planner(root, runtime_folder, records, Changes([*reversed(back), *forward]))
    conflicts = planner.find_swaps()
    if conflicts and not skip_conflicts:
        _refuse(conflicts)
    planner.plan.not_restored |= dict.fromkeys(conflicts, CHANGED_SINCE)
    planner.find_sources()
    return planner.plan


class _Planner:
    def __init__(self, root: str, runtime_folder: Path, records: Records, changes: Changes) -> None:
        self._root, self._runtime_folder, self._records, self._changes = (
            root,
            runtime_folder,
            records,
            changes,
        )
        self.plan = Plan(root, records, git=dict(changes.git), not_restored=dict(changes.left_out))
        self._swaps = self.plan.swaps
        self._present: dict[str, Version] = {}
        """What is now at the paths that the steps changed."""
        for top in changes.git_interrupted:
            self.plan.leave_git(top, "someone else moved them between the agent's changes")
        for path in changes.uncertain - changes.files.keys():
            self.plan.not_restored[path] = _UNCERTAIN

    def find_swaps(self) -> set[str]:
        """Compare each path with what the steps left there. Returns those that someone else has changed."""
        conflicts = set()
        for path, parts in self._changes.files.items():
            expected, wanted = parts[0].before, parts[-1].after
            try:
                stamp = files.stamp_of(self._root, path)
                now = stamp and self._version_now(path, stamp, expected, wanted)
            except OSError as error:
                self.plan.not_restored[path] = files.reason_of(error)
                continue
            if now and now.key:
                self._present[path] = now
            if is_same(now, wanted) and not self._is_replaced_unit(expected, wanted):
                continue
            if self._is_agents_alone(path, now, wanted, parts):
                self._swaps[path] = Swap(now, stamp and still(stamp), wanted)
                if now and now.unit:  # It goes as a whole, so no matter if git could not read it.
                    self.plan.not_restored.pop(path, None)
            elif path in self._changes.uncertain:
                self.plan.not_restored[path] = _UNCERTAIN
            elif not any(side and side.unit == REBUILDABLE for side in (expected, wanted)):
                conflicts.add(path)
        return conflicts | set(self._obstacles())

    def _is_replaced_unit(self, expected: Version | None, wanted: Version | None) -> bool:
        """Whether one repository must give way to another, which `is_same` cannot see."""
        if expected is None or wanted is None or not expected.unit:
            return False
        return wanted.key not in self._changes.aliases(expected.key)

    def _version_now(
        self, path: str, stamp: Stamp, expected: Version | None, wanted: Version | None
    ) -> Version:
        """Return the path's current version. It has the key of `expected` if the content is the same."""
        if stat.S_ISDIR(stamp[MODE]):
            return next((side for side in (expected, wanted) if side and side.unit), Version(stamp[MODE]))
        now = Version(stamp[MODE], stamp[SIZE], large_key(stamp))
        if expected and expected.is_large and is_same(now, expected):
            return expected
        if stamp[SIZE] > files.MAX_FILE_BYTES:
            return now
        return Version(stamp[MODE], stamp[SIZE], content_key(files.read(self._root, path, stamp[MODE])))

    def _is_agents_alone(
        self, path: str, now: Version | None, wanted: Version | None, parts: list[Change]
    ) -> bool:
        expected = parts[0].before
        if now and now.is_folder and any(side and side.is_folder for side in (expected, wanted)):
            return True
        # A file that an earlier rewind had to leave is still the agent's work.
        strangers = [] if is_same(now, expected) else [now]
        for earlier, later in pairwise(parts):
            strangers += [earlier.after, later.before]
        return all(any(is_same(version, made) for made in self._made.get(path, ())) for version in strangers)

    @cached_property
    def _made(self) -> dict[str, list[Version | None]]:
        """What any turn left at each path."""
        made: dict[str, list[Version | None]] = {}
        for step in self._all_steps:
            for path, (_, after) in step.files.items():
                made.setdefault(path, []).append(after)
        return made

    @cached_property
    def _all_changes(self) -> Changes:
        return Changes(self._all_steps)

    @cached_property
    def _all_steps(self) -> list[Step]:
        """The steps of every branch, oldest first. Reading them makes all stored and kept contents known."""
        folders = [
            folder for folder in (self._runtime_folder / TURNS_FOLDER).glob("*") if folder.name.isdigit()
        ]
        folders.sort(key=lambda folder: int(folder.name))
        steps = [step for folder in folders for step in self._records.steps(folder, anywhere=True)]
        for manifest in sorted(self._runtime_folder.glob(f"{KEPT_FOLDER}/*.json"), reverse=True):
            for key, paths in json.loads(manifest.read_bytes())["kept"].items():
                for path in paths:
                    self._records.add_file(key, manifest.with_suffix("") / path)
        return steps

    def _obstacles(self) -> Iterator[str]:
        """What someone else has put where a file or a folder must go."""
        for path, swap in self._swaps.items():
            if swap.wanted is None:
                continue
            if swap.now and swap.now.is_folder and not swap.wanted.is_folder:
                names = files.list_folder(self._root, path).keys() - rebuildable_in(self._root, path)
                yield from {f"{path}/{name}" for name in names} - self._swaps.keys()
            parent = path.rpartition("/")[0]
            while parent and parent not in self._swaps:
                stamp = files.stamp_of(self._root, parent)
                if stamp and not stat.S_ISDIR(stamp[MODE]):
                    yield parent
                parent = parent.rpartition("/")[0]

    def find_sources(self) -> None:
        """Choose where each wanted content comes from, and drop the swaps that have no source."""
        present = {self._content_of(version): path for path, version in self._present.items()}
        lost = {}
        for path, swap in list(self._swaps.items()):
            wanted = swap.wanted
            if wanted is None or wanted.is_folder or wanted.unit == REBUILDABLE or swap.keeps_content:
                continue
            if self._content_of(wanted) not in present and not self._find_stored(path, swap):
                lost[path] = self._swaps.pop(path)
        self._assign_moves(present)
        self._leave_rebuildable()
        self._leave_other_copies(lost)
        self._leave_users_repositories()
        self._add_read_only_parents()
        for path, swap in self._swaps.items():
            for key in self._changes.aliases(swap.now.key) if swap.now and swap.now.key else ():
                self.plan.kept.setdefault(key, []).append(path)

    def _assign_moves(self, present: dict[tuple[int, str], str]) -> None:
        """Take each content that is in the workspace from there: by a move if it leaves its path, or else by a copy."""
        leaving: dict[tuple[int, str], list[str]] = {}
        for path, swap in self._swaps.items():
            if swap.now and swap.now.key and not swap.keeps_content:
                leaving.setdefault(self._content_of(swap.now), []).append(path)
        for path, swap in self._swaps.items():
            if swap.wanted is None or swap.wanted.is_folder or swap.keeps_content:
                continue
            content = self._content_of(swap.wanted)
            if swap.wanted.unit == REBUILDABLE and not (
                leaving.get(content) and self._will_have_parent(path)
            ):
                swap.wanted = None
            elif leaving.get(content):
                swap.moved_from = leaving[content].pop(0)
            else:
                swap.copied_from = present.get(content)

    def _content_of(self, version: Version) -> tuple[int, str]:
        """A value that is equal for versions of which one can become the other."""
        return stat.S_IFMT(version.mode), min(self._changes.aliases(version.key))

    def _find_stored(self, path: str, swap: Swap) -> bool:
        wanted = swap.wanted
        assert wanted is not None
        keys = sorted(self._changes.aliases(wanted.key) - {UNKNOWN})
        if not any(map(self._records.has, keys)):
            # A later turn may have kept it under a key of its own, as it deleted it.
            keys += sorted(self._all_changes.aliases(wanted.key) - {UNKNOWN})
        reason = self._changes.lost.get(path, "no copy of it was kept")
        for key in filter(self._records.has, keys):
            if wanted.unit or wanted.is_large or self._records.read_whole(key) is not None:
                swap.wanted = wanted._replace(key=key)
                return True
            is_masked = has_mask(self._records.read(key))
            reason = (
                "it held a secret that the config no longer has" if is_masked else "its copy has been changed"
            )
        self.plan.not_restored[path] = reason
        return False

    def _add_read_only_parents(self) -> None:
        """A folder in the plan is opened while its files come and go, and then gets its mode back."""
        for parent in {path.rpartition("/")[0] for path in self._swaps} - self._swaps.keys() - {""}:
            with suppress(OSError):
                stamp = files.stamp_of(self._root, parent)
                if stamp and stat.S_ISDIR(stamp[MODE]) and not stamp[MODE] & stat.S_IWUSR:
                    self._swaps[parent] = Swap(Version(stamp[MODE]), still(stamp), Version(stamp[MODE]))

    def _will_have_parent(self, path: str) -> bool:
        parent = path.rpartition("/")[0]
        if parent not in self._swaps:
            return os.path.isdir(os.path.join(self._root, parent))
        wanted = self._swaps[parent].wanted
        return wanted is not None and wanted.is_folder

    def _leave_rebuildable(self) -> None:
        """Dependencies and caches only move back. Otherwise they go when their folder does."""
        sources = {swap.moved_from for swap in self._swaps.values()}
        for path, swap in list(self._swaps.items()):
            if (
                swap.wanted is None
                and path not in sources
                and (swap.now is None or swap.now.unit == REBUILDABLE)
            ):
                del self._swaps[path]

    def _leave_other_copies(self, lost: dict[str, Swap]) -> None:
        """A file that is gone for good may live on in any new one, as in an archive."""
        unrecorded = [path for path in self._changes.left_out if not stored.is_turn_label(path)]
        is_any_gone = any(swap.now is None or swap.now.is_folder for swap in lost.values())
        is_any_gone |= any(not os.path.lexists(os.path.join(self._root, path)) for path in unrecorded)
        overwritten_sizes = {swap.wanted.size for swap in lost.values() if swap.wanted} - {0}
        sources = {swap.moved_from for swap in self._swaps.values()}
        for path, swap in list(self._swaps.items()):
            if swap.now is None or swap.now.is_folder or path in sources:
                continue
            is_new = swap.wanted is None or swap.wanted.is_folder
            if is_new and (is_any_gone or swap.now.size in overwritten_sizes):
                del self._swaps[path]
                self.plan.not_restored[path] = _ONLY_COPY

    def _leave_users_repositories(self) -> None:
        """A repository that the agent made stays if someone else has committed to it."""
        sources = {swap.moved_from for swap in self._swaps.values()}
        for top, change in list(self.plan.git.items()):
            path = os.path.normpath(f"{top}/.git")
            swap, checkout = self._swaps.get(path), checkout_at(self._root, top)
            if checkout and swap and swap.wanted is None and path not in sources:
                try:
                    reason = repository.find_obstacle(checkout, change)
                except GitError as error:
                    reason = str(error)
                if reason:
                    del self._swaps[path]
                    self.plan.leave_git(top, reason)


def _refuse(conflicts: set[str]) -> None:
    names = sorted(map(files.printable, conflicts))
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    raise error_for(
        "workspace_conflict",
        f"Nothing was rewound, as these changed since the agent left them: "
        f"{', '.join(map(repr, names[:_MOST_NAMED]))}{more}. Undo that, or rewind without the files.",
        stage="rewind",
        files=names,
    )
