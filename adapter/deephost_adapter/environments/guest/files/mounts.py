"""Turn the agent's paths into real ones, refusing any that leads out of its folders."""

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
        if not within(real, self.folder):
            return False
        # Case is ignored because some file systems ignore it.
        path = f"{real[len(self.folder.rstrip('/')) :]}/".casefold()
        for hidden in map(str.casefold, self.hidden):
            if path.startswith(f"{hidden}/") if hidden[0] == "/" else f"/{hidden}/" in path:
                return False
        return True


class Mounts:
    def __init__(self, mounts: Iterable[Mount]) -> None:
        self._deepest_first = sorted(mounts, key=lambda mount: len(mount.at), reverse=True)

    def below(self, path: str) -> list[Mount]:
        return [mount for mount in self._deepest_first if mount.at != path and within(mount.at, path)]

    def mount_of(self, path: str) -> Mount:
        for mount in self._deepest_first:
            if within(path, mount.at):
                return mount
        raise PermissionError(errno.EACCES, "it is outside the workspace")

    def locate(self, path: str, *, write: bool = False, follow: bool = True) -> str:
        """The real path. With `follow` off, a symlink at its end stands for itself."""
        if "\0" in path:
            raise OSError(errno.EINVAL, "a path cannot hold a NUL character")
        path = tidy(path)
        mount = self.mount_of(path)
        named = as_on_disk(tidy(f"{mount.folder}/{path[len(mount.at) :]}"))
        parent, name = os.path.split(named)
        real = resolve(named) if follow or not os.path.islink(named) else os.path.join(resolve(parent), name)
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
    """Absolute, with single slashes. `..` stays, as only the disk knows where it leads."""
    return "/" + "/".join(part for part in path.split("/") if part not in ("", "."))


def within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def resolve(path: str) -> str:
    real = os.path.realpath(path)
    # At a symlink loop, realpath gives up and leaves the links after it unresolved.
    if os.path.realpath(real) != real:
        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
    return real


def as_on_disk(path: str) -> str:
    """A name that is not UTF-8 is reached by the spelling that listings show."""
    if "%" not in path or os.path.lexists(path):
        return path
    parent, name = os.path.split(path)
    parent = as_on_disk(parent)
    try:
        names = os.listdir(parent)
    except OSError:
        names = []
    return os.path.join(parent, next((real for real in names if shown_path(real) == name), name))
