"""A folder as a list of entries, which can be written out here or sent to another machine."""

import os
import shutil
import stat
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from deephost.workspace import files, tree
from deephost.workspace.files import MODE, MODIFIED_NS
from deephost.workspace.git import read_pointer

_STATE = ".deephost"


class Entry(NamedTuple):
    """A file, folder or symlink."""

    path: str
    mode: int
    modified_ns: int
    content: bytes | str
    """A file's bytes or a link's target, or else the path where a file's bytes are."""

    def read(self) -> bytes:
        return b"".join(self.chunks())

    def chunks(self) -> Iterator[bytes]:
        if isinstance(self.content, bytes):
            yield self.content
            return
        with open(self.content, "rb") as file:
            yield from iter(lambda: file.read(files.CHUNK_BYTES), b"")


def list_folder(folder: Path, leave_out: Collection[str] = ()) -> list[Entry]:
    """List a folder, parents first, without runtimes' state, sockets, pipes and ties to outside repositories."""
    root = os.path.realpath(folder)
    unwanted = set(map(os.path.realpath, leave_out))
    entries = []
    for listed in tree.walk(root):
        if listed.error:
            raise OSError(listed.error.errno, listed.error.strerror, os.path.join(root, listed.path))
        for name, stamp in listed.entries.items():
            path, mode = listed.path + name, stamp[MODE]
            full = os.path.join(root, path)
            if name == _STATE or full in unwanted or (name == ".git" and _leads_outside(full, mode, root)):
                if stat.S_ISDIR(mode):
                    listed.subfolders.remove(name)
            elif files.is_recordable(mode):
                entries.append(Entry(path, mode, stamp[MODIFIED_NS], _content(full, mode, root)))
    return entries


def _content(full: str, mode: int, root: str) -> bytes | str:
    if stat.S_ISLNK(mode):
        return os.fsencode(_link_target(full, root))
    return full if stat.S_ISREG(mode) else b""


def _link_target(link: str, root: str) -> str:
    """A link's target, made relative if it lies in the folder, so that a copy does not lead to the original."""
    target = os.readlink(link)
    if not os.path.isabs(target):
        return target
    real = Path(os.path.realpath(target))
    return os.path.relpath(real, os.path.dirname(link)) if real.is_relative_to(root) else target


def _leads_outside(git: str, mode: int, root: str) -> bool:
    """Whether a `.git` points out of the folder. Through it, git in a copy would change the original's index."""
    if not stat.S_ISREG(mode):
        return not stat.S_ISDIR(mode)
    top = Path(git).parent
    target = read_pointer(top)
    return os.path.isabs(target) or not Path(os.path.normpath(top / target)).is_relative_to(root)


def packed(entries: Iterable[Entry]) -> list[Entry]:
    """The same entries, with no need of this machine's disk."""
    return [entry._replace(content=entry.read()) for entry in entries]


def write_folder(entries: Iterable[Entry], root: Path) -> None:
    root.mkdir(parents=True)
    for entry in entries:
        if stat.S_ISDIR(entry.mode):
            tree.make_folders(str(root), entry.path)
        else:
            # Build tools go by the time.
            mode = entry.mode & ~tree.SPECIAL_BITS
            tree.write_entry(str(root), entry.path, mode, entry.chunks(), modified_ns=entry.modified_ns)


def remove_folder(folder: Path) -> None:
    """Delete a folder, even if a command has made parts of it read-only."""
    with suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)
        for listed in tree.walk(str(folder)):
            for name in listed.subfolders:
                with suppress(OSError):
                    tree.set_folder_mode(str(folder), listed.path + name, stat.S_IRWXU)
        shutil.rmtree(folder, ignore_errors=True)
