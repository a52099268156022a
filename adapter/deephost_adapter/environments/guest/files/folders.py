"""`ls` and `delete`."""

from __future__ import annotations

import errno
import os
from contextlib import suppress
from typing import Any

from deephost_adapter.environments.guest.files.mounts import Mounts, resolve, tidy
from deephost_adapter.environments.guest.files.text import shown_path


def entries(mounts: Mounts, path: str) -> list[dict[str, Any]]:
    """List a folder, with the mounts inside it and without what is hidden."""
    folder = tidy(path).rstrip("/")
    mounted = (mount.at[len(folder) + 1 :].partition("/")[0] for mount in mounts.below(tidy(path)))
    is_dir = {name: True for name in mounted if not name.startswith(".")}
    try:
        with os.scandir(mounts.locate(path)) as scan:
            mount = mounts.mount_of(tidy(path))
            for entry in scan:
                with suppress(OSError):
                    real = resolve(entry.path) if entry.is_symlink() else entry.path
                    if mount.allows(real):
                        is_dir[shown_path(entry.name)] = os.path.isdir(real)
    except NotADirectoryError:
        # Deep Agents looks for this word before it lets `delete` past a permission rule.
        raise OSError(errno.ENOTDIR, "it is a file (not_a_directory)") from None
    except OSError:
        if not is_dir:
            raise
    listed = []
    for name in sorted(is_dir):
        slash = "/" if is_dir[name] else ""
        listed.append({"path": f"{folder}/{name}{slash}", "is_dir": is_dir[name]})
    return listed


def delete(mounts: Mounts, path: str, workspace: str) -> None:
    """Delete a file, a symlink or a whole folder, unless it is the workspace or holds hidden state."""
    real = mounts.locate(path, write=True, follow=False)
    if os.path.islink(real) or not os.path.isdir(real):
        os.unlink(real)
        return
    import shutil

    mount = mounts.mount_of(tidy(path))
    if real == mount.folder or tidy(path) == workspace:
        raise PermissionError(errno.EACCES, "the workspace itself cannot be deleted")
    for folder, names, _ in os.walk(real):
        inner = [os.path.join(folder, name) for name in names]
        # In bubblewrap, an empty file system is mounted over a runtime's state.
        if not all(map(mount.allows, inner)) or any(map(os.path.ismount, inner)):
            raise PermissionError(errno.EACCES, "it holds a folder that is not part of the workspace")
    shutil.rmtree(real)
