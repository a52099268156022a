"""The folder in the workspace through which a rewind renames files, so that each comes and goes whole."""

import os
import shutil
import stat
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from deephost.workspace import files, tree
from deephost.workspace.files import MODE, MODIFIED_NS, SIZE, Stamp
from deephost.workspace.hidden import STAGING_PREFIX
from deephost.workspace.record.masks import Masks


class Staging:
    """All paths start at the workspace, and no step follows a symlink."""

    def __init__(self, root: str, name: str) -> None:
        self._root, self._folder = root, STAGING_PREFIX + name
        self.incoming, self.ready = f"{self._folder}/in", f"{self._folder}/ready"
        """The new contents. Their folder gets its second name once the way is clear for them."""
        self._out = f"{self._folder}/out"

    def make(self) -> None:
        self.discard_copies()
        tree.write_entry(self._root, self._folder, stat.S_IFDIR | 0o700)
        tree.make_folders(self._root, self.incoming)

    def aside(self, path: str) -> str:
        """Where the file from `path` is set aside."""
        return f"{self._out}/{path}"

    def exists(self, path: str) -> bool:
        return files.stamp_of(self._root, path) is not None

    def rename(self, source: str, target: str) -> None:
        tree.make_folders(self._root, os.path.dirname(target))
        with (
            files.open_parent(self._root, source) as (old, old_name),
            files.open_parent(self._root, target) as (new, new_name),
        ):
            os.rename(old_name, new_name, src_dir_fd=old, dst_dir_fd=new)

    def link_aside(self, path: str) -> None:
        """Set a file aside, and leave it in place too until another takes its name."""
        tree.make_folders(self._root, os.path.dirname(self.aside(path)))
        try:
            files.link(self._root, path, os.path.join(self._root, self.aside(path)))
        except OSError:  # Not every disk has hard links.
            self.rename(path, self.aside(path))

    def keep(self, kept: Path, masks: Masks, units: Collection[str]) -> Path | None:
        """Move what was set aside to `kept`, and return where it is now. `units` are not looked into."""
        try:
            if self.exists(self._out):
                with suppress(tree.TooManyEntries):
                    self._prepare_to_keep(masks, set(map(self.aside, units)))
            if self.exists(self._out):
                self._move_out(kept)
        except OSError:  # As when `kept` is on another disk, which has no room.
            return Path(self._root, self._out)
        finally:
            self.discard_copies()
        return kept if kept.exists() else None

    def discard_copies(self) -> None:
        """Delete our own copies, and the folder if that empties it. What was set aside is never among them."""
        with suppress(OSError), files.open_folder(self._root, self._folder) as folder:
            for name in ("in", "ready", "copied"):
                shutil.rmtree(name, ignore_errors=True, dir_fd=folder)
            os.rmdir(os.path.join(self._root, self._folder))

    def _move_out(self, kept: Path) -> None:
        out = Path(self._root, self._out)
        if not kept.exists():
            with suppress(OSError):
                out.rename(kept)
                return
        shutil.copytree(out, kept, symlinks=True, dirs_exist_ok=True, ignore=_unrecordable)
        os.sync()
        self.rename(self._out, f"{self._folder}/copied")

    def _prepare_to_keep(self, masks: Masks, units: set[str]) -> None:
        """Mask secrets, part each file from its other hard links, and drop the folders that moves left empty."""
        folders = []
        for folder in tree.walk(self._root, self._out, keeps=lambda _: False):
            folders.append(folder.path[:-1])
            folder.subfolders[:] = [name for name in folder.subfolders if folder.path + name not in units]
            for name, stamp in folder.entries.items():
                if stat.S_ISREG(stamp[MODE]):
                    with suppress(PermissionError):
                        self._make_own(folder.path + name, stamp, masks)
        for path in reversed(folders):
            with suppress(OSError), files.open_parent(self._root, path) as (parent, name):
                os.rmdir(name, dir_fd=parent)

    def _make_own(self, path: str, stamp: Stamp, masks: Masks) -> None:
        content: Iterable[bytes] = files.chunks(self._root, path, stamp[MODE])
        has_secret = False
        if stamp[SIZE] <= files.MAX_FILE_BYTES:
            data = b"".join(content)
            content, has_secret = [masks.hide(data)], bool(masks.found_in(data))
        if has_secret or os.lstat(os.path.join(self._root, path)).st_nlink > 1:
            draft = f"{self.ready}/draft"
            Path(self._root, draft).unlink(missing_ok=True)
            tree.write_entry(
                self._root, draft, stamp[MODE], content, modified_ns=stamp[MODIFIED_NS], sync=True
            )
            self.rename(draft, path)


def _unrecordable(folder: str, names: list[str]) -> list[str]:
    return [name for name in names if not files.is_recordable(os.lstat(os.path.join(folder, name)).st_mode)]
