"""Walk a tree of files, and write one. Neither follows a symlink. Snapshots, copies and Postgres all use these."""

import os
import stat
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from deephost.workspace import files
from deephost.workspace.files import MODE, Stamp

MAX_ENTRIES = 500_000
SPECIAL_BITS = stat.S_ISUID | stat.S_ISGID | stat.S_ISVTX
"""A copy for another machine or user must not get these."""

_REBUILDABLE_NAMES = frozenset(
    {
        "node_modules",
        "bower_components",
        ".pnpm-store",
        ".parcel-cache",
        ".next",
        ".nuxt",
        ".turbo",
        ".gradle",
    }
    | {".venv", ".tox", ".nox", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis"}
)
_VENV_CONTENT = frozenset(
    {"pyvenv.cfg", "bin", "lib", "lib64", "include", "share", "etc", "man", ".gitignore"}
)


Lister = Callable[[str, str], dict[str, Stamp]]
"""Takes the root and a folder's path, and stamps its entries."""


class TooManyEntries(OSError):
    def __init__(self) -> None:
        super().__init__(f"it has over {MAX_ENTRIES:,} files, not counting dependencies and caches")


@dataclass
class Folder:
    """One folder of a walk."""

    path: str
    """From the root, with a final slash. The root itself is ""."""
    entries: dict[str, Stamp] = field(default_factory=dict)
    subfolders: list[str] = field(default_factory=list)
    """The names that the walk enters next. Remove one to skip it, as with `os.walk`."""
    error: OSError | None = None
    """Why the folder could not be listed."""
    is_rebuildable: bool = False
    """Tools rebuild it, so it was not listed."""


def walk(
    root: str,
    start: str = "",
    *,
    keeps: Callable[[str], bool] | None = None,
    lister: Lister = files.list_folder,
) -> Iterator[Folder]:
    """Yield `start` and each folder below it, parents first.

    With `keeps`, a folder that tools rebuild is not entered, unless `keeps(path)` says that it holds the
    user's files after all. Such a walk raises `TooManyEntries` past `MAX_ENTRIES`.
    """
    waiting, count = [f"{start}/" if start else ""], 0
    while waiting:
        path = waiting.pop()
        folder = _list(root, path, keeps if path.rstrip("/") != start else None, lister)
        count += len(folder.entries)
        yield folder
        # After the folder, so that the caller can tell where most of them are.
        if keeps and count > MAX_ENTRIES:
            raise TooManyEntries
        waiting += [f"{path}{name}/" for name in folder.subfolders]


def _list(root: str, path: str, keeps: Callable[[str], bool] | None, lister: Lister) -> Folder:
    bare = path.rstrip("/")
    if "/.git/" in f"/{path}":
        keeps = None
    if keeps and has_rebuildable_name(bare) and not keeps(bare):
        return Folder(path, is_rebuildable=True)
    try:
        entries = lister(root, path)
    except OSError as error:
        return Folder(path, error=error)
    if keeps and _has_rebuildable_content(entries) and not keeps(bare):
        return Folder(path, is_rebuildable=True)
    return Folder(path, entries, [name for name, stamp in entries.items() if stat.S_ISDIR(stamp[MODE])])


def has_rebuildable_name(path: str) -> bool:
    """Whether a folder's name marks it as dependencies or a cache."""
    return path.rpartition("/")[2] in _REBUILDABLE_NAMES


def _has_rebuildable_content(names: Collection[str]) -> bool:
    # `python -m venv .` makes a project's own folder an environment, so the marker alone is not enough.
    return "CACHEDIR.TAG" in names or ("pyvenv.cfg" in names and _VENV_CONTENT.issuperset(names))


def make_folders(root: str, path: str) -> None:
    """Make the folder `path` and those above it, where they are missing."""
    if path and files.stamp_of(root, path) is None:
        make_folders(root, path.rpartition("/")[0])
        with suppress(FileExistsError), files.open_parent(root, path) as (parent, name):
            os.mkdir(name, dir_fd=parent)


def write_entry(
    root: str,
    path: str,
    mode: int,
    content: Iterable[bytes] = (),
    *,
    modified_ns: int | None = None,
    sync: bool = False,
) -> None:
    """Make a file, symlink or folder, and the folders above it. Only a folder may be there already.

    `content` is a file's bytes or a link's target. A folder stays open to its owner, so that it can be
    filled: call `set_folder_mode` afterwards.
    """
    if stat.S_ISDIR(mode):
        make_folders(root, path)
        set_folder_mode(root, path, mode | stat.S_IRWXU)
        return
    make_folders(root, path.rpartition("/")[0])
    with files.open_parent(root, path) as (parent, name):
        if stat.S_ISLNK(mode):
            os.symlink(os.fsdecode(b"".join(content)), name, dir_fd=parent)
            return
        descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent)
    with open(descriptor, "wb") as file:
        file.writelines(content)
        file.flush()
        os.fchmod(descriptor, stat.S_IMODE(mode))
        if modified_ns is not None:
            os.utime(descriptor, ns=(modified_ns, modified_ns))
        if sync:
            os.fsync(descriptor)


def set_folder_mode(root: str, path: str, mode: int) -> None:
    with files.open_parent(root, path) as (parent, name):
        if not stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode):
            raise NotADirectoryError(path)
        os.chmod(name, stat.S_IMODE(mode), dir_fd=parent)
