"""Syncs the local workspace with its copy in a remote sandbox. Where both changed, the user's file is kept."""

import filecmp
import os
import re
import shutil
import tarfile
from contextlib import suppress
from pathlib import Path

from deephost.resolve.redaction.env_files import MAX_ENV_FILE_BYTES, is_env_file
from deephost.workspace.hidden import Hidden
from deephost_adapter.environments.guest.archive import (
    FOLDER,
    extract_member,
    in_git,
    safe_join,
    scan,
    signature,
)
from deephost_adapter.environments.protection.guard import Guard
from deephost_adapter.environments.remote.folder import RemoteFolder

MAX_WARNINGS = 20
_GIT_OBJECT = re.compile(r"(^|/)\.git/objects/([0-9a-f]{2}/|pack/pack-)")


class Mirror:
    """Pushes and pulls changed files, which it finds by comparing signatures with those of the last sync."""

    def __init__(self, local: Path, hidden: Hidden, remote: RemoteFolder, guard: Guard) -> None:
        self._guard = guard
        self._local = os.path.realpath(local)
        self._hidden = hidden
        self._remote = remote
        # Each side's signatures at the last sync.
        self._synced_local: dict[str, str] = {}
        self._synced_remote: dict[str, str] = {}
        self._pushed = False

    def push(self) -> None:
        """Send what changed locally."""
        now = scan(self._local, self._hidden.covers, [])
        changed = [
            path
            for path, current in now.items()
            if _needs_sending(path, self._synced_local.get(path), current)
        ]
        deleted = self._synced_local.keys() - now.keys()
        if changed or deleted or not self._pushed:
            placed = self._remote.upload(self._local, changed, deleted)
            self._synced_remote = {
                path: current for path, current in self._synced_remote.items() if path not in deleted
            } | placed
        self._synced_local = now
        self._pushed = True

    def refresh(self, path: str) -> None:
        """Send the user's later changes to this file, or to the files known below this folder.

        A file that has changed in the sandbox too is left for `pull`, which keeps both.
        """
        top = os.path.relpath(os.path.realpath(os.path.join(self._local, path)), self._local)
        if top.split("/")[0] in (".", "..") or not self._is_pulled(top):
            return
        known = [top]
        if self._synced_local.get(top) == FOLDER:
            known = [each for each in self._synced_local if each.startswith(f"{top}/")]
        now = {each: signature(os.path.join(self._local, each)) for each in known}
        changed = [
            each
            for each in known
            if now[each] != FOLDER and _differs(self._synced_local.get(each), now[each])
        ]
        if not changed:
            return
        there = self._remote.scan().files
        changed = [each for each in changed if there.get(each) == self._synced_remote.get(each)]
        deleted = [each for each in changed if now[each] is None]
        self._synced_remote |= self._remote.upload(self._local, set(changed) - set(deleted), deleted)
        for each in changed:
            current = now[each]
            if current:
                self._synced_local[each] = current
            else:
                self._synced_local.pop(each, None)
                self._synced_remote.pop(each, None)

    def pull(self, conflicts: Path) -> list[str]:
        """Fetch what changed in the sandbox. Returns a warning for each change that was not made."""
        listing = self._remote.scan()
        now = {path: current for path, current in listing.files.items() if self._is_pulled(path)}
        changed = {path for path, current in now.items() if self._synced_remote.get(path) != current}
        unreadable = tuple(listing.unreadable)
        deleted = [path for path in self._synced_remote.keys() - now.keys() if self._is_pulled(path)]
        warnings: list[str] = []
        for path in sorted(deleted, reverse=True):
            if not path.startswith(unreadable):
                warnings += self._delete(path)
                del self._synced_remote[path]
        if changed:
            with self._remote.download(changed) as archive:
                for member in archive:
                    if member.name in changed:
                        try:
                            warnings += self._receive(archive, member, conflicts)
                            self._synced_remote[member.name] = now[member.name]
                        except OSError as error:
                            warnings.append(f"{member.name!r} was not copied back from the sandbox: {error}")
        if len(warnings) > MAX_WARNINGS:
            warnings[MAX_WARNINGS:] = [f"{len(warnings) - MAX_WARNINGS} more changes were not copied back."]
        return warnings

    def read_env_files(self) -> dict[str, bytes]:
        """The env files as they are in the sandbox now. Nothing is copied back."""
        paths = list(filter(is_env_file, self._remote.scan().files))
        contents = {}
        if paths:
            with self._remote.download(paths) as archive:
                for member in archive:
                    file = archive.extractfile(member) if member.isreg() else None
                    if file:
                        contents[member.name] = file.read(MAX_ENV_FILE_BYTES)
        return contents

    def _is_pulled(self, path: str) -> bool:
        """Whether changes to this path in the sandbox are copied back."""
        # A hook or a config planted in .git would run on this machine with the user's next git command.
        return not (in_git(path) or self._hidden.covers(path))

    def _delete(self, path: str) -> list[str]:
        """Delete locally what the agent deleted. Returns a warning if the path had to be kept."""
        try:
            full = safe_join(self._local, path)
            current = signature(full)
            is_file = current not in (None, FOLDER)
            refused = self._guard.refusal(full, "delete") if is_file else None
            if refused:
                return [f"The agent deleted {path!r}, but it was kept: {refused}"]
            if current is not None and _differs(self._synced_local.get(path), current):
                return [f"The agent deleted {path!r}, but it changed here meanwhile, so it was kept."]
            if current == FOLDER:
                with suppress(OSError):  # It still holds something that the sandbox never had.
                    os.rmdir(full)
            elif current:
                os.unlink(full)
        except OSError as error:
            return [f"The agent deleted {path!r}, but it could not be deleted here: {error}"]
        self._synced_local.pop(path, None)
        return []

    def _receive(self, archive: tarfile.TarFile, member: tarfile.TarInfo, conflicts: Path) -> list[str]:
        """Write one changed file locally, or under `conflicts` if the user changed it too. Returns any warning."""
        path = member.name
        full = safe_join(self._local, path)
        if member.size > shutil.disk_usage(self._local).free:
            raise OSError("it is larger than the free space here")
        current = signature(full)
        refused = self._guard.refusal(full, "write" if member.isdir() else "replace")
        if refused:
            return [] if member.isdir() else [f"{path!r} was not copied back from the sandbox: {refused}"]
        if not _differs(self._synced_local.get(path), current) or (
            member.isdir() and current in (FOLDER, None)
        ):
            extract_member(archive, member, full)
            self._synced_local[path] = signature(full) or ""
            return []
        agents_copy = safe_join(os.path.realpath(conflicts), path)
        extract_member(archive, member, agents_copy)
        if current and member.isreg() and filecmp.cmp(full, agents_copy, shallow=False):
            return []
        return [
            f"{path!r} changed both here and in the sandbox. Yours was kept; the agent's is at {agents_copy}"
        ]


def _needs_sending(path: str, before: str | None, now: str) -> bool:
    # Git touches an object, or its whole pack, whenever it would have stored it again.
    if before and _GIT_OBJECT.search(path):
        return False
    return _differs(before, now)


def _differs(before: str | None, now: str | None) -> bool:
    """Whether two signatures show a change. Gaining or losing a hard link updates the ctime, but does not count."""
    if before == now:
        return False
    if before in (None, FOLDER) or now in (None, FOLDER):
        return True
    *old, _, old_links = str(before).split(":")
    *new, _, new_links = str(now).split(":")
    return old != new or old_links == new_links
