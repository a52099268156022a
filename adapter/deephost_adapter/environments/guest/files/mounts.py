"""Maps the agent's paths to real ones, and refuses any that lead out of its folders."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from deephost_adapter.environments.guest.files.text import shown_path


class Mount(NamedTuple):
    """A real folder, and the path at which the agent sees it."""

    at: str
    folder: str
    writable: bool = True
    hidden: Sequence[str] = ()
    """Names that are hidden at any depth, and paths from `folder`, which start with a slash."""

    def allows(self, real: str) -> bool:
        """Whether a real path is inside this mount and not hidden."""
        if not within(real, self.folder):
            return False
        # Case is ignored because some file systems ignore it.
        path = f"{real[len(self.folder.rstrip('/')) :]}/".casefold()
        for hidden in map(str.casefold, self.hidden):
            is_hidden = path.startswith(f"{hidden}/") if hidden[0] == "/" else f"/{hidden}/" in path
            if is_hidden:
                return False
        return True


class Mounts:
    """The folders that the agent can reach. The deepest mount that holds a path serves it."""

    def __init__(self, mounts: Iterable[Mount]) -> None:
        self._deepest_first = sorted(mounts, key=lambda mount: len(mount.at), reverse=True)

    def below(self, path: str) -> list[Mount]:
        """Return the mounts that lie strictly inside `path`."""
        return [mount for mount in self._deepest_first if mount.at != path and within(mount.at, path)]

    def mount_of(self, path: str) -> Mount:
        for mount in self._deepest_first:
            if within(path, mount.at):
                return mount
        raise PermissionError(errno.EACCES, "it is outside the workspace")

    def locate(self, path: str, *, write: bool = False, follow: bool = True) -> str:
        """Return the real path for the agent's path. With `follow` off, a final symlink is not resolved."""
        if "\0" in path:
            raise OSError(errno.EINVAL, "a path cannot hold a NUL character")
        path = tidy(path)
        mount = self.mount_of(path)
        named = as_on_disk(tidy(f"{mount.folder}/{path[len(mount.at) :]}"))
        if follow or not os.path.islink(named):
            real = resolve(named)
        else:
            parent, name = os.path.split(named)
            real = os.path.join(resolve(parent), name)
        if not mount.allows(real):
            raise PermissionError(errno.EACCES, "it leads outside the workspace")
        if write and not mount.writable:
            raise PermissionError(errno.EACCES, "it is read-only")
        return real

    def canonical(self, path: str, real: str) -> str:
        """The agent's path, without symlinks, of the file that `locate` found for `path`."""
        mount = self.mount_of(tidy(path))
        return shown_path(tidy(f"{mount.at}/{real[len(mount.folder) :]}"))


def tidy(path: str) -> str:
    """Make a path absolute, with single slashes. `..` stays, as its meaning depends on symlinks."""
    return "/" + "/".join(part for part in path.split("/") if part not in ("", "."))


def within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def resolve(path: str) -> str:
    """Resolve all symlinks. Raises `OSError` at a loop."""
    real = os.path.realpath(path)
    # At a symlink loop, realpath gives up and leaves the links after it unresolved.
    if os.path.realpath(real) != real:
        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
    return real


def as_on_disk(path: str) -> str:
    """Undo `shown_path`: find the file whose name, which is not UTF-8, listings show this way."""
    if "%" not in path or os.path.lexists(path):
        return path
    parent, name = os.path.split(path)
    parent = as_on_disk(parent)
    try:
        names = os.listdir(parent)
    except OSError:
        names = []
    return os.path.join(parent, next((real for real in names if shown_path(real) == name), name))
