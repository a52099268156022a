"""The stamp of each file in a workspace, and what has changed since they were taken."""

import stat
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

from deephost.workspace import files, tree
from deephost.workspace.files import CHANGED_NS, INODE, MODE, MODIFIED_NS, SIZE, Stamp
from deephost.workspace.hidden import STAGING_PREFIX
from deephost.workspace.record.watcher import Watcher

MIN_WATCHED_FILES = 2000
_SECOND_NS = 10**9


@dataclass
class Differences:
    stamps: dict[str, Stamp | None] = field(default_factory=dict)
    """The new stamp of each path that may have changed, or None if it is gone."""
    rebuildable: set[str] = field(default_factory=set)
    """The folders that were not entered, as tools rebuild them."""
    unreadable: dict[str, str] = field(default_factory=dict)
    """The folders that could not be listed, with the reason."""
    checkouts: list[str] = field(default_factory=list)
    """The folders that hold a `.git`."""
    found_at: int = field(default_factory=time.time_ns)


class Snapshot:
    def __init__(
        self, root: str, is_hidden: Callable[[str], bool], is_tracked: Callable[[str], bool]
    ) -> None:
        self._root, self._is_hidden, self._is_tracked = root, is_hidden, is_tracked
        self._listings: dict[str, dict[str, Stamp]] = {}
        self._listed: set[str] = set()
        self._settled: dict[str, Stamp] = {}
        """The stamp of each folder at the last walk, if it was so old that any new or lost name must change it."""
        self._checkouts: list[str] = []
        self._watcher: Watcher | None = None
        self.rebuildable: set[str] = set()
        self.unreadable: set[str] = set()
        """The folders that could not be listed at the last walk."""
        self.too_fresh: set[str] = set()
        """Files that could change again within the same tick of their disk's clock, and so keep their stamp."""

    def stamp_of(self, path: str) -> Stamp | None:
        folder, slash, name = path.rpartition("/")
        return self._listings.get(folder + slash, {}).get(name)

    def close(self) -> None:
        if self._watcher:
            self._watcher.close()

    def compare_all(self, *, trust_watcher: bool = False) -> Differences:
        """Compare the whole workspace. With `trust_watcher`, a large one is walked only if it has had an event."""
        if trust_watcher and not self.unreadable and self._watcher and self._watcher.is_quiet():
            return replace(self.compare_paths([]), checkouts=self._checkouts)
        if self._watcher:
            self._watcher.begin_walk()
        found, listed = self._walk()
        self._checkouts = found.checkouts
        if self._watcher:
            self._watcher.watch(
                path for path in listed if path[:-1] in found.stamps or path not in self._listed
            )
        elif len(found.stamps) >= MIN_WATCHED_FILES:
            self._watcher = Watcher(self._root)
            self._watcher.watch(listed)
        self._listed = listed
        return found

    def _walk(self) -> tuple[Differences, set[str]]:
        """What differs, and the folders that were listed."""
        found, listed = Differences(), set()
        stamps: dict[str, Stamp] = {}
        # A folder that was only renamed keeps its inode and its time.
        renamed = {identity(stamp) for stamp in map(self.stamp_of, self.rebuildable) if stamp}
        for folder in tree.walk(self._root, keeps=self._holds_user_files, lister=self._list_folder):
            if folder.is_rebuildable:
                found.rebuildable.add(folder.path[:-1])
            elif folder.error and not folder.path:
                raise folder.error
            elif folder.error is None:
                listed.add(folder.path)
                self._prune(folder, renamed, found)
                self._compare_folder(folder, found)
                stamps |= {f"{folder.path}{name}/": folder.entries[name] for name in folder.subfolders}
            elif not isinstance(folder.error, files.GONE):
                found.unreadable[folder.path[:-1]] = files.reason_of(folder.error)
        unseen = tuple(f"{path}/" for path in found.unreadable)
        for path in self._listings.keys() - listed:
            if not path.startswith(unseen):
                found.stamps.update(dict.fromkeys(path + name for name in self._listings[path]))
        for path in self.too_fresh | (found.rebuildable ^ self.rebuildable):
            found.stamps.setdefault(path, self.stamp_of(path))
        long_ago = found.found_at - 2 * _SECOND_NS
        self._settled = {path: stamps[path] for path in listed - {""} if stamps[path][CHANGED_NS] < long_ago}
        return found, listed

    def _list_folder(self, root: str, path: str) -> dict[str, Stamp]:
        # Only a local disk's folders are sure to get a new stamp with each new name.
        if self._watcher and self._watcher.is_working and path in self._settled:
            entries = files.restamp(root, path, self._settled[path], self._listings.get(path, ()))
            if entries is not None:
                return entries
        return files.list_folder(root, path)

    def compare_paths(self, paths: Iterable[str]) -> Differences:
        """Look only at these files, and at the folders above them."""
        found = Differences(rebuildable=self.rebuildable, unreadable=dict.fromkeys(self.unreadable, ""))
        for path in paths:
            names = path.split("/")
            for depth, name in enumerate(names, 1):
                step = "/".join(names[:depth])
                is_rebuildable = step in self.rebuildable or tree.has_rebuildable_name(step)
                if name == ".git" or self._is_hidden(step):
                    break
                if is_rebuildable and step != path and not self._holds_user_files(step):
                    break
                stamp = files.stamp_of(self._root, step)
                if stamp != self.stamp_of(step) or step in self.too_fresh:
                    found.stamps[step] = stamp if stamp and files.is_recordable(stamp[MODE]) else None
        return found

    def unseen_folders(self) -> tuple[str, ...]:
        """The folders whose files are not known, each with a final slash. What turns up in them is not new."""
        folders = (f"{path}/" for path in self.rebuildable | self.unreadable)
        return tuple(folder for folder in folders if folder not in self._listings)

    def update(self, stamps: Mapping[str, Stamp | None], found_at: int) -> None:
        self.too_fresh -= stamps.keys()
        for path, stamp in stamps.items():
            folder, slash, name = path.rpartition("/")
            listing = self._listings.setdefault(folder + slash, {})
            if stamp is None:
                listing.pop(name, None)
                if not listing:
                    del self._listings[folder + slash]
                continue
            listing[name] = stamp
            if stamp[CHANGED_NS] > found_at - 2 * _SECOND_NS and is_too_fresh(stamp, found_at):
                self.too_fresh.add(path)

    def _holds_user_files(self, path: str) -> bool:
        """A folder that was watched stays so, or its files would look deleted."""
        return f"{path}/" in self._listings or self._is_tracked(path)

    def _prune(self, folder: tree.Folder, renamed: set[tuple[int, int]], found: Differences) -> None:
        for name in list(folder.subfolders):
            path = folder.path + name
            if self._is_hidden(path) or path.startswith(STAGING_PREFIX):
                del folder.entries[name]
            elif identity(folder.entries[name]) in renamed:
                found.rebuildable.add(path)
            elif name != ".git":
                continue
            folder.subfolders.remove(name)
        if ".git" in folder.entries:
            found.checkouts.append(folder.path[:-1] or ".")

    def _compare_folder(self, folder: tree.Folder, found: Differences) -> None:
        known = self._listings.get(folder.path, {})
        if known == folder.entries:
            return
        names = {name for name, _ in known.items() ^ folder.entries.items()} if known else folder.entries
        for name in names:
            stamp = folder.entries.get(name)
            found.stamps[folder.path + name] = stamp if stamp and files.is_recordable(stamp[MODE]) else None


def identity(stamp: Stamp) -> tuple[int, int]:
    """What a rename leaves as it is."""
    return stamp[INODE], stamp[MODIFIED_NS]


def is_same_file(old: Stamp, new: Stamp) -> bool:
    """Whether nothing has been written between two stamps."""
    return identity(old) == identity(new) and old[SIZE] == new[SIZE]


def is_too_fresh(stamp: Stamp, now: int, time_field: int = CHANGED_NS) -> bool:
    """Whether a file could change again within the same tick of its disk's clock."""
    # A time with no fraction of a second is taken to come from a disk with a coarse clock.
    tick = _SECOND_NS // 50 if stamp[CHANGED_NS] % _SECOND_NS else 2 * _SECOND_NS
    return now - stamp[time_field] < tick and not stat.S_ISDIR(stamp[MODE])
