"""Keep the local workspace and its copy in the sandbox alike. Where both changed, the user's file stays."""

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
    def __init__(self, local: Path, hidden: Hidden, remote: RemoteFolder, guard: Guard) -> None:
        self._guard = guard
        self._local, self._hidden, self._remote = os.path.realpath(local), hidden, remote
        # Each side's signatures from when the two were last alike.
        self._here: dict[str, str] = {}
        self._there: dict[str, str] = {}
        self._pushed = False

    def push(self) -> None:
        """Send what changed locally."""
        now = scan(self._local, self._hidden.covers, [])
        changed = [path for path, mark in now.items() if _needs_sending(path, self._here.get(path), mark)]
        deleted = self._here.keys() - now.keys()
        if changed or deleted or not self._pushed:
            placed = self._remote.upload(self._local, changed, deleted)
            self._there = {path: mark for path, mark in self._there.items() if path not in deleted} | placed
        self._here, self._pushed = now, True

    def refresh(self, path: str) -> None:
        """Send the user's later changes to this file, or to the files known below this folder.

        A file that has changed in the sandbox too is left for `pull`, which keeps both.
        """
        top = os.path.relpath(os.path.realpath(os.path.join(self._local, path)), self._local)
        if top.split("/")[0] in (".", "..") or not self._comes_back(top):
            return
        known = [top]
        if self._here.get(top) == FOLDER:
            known = [each for each in self._here if each.startswith(f"{top}/")]
        now = {each: signature(os.path.join(self._local, each)) for each in known}
        changed = [
            each for each in known if now[each] != FOLDER and _differs(self._here.get(each), now[each])
        ]
        if not changed:
            return
        there = self._remote.scan().files
        changed = [each for each in changed if there.get(each) == self._there.get(each)]
        deleted = [each for each in changed if now[each] is None]
        self._there |= self._remote.upload(self._local, set(changed) - set(deleted), deleted)
        for each in changed:
            if mark := now[each]:
                self._here[each] = mark
            else:
                self._here.pop(each, None)
                self._there.pop(each, None)

    def pull(self, conflicts: Path) -> list[str]:
        """Fetch what changed in the sandbox. Returns a warning for each change that was not made."""
        listing = self._remote.scan()
        now = {path: mark for path, mark in listing.files.items() if self._comes_back(path)}
        changed = {path for path, mark in now.items() if self._there.get(path) != mark}
        unseen = tuple(listing.unreadable)
        deleted = [path for path in self._there.keys() - now.keys() if self._comes_back(path)]
        warnings: list[str] = []
        for path in sorted(deleted, reverse=True):
            if not path.startswith(unseen):
                warnings += self._delete(path)
                del self._there[path]
        if changed:
            with self._remote.download(changed) as archive:
                for member in archive:
                    if member.name in changed:
                        try:
                            warnings += self._receive(archive, member, conflicts)
                            self._there[member.name] = now[member.name]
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

    def _comes_back(self, path: str) -> bool:
        # A hook or a config planted in .git would run on this machine with the user's next git command.
        return not (in_git(path) or self._hidden.covers(path))

    def _delete(self, path: str) -> list[str]:
        try:
            full = safe_join(self._local, path)
            mark = signature(full)
            refused = mark and mark != FOLDER and self._guard.refusal(full, "delete")
            if refused:
                return [f"The agent deleted {path!r}, but it was kept: {refused}"]
            if mark is not None and _differs(self._here.get(path), mark):
                return [f"The agent deleted {path!r}, but it changed here meanwhile, so it was kept."]
            if mark == FOLDER:
                with suppress(OSError):  # It still holds something that the sandbox never had.
                    os.rmdir(full)
            elif mark:
                os.unlink(full)
        except OSError as error:
            return [f"The agent deleted {path!r}, but it could not be deleted here: {error}"]
        self._here.pop(path, None)
        return []

    def _receive(self, archive: tarfile.TarFile, member: tarfile.TarInfo, conflicts: Path) -> list[str]:
        path = member.name
        full = safe_join(self._local, path)
        if member.size > shutil.disk_usage(self._local).free:
            raise OSError("it is larger than the free space here")
        mark = signature(full)
        refused = self._guard.refusal(full, "write" if member.isdir() else "replace")
        if refused:
            return [] if member.isdir() else [f"{path!r} was not copied back from the sandbox: {refused}"]
        if not _differs(self._here.get(path), mark) or (member.isdir() and mark in (FOLDER, None)):
            extract_member(archive, member, full)
            self._here[path] = signature(full) or ""
            return []
        theirs = safe_join(os.path.realpath(conflicts), path)
        extract_member(archive, member, theirs)
        if mark and member.isreg() and filecmp.cmp(full, theirs, shallow=False):
            return []
        return [f"{path!r} changed both here and in the sandbox. Yours was kept; the agent's is at {theirs}"]


def _needs_sending(path: str, before: str | None, now: str) -> bool:
    # Git touches an object, or its whole pack, whenever it would have stored it again.
    if before and _GIT_OBJECT.search(path):
        return False
    return _differs(before, now)


def _differs(before: str | None, now: str | None) -> bool:
    """Compares two signatures. Gaining or losing a hard link moves a file's time of change, and is no change."""
    if before == now:
        return False
    if before in (None, FOLDER) or now in (None, FOLDER):
        return True
    *old, _, old_links = str(before).split(":")
    *new, _, new_links = str(now).split(":")
    return old != new or old_links == new_links
