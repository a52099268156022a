"""A turn's record of changes: one zip file for each step, and `contents/` for what is too large for those."""

import json
import os
import re
import shutil
import stat
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import IO, Any

from deephost.system.files import atomic_write
from deephost.types.errors import error_for
from deephost.workspace import files, tree
from deephost.workspace.record.changes import Change, Step, Version, content_key
from deephost.workspace.record.masks import Masks

PATCH, STATUS = "workspace.patch", "workspace-status.txt"
_PENDING, _INDEX, _CONTENTS = "changes.pending", "index.json", "contents"
_FORMAT = 2
_MIN_LINKED_BYTES = 64 << 10
_CUT_SHORT = "it was cut short before all of its changes were recorded"
_DAMAGE = (OSError, ValueError, KeyError, TypeError, zipfile.BadZipFile, zlib.error)


def mark_pending(turn_folder: Path) -> None:
    """Say that the turn's record may lack changes."""
    turn_folder.mkdir(parents=True, exist_ok=True)
    (turn_folder / _PENDING).touch()


def mark_complete(turn_folder: Path) -> None:
    (turn_folder / _PENDING).unlink(missing_ok=True)


def count_steps(turn_folder: Path) -> int:
    count = 0
    while _step_path(turn_folder, count + 1).exists():
        count += 1
    return count


def _step_path(turn_folder: Path, number: int) -> Path:
    return turn_folder / ("changes.zip" if number == 1 else f"changes-{number}.zip")


def replacing(path: Path) -> AbstractContextManager[IO[bytes]]:
    """Write a file atomically, making its folder first."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return atomic_write(path)


class StepWriter(ExitStack):
    """Stores one step with its contents. A step that stores nothing leaves no file."""

    def __init__(self, turn_folder: Path, number: int, masks: Masks, kept_secrets: Collection[str]) -> None:
        """`masks` hides secrets in the contents. Of those, `kept_secrets` are stored apart, to fill their masks."""
        super().__init__()
        self._folder, self._number, self._masks, self._kept_secrets = turn_folder, number, masks, kept_secrets
        self._keys: set[str] = set()
        self._found_secrets: set[str] = set()

    @cached_property
    def _archive(self) -> zipfile.ZipFile:
        file = self.enter_context(replacing(_step_path(self._folder, self._number)))
        return self.enter_context(zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1))

    def add(self, key: str, content: bytes, link: Path | None = None) -> None:
        """Store a file's content. `link` is a file of our own that has it, which may spare the copy."""
        secrets = self._masks.found_in(content)
        if link and not secrets and len(content) >= _MIN_LINKED_BYTES:
            self.add_file(key, link)
        elif self._is_new(key):
            self._found_secrets.update(secrets)
            self._archive.writestr(key, self._masks.hide(content))

    def add_large(self, key: str, chunks: Iterable[bytes]) -> None:
        if self._is_new(key):
            with replacing(self._folder / _CONTENTS / key) as file:
                file.writelines(chunks)

    def add_file(self, key: str, link: Path) -> None:
        """Store a file by a hard link, unless it has other names through which it could change."""
        target = self._folder / _CONTENTS / key
        if target.exists():
            return
        if link.stat().st_nlink > 1:
            self.add_large(key, files.chunks(str(link.parent), link.name, stat.S_IFREG))
        else:
            target.parent.mkdir(parents=True, exist_ok=True)
            os.link(link, target)

    def add_folder(self, key: str, folder: Path) -> None:
        shutil.copytree(folder, self._folder / _CONTENTS / key, symlinks=True, copy_function=os.link)

    def finish(self, step: Step, workspace: str) -> None:
        index = {
            "format": _FORMAT,
            **vars(step),
            # Also as seen from here, for when the two are copied together.
            "workspace": [workspace, os.path.relpath(workspace, self._folder)],
            "secrets": sorted(self._found_secrets.intersection(self._kept_secrets)),
        }
        self._archive.writestr(_INDEX, json.dumps(index))

    def _is_new(self, key: str) -> bool:
        is_new = key not in self._keys
        self._keys.add(key)
        return is_new


class Records:
    """Reads turns' steps, and then any content that those turns stored."""

    def __init__(self, secrets: Iterable[str] = (), workspace: str | None = None) -> None:
        """Given a `workspace`, `steps` raises `workspace_conflict` for a turn that worked in another."""
        self.secrets, self._workspace = set(secrets), workspace
        self._members: dict[str, tuple[Path, str]] = {}
        self._files: dict[str, Path] = {}
        self._open = lru_cache(maxsize=8)(zipfile.ZipFile)

    def steps(self, turn_folder: Path, *, anywhere: bool = False) -> list[Step]:
        """A turn that changed nothing has no folder."""
        steps = []
        for number in range(1, count_steps(turn_folder) + 1):
            path = _step_path(turn_folder, number)
            with _reading(path):
                steps.append(self._read_step(path, anywhere))
        with suppress(FileNotFoundError):
            self._files |= {path.name: path for path in (turn_folder / _CONTENTS).iterdir()}
        if has_only_patch(turn_folder):
            steps.append(left_out_turn(turn_folder, "an earlier release kept only its own patch"))
        if (turn_folder / _PENDING).exists():
            steps.append(left_out_turn(turn_folder, _CUT_SHORT))
        return steps

    def add_file(self, key: str, path: Path) -> None:
        """Offer content from elsewhere, for a key that no turn has."""
        if not self.has(key) and os.path.lexists(path):
            self._files[key] = path

    def has(self, key: str) -> bool:
        return key in self._members or key in self._files

    def read(self, key: str) -> bytes:
        """A small file's content, with its secrets masked."""
        if key in self._members:
            path, member = self._members[key]
            with _reading(path):
                return self._open(path).read(member)
        path = self._files[key]
        with _reading(path):
            return files.read(str(path.parent), path.name, path.lstat().st_mode)

    def read_whole(self, key: str) -> bytes | None:
        """A small file's content with its secrets, or None if it cannot be had byte for byte."""
        masked = self.read(key)
        for content in (masked, Masks(self.secrets).fill(masked)):
            if content_key(content) == key:
                return content
        return None

    def write(self, version: Version, root: str, path: str) -> None:
        """Write a version's content to a new file or folder."""
        if version.unit or version.is_large:
            source = self._files[version.key]
            copy_entry(str(source.parent), source.name, root, path, version)
        else:
            tree.write_entry(root, path, version.mode, [self.read_whole(version.key) or b""], sync=True)

    def _read_step(self, path: Path, anywhere: bool) -> Step:
        archive = self._open(path)
        index = json.loads(archive.read(_INDEX))
        if index["format"] > _FORMAT:
            raise ValueError("its format is newer, so upgrade deephost")
        if not anywhere:
            self._check_workspace(path.parent, index["workspace"])
        if index["format"] == 1:
            step = self._upgrade(path, index)
        else:
            step = Step(**{name: index[name] for name in vars(Step())})
            for name, sides in index["files"].items():
                step.files[name] = Change(*(side and Version(*side) for side in sides))
            self._members |= {key: (path, key) for key in archive.namelist()}
            self.secrets.update(index["secrets"])
        for name in step.files:
            if not {"", ".", ".."}.isdisjoint(name.split("/")):
                raise ValueError(f"{name!r} is no path inside a workspace")
        return step

    def _upgrade(self, path: Path, index: dict[str, Any]) -> Step:
        """Read format 1, whose members are numbered and whose versions have no key."""
        masks = Masks(self.secrets)

        def version_of(mode: int, member: str) -> Version:
            if stat.S_ISDIR(mode):
                return Version(mode)
            content = masks.fill(self._open(path).read(member))
            self._members[content_key(content)] = path, member
            return Version(mode, len(content), content_key(content))

        step = Step(left_out=dict(index["left_out"]), prefix=index["prefix"])
        for name, sides in index["files"].items():
            step.files[name] = Change(*(side and version_of(*side) for side in sides))
        return step

    def _check_workspace(self, turn_folder: Path, places: list[str]) -> None:
        places = [os.path.normpath(turn_folder / place) for place in places]
        if self._workspace and self._workspace not in places and os.path.isdir(places[0]):
            message = f"Nothing was rewound: turn {turn_folder.name} worked in {places[0]}, not in {self._workspace}."
            raise error_for("workspace_conflict", message, stage="rewind", files=[])


def copy_entry(source_root: str, source: str, root: str, path: str, version: Version) -> None:
    """Copy a file, or a folder with all that it holds."""
    if not version.unit:
        content = files.chunks(source_root, source, version.mode)
        tree.write_entry(root, path, version.mode, content, modified_ns=version.modified_ns, sync=True)
        return
    tree.write_entry(root, path, version.mode)
    for folder in tree.walk(source_root, source):
        if folder.error:
            raise folder.error
        for name, (mode, _, modified_ns, *_) in folder.entries.items():
            if files.is_recordable(mode):
                target = path + folder.path[len(source) :] + name
                content = files.chunks(source_root, folder.path + name, mode)
                tree.write_entry(root, target, mode, content, modified_ns=modified_ns)


def left_out_turn(turn_folder: Path, reason: str) -> Step:
    """A step which says that the turn's record is not whole."""
    return Step(left_out={f"(turn {turn_folder.name})": reason})


def is_turn_label(path: str) -> bool:
    return bool(re.fullmatch(r"\(turn \w+\)", path))


def has_only_patch(turn_folder: Path) -> bool:
    """Whether the turn was stored by a release from before rewinds."""
    return (turn_folder / PATCH).exists() and not _step_path(turn_folder, 1).exists()


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise error_for("state_unreadable", f"{path} cannot be read: {error}.", stage="read") from None
