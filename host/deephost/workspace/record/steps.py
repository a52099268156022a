"""Turn what the agent changed since the baseline into a step, and store the contents that the step needs."""

import os
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from deephost.workspace import files
from deephost.workspace.files import MODE, SIZE, Stamp
from deephost.workspace.git import GitError
from deephost.workspace.record.baseline import Baseline, Update
from deephost.workspace.record.changes import (
    REBUILDABLE,
    REPOSITORY,
    UNKNOWN,
    Change,
    Step,
    Version,
    content_key,
    is_same,
    large_key,
    unit_key,
)
from deephost.workspace.record.originals import COPY, GIT, LINK, NOT_HELD
from deephost.workspace.record.snapshot import identity
from deephost.workspace.record.stored import StepWriter

MAX_PATCH_BYTES = 128 << 20
"""The most content that one step stores only for its patch."""
_MAX_RENAMED_BYTES = 256 << 10
"""A larger file that was moved is in the patch as a rename, which needs no content."""
_BATCH_BYTES = 64 << 20
_NO_COPY = "there was no room for a copy of it, or no right to read it"


class StepBuilder:
    def __init__(self, baseline: Baseline, update: Update, step: Step, writer: StepWriter) -> None:
        self._baseline, self._update, self._step, self._writer = baseline, update, step, writer
        self._after: dict[str, Version | None] = {}
        self._arrived: dict[tuple[int, int], Version] = {}
        """The new versions by their files' identity, which a move keeps."""

    def build(self, paths: Collection[str], replaced: Collection[str], made: dict[str, str]) -> None:
        """Fill in the step for these paths.

        `replaced` are the `.git` folders that are other repositories now. `made` has the key of what the turn
        itself wrote at each path: no rewind goes back to that, so it need not be kept.
        """
        for path in paths:
            self._after[path] = self._new_version(path)
        batches, borrowed = list(self._batches(paths)), {}
        for batch in batches:
            borrowed = self._read_borrowed(batch)
            for path in batch:
                self._add_change(path, borrowed.get(path), path in replaced)
        moved = self._moved_keys()
        for batch in batches:
            borrowed = self._read_borrowed(batch) if len(batches) > 1 else borrowed
            for path in self._step.files.keys() & batch:
                self._keep_before(path, borrowed.get(path), moved, made.get(path))
        self._store_for_patch(moved)
        for path, (before, after) in self._step.files.items():
            is_made = after and after.key not in moved and not (before and before.key == after.key)
            made[path] = after.key if after and is_made else ""

    def _moved_keys(self) -> set[str]:
        """The contents that left one path and came to another."""
        keys = [(before and before.key, after and after.key) for before, after in self._step.files.values()]
        left = {old for old, new in keys if old and old != new}
        return {new for old, new in keys if new and old != new and new in left} - {UNKNOWN}

    def _new_version(self, path: str) -> Version | None:
        stamp = self._update.found.stamps[path]
        if stamp is None:
            return None
        if stat.S_ISDIR(stamp[MODE]):
            version = _folder_version(path, stamp, self._update.found.rebuildable)
        elif stamp[SIZE] > files.MAX_FILE_BYTES:
            version = Version(stamp[MODE], stamp[SIZE], large_key(stamp))
        else:
            place, key, _, _ = self._update.held.get(path) or self._baseline.held.get(path, NOT_HELD)
            if place == GIT or not key:
                content = self._read_now(path, stamp)
                key = UNKNOWN if content is None else content_key(content)
            if key == UNKNOWN and identity(stamp) in self._never_read:
                key = large_key(stamp)  # Like a large file, it can be moved back unread.
            version = Version(stamp[MODE], stamp[SIZE], key)
        self._arrived[identity(stamp)] = version
        return version

    @cached_property
    def _never_read(self) -> set[tuple[int, int]]:
        """The identities of the files that have left their paths, and whose content was never seen."""
        gone = (path for path, stamp in self._update.found.stamps.items() if stamp is None)
        unread = (path for path in gone if not self._baseline.held.get(path, NOT_HELD)[1])
        return {identity(stamp) for stamp in map(self._baseline.snapshot.stamp_of, unread) if stamp}

    def _batches(self, paths: Collection[str]) -> Iterator[list[str]]:
        """Few enough at a time that what git holds of them fits in memory."""
        batch, size = [], 0
        for path in sorted(paths):
            batch.append(path)
            stamp = self._baseline.snapshot.stamp_of(path)
            size += stamp[SIZE] if stamp else 0
            if size > _BATCH_BYTES:
                yield batch
                batch, size = [], 0
        yield batch

    def _read_borrowed(self, paths: list[str]) -> dict[str, bytes | str]:
        """The earlier content of those that git holds, or why it does not."""
        held = {path: self._baseline.held.get(path, NOT_HELD) for path in paths}
        names = {path: name for path, (place, name, _, _) in held.items() if place == GIT}
        # Git's name shows that the content is the same, as it is for most files that were only too fresh.
        same = {path for path in names if self._update.held.get(path) == held[path]}
        try:
            wanted = {name for path, name in names.items() if path not in same}
            contents = self._baseline.checkouts.read_objects(wanted) if wanted else {}
            reason = "git no longer has its earlier content"
        except GitError as error:
            contents, reason = {}, str(error)
        return {path: contents.get(name, reason) for path, name in names.items() if path not in same}

    def _add_change(self, path: str, borrowed: bytes | str | None, is_replaced: bool) -> None:
        stamp, after = self._baseline.snapshot.stamp_of(path), self._after[path]
        before = self._old_version(path, stamp, borrowed) if stamp else None
        is_replaced = is_replaced and bool(before and before.unit)  # A submodule's `.git` is a plain file.
        if is_same(before, after) and not is_replaced:
            return
        if before and after and before.unit == REBUILDABLE and after.is_folder:
            return
        if self._is_only_rebuildable(path, before, after):
            return
        if before and is_replaced and after:
            before = before._replace(key=unit_key(REPOSITORY))
        self._step.files[path] = Change(before, after)
        root = self._update.ignored.get(path) or self._baseline.ignored.get(path)
        if root:
            self._step.ignored[path] = root

    def _keep_before(
        self, path: str, borrowed: bytes | str | None, moved: set[str], made: str | None
    ) -> None:
        """Store a path's earlier content if a rewind or a patch needs it."""
        (before, after), stamp = self._step.files[path], self._baseline.snapshot.stamp_of(path)
        if stamp is None or before is None or before.key in ("", made) or before.unit == REBUILDABLE:
            return
        still_exists = before.key in moved or (after is not None and after.key == before.key != UNKNOWN)
        is_in_patch = path not in self._step.ignored and not before.unit and before.size <= _MAX_RENAMED_BYTES
        if is_in_patch or not still_exists:
            reason = self._keep(path, stamp, before, borrowed)
            if reason and not still_exists:
                self._step.lost[path] = reason

    def _is_only_rebuildable(self, path: str, before: Version | None, after: Version | None) -> bool:
        """Whether dependencies or a cache were made or deleted, and not moved."""
        version = before or after
        if (before and after) or version is None or version.unit != REBUILDABLE:
            return False
        stamp = self._baseline.snapshot.stamp_of(path) or self._update.found.stamps[path]
        return not (stamp and identity(stamp) in self._arrived and identity(stamp) in self._known_rebuildable)

    @cached_property
    def _known_rebuildable(self) -> set[tuple[int, int]]:
        snapshot = self._baseline.snapshot
        return {identity(stamp) for stamp in map(snapshot.stamp_of, snapshot.rebuildable) if stamp}

    def _old_version(self, path: str, stamp: Stamp, borrowed: bytes | str | None) -> Version:
        arrived = self._arrived.get(identity(stamp))
        if stat.S_ISDIR(stamp[MODE]):
            version = _folder_version(path, stamp, self._baseline.snapshot.rebuildable)
            return arrived if arrived and version.unit and arrived.unit == version.unit else version
        original = self._baseline.held.get(path, NOT_HELD)
        place, key, _, _ = original
        after = self._after[path]
        if stamp[SIZE] > files.MAX_FILE_BYTES:
            key = large_key(stamp)
        elif place == GIT and borrowed is None and after:
            key = after.key
        elif place == GIT:
            key = content_key(borrowed) if isinstance(borrowed, bytes) else ""
        if not key and arrived and arrived.size == stamp[SIZE] and not stat.S_ISDIR(arrived.mode):
            key = arrived.key
        if not key and place == LINK:
            link = self._baseline.originals.linked(original, stamp)
            with suppress(OSError):
                key = content_key(link.read_bytes()) if link else ""
        return Version(stamp[MODE], stamp[SIZE], key or UNKNOWN)

    def _keep(self, path: str, stamp: Stamp, before: Version, borrowed: bytes | str | None) -> str | None:
        """Store what a path held. Returns the reason if that cannot be done."""
        if before.unit:
            backup = self._baseline.checkouts.backup_of(os.path.dirname(path) or ".")
            if backup is None:
                return "it could not be linked, and there was no room for a copy of it"
            self._writer.add_folder(before.key, backup)
            return None
        original = self._baseline.held.get(path, NOT_HELD)
        if isinstance(borrowed, str):
            return borrowed
        if borrowed is not None:
            self._writer.add(before.key, borrowed)
        elif original[0] == COPY and not before.is_large:
            self._writer.add(before.key, b"".join(self._baseline.originals.copied(original)))
        elif original[0] == COPY:
            self._writer.add_large(before.key, self._baseline.originals.copied(original))
        else:
            link = self._baseline.originals.linked(original, stamp) if original[0] == LINK else None
            if link is None or not self._keep_link(link, before):
                return _NO_COPY
        return None

    def _keep_link(self, link: Path, before: Version) -> bool:
        if before.is_large and os.access(link, os.R_OK):
            self._writer.add_file(before.key, link)
            return True
        try:
            content = link.read_bytes()
        except PermissionError:
            return False
        if content_key(content) != before.key:
            return False
        self._writer.add(before.key, content, link)
        return True

    def _store_for_patch(self, moved: set[str]) -> None:
        """Store the new contents too, the smallest first."""
        new = {
            path: after
            for path, (_, after) in self._step.files.items()
            if after and path not in self._step.ignored
        }
        room = MAX_PATCH_BYTES
        for path, after in sorted(new.items(), key=lambda item: item[1].size):
            stamp = self._update.found.stamps[path]
            if stamp is None or stat.S_ISDIR(after.mode) or after.size > min(room, files.MAX_FILE_BYTES):
                continue
            if after.key in moved and after.size > _MAX_RENAMED_BYTES:
                continue
            room -= after.size
            original = self._update.held.get(path, NOT_HELD)
            if original[0] == COPY:
                self._writer.add(after.key, b"".join(self._baseline.originals.copied(original)))
                continue
            content = self._read_now(path, stamp)
            if content is not None and content_key(content) == after.key:
                self._writer.add(after.key, content)

    def _read_now(self, path: str, stamp: Stamp) -> bytes | None:
        with suppress(OSError):
            return files.read(self._baseline.root, path, stamp[MODE])
        return None


def _folder_version(path: str, stamp: Stamp, rebuildable: Collection[str]) -> Version:
    if path.rpartition("/")[2] == ".git":
        return Version(stamp[MODE], key=unit_key(REPOSITORY))
    return Version(stamp[MODE], key=unit_key(REBUILDABLE) if path in rebuildable else "")
