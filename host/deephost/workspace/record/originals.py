"""Hold what each file contains before a tool runs, since a command can change any of them without notice.

A file that git has, byte for byte, is borrowed from the repository. The others are copied, smallest first,
while there is room. The rest get a hard link, which outlives a deletion but not a write in place.
"""

import os
import shutil
import stat
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from deephost.workspace import files
from deephost.workspace.files import MODE, SIZE, Stamp
from deephost.workspace.record import repository
from deephost.workspace.record.changes import content_key, large_key
from deephost.workspace.record.masks import Masks
from deephost.workspace.record.snapshot import is_same_file

MAX_COPIED_BYTES = 256 << 20
_SHARE_OF_HUGE_FOLDERS, _MAX_BYTES_IN_HUGE_FOLDER = 16, 1 << 20
"""Of ignored folders that are larger than all the room, only small files are copied, into a sixteenth of it."""

GIT, COPY, LINK, NOWHERE = range(4)
Original = tuple[int, str, int, int]
"""Where the content is; its key, or git's name for it; and a copy's offset and length, or a link's number."""
NOT_HELD: Original = NOWHERE, "", 0, 0


class Originals:
    def __init__(self, root: str, folder: Path) -> None:
        self._root, self._links = root, folder / "links"
        self._links.mkdir(exist_ok=True)
        self._copies = os.open(folder / "copies", os.O_RDWR | os.O_CREAT, 0o600)
        self._room = room_in(folder)
        self._end = os.fstat(self._copies).st_size
        self._used = self._used_by_huge = 0
        self._link_count = max(map(int, os.listdir(self._links)), default=0)
        self._huge: set[str] = set()

    @property
    def is_wasteful(self) -> bool:
        """Whether outdated copies take so much of the disk that it pays to start over."""
        return self._end - self._used > max(self._room, files.CHUNK_BYTES)

    def close(self) -> None:
        os.close(self._copies)

    def borrow(
        self, stamps: Mapping[str, Stamp], objects: Mapping[str, str], vouched: Mapping[str, int]
    ) -> dict[str, Original]:
        """Find the files whose bytes are those of git's object. A filter may lie between the two.

        Each is hashed, unless it has the size for which git has `vouched`.
        """
        borrowed: dict[str, Original] = {}
        by_folder: dict[str, list[tuple[str, str, int]]] = {}
        for path, (mode, size, _, _, _) in stamps.items():
            if path not in objects or not stat.S_ISREG(mode) or size > files.MAX_FILE_BYTES:
                continue
            if vouched.get(path) == size:
                borrowed[path] = GIT, objects[path], 0, 0
            else:
                folder, _, name = path.rpartition("/")
                by_folder.setdefault(folder, []).append((path, name, size))
        for folder, tracked in by_folder.items():
            with suppress(OSError), files.open_folder(self._root, folder) as parent:
                for path, name, size in tracked:
                    object_name = objects[path]
                    if repository.is_object(files.read_quickly(parent, name, size), object_name):
                        borrowed[path] = GIT, object_name, 0, 0
        return borrowed

    def hold(
        self, stamps: Mapping[str, Stamp], ignored: Mapping[str, str], masks: Masks
    ) -> dict[str, Original]:
        """Copy or link these files. `ignored` names the ignored folder that each lies in, if any."""
        totals = Counter[str]()
        for path, stamp in stamps.items():
            totals[ignored.get(path, "")] += stamp[SIZE]
        self._huge |= {root for root, size in totals.items() if root and size > self._room}
        held = {}
        for path in sorted(stamps, key=lambda path: stamps[path][SIZE]):
            held[path] = NOT_HELD
            with suppress(OSError):
                held[path] = self._hold(path, stamps[path], ignored.get(path) in self._huge, masks)
        return held

    def _hold(self, path: str, stamp: Stamp, in_huge_folder: bool, masks: Masks) -> Original:
        size = stamp[SIZE]
        fits = self._used + size <= self._room
        if in_huge_folder:
            share = self._room // _SHARE_OF_HUGE_FOLDERS - self._used_by_huge
            fits = fits and size <= min(share, _MAX_BYTES_IN_HUGE_FOLDER)
        if fits or stat.S_ISLNK(stamp[MODE]):
            with suppress(OSError):  # A link needs no room, and no right to read.
                copy = self._copy(path, stamp, masks)
                self._used_by_huge += size * in_huge_folder
                return copy
        self._link_count += 1
        files.link(self._root, path, f"{self._links}/{self._link_count}")
        return LINK, "", self._link_count, 0

    def _copy(self, path: str, stamp: Stamp, masks: Masks) -> Original:
        content: Iterable[bytes]
        if stamp[SIZE] > files.MAX_FILE_BYTES:
            key, content = large_key(stamp), files.chunks(self._root, path, stamp[MODE])
        else:
            data = files.read(self._root, path, stamp[MODE])
            key, content = content_key(data), [masks.hide(data)]
        length = 0
        for chunk in content:
            if os.pwrite(self._copies, chunk, self._end + length) != len(chunk):
                raise OSError("there was no room for a copy of it")
            length += len(chunk)
        self._end += length
        self._used += length
        return COPY, key, self._end - length, length

    def release(self, original: Original) -> None:
        """Give up content that no file has any more."""
        if original[0] == COPY:
            self._used -= original[3]
        elif original[0] == LINK:
            (self._links / str(original[2])).unlink(missing_ok=True)

    def copied(self, original: Original) -> Iterator[bytes]:
        """The bytes of a copy, with their secrets masked."""
        _, _, offset, length = original
        for start in range(0, length, files.CHUNK_BYTES):
            yield os.pread(self._copies, min(files.CHUNK_BYTES, length - start), offset + start)

    def linked(self, original: Original, stamp: Stamp) -> Path | None:
        """Our link to a file, unless the file was written since it had `stamp`."""
        now = files.stamp_of(str(self._links), str(original[2]))
        is_intact = now and is_same_file(now, stamp)
        return self._links / str(original[2]) if is_intact else None


def room_in(folder: Path) -> int:
    """How many bytes may be copied there."""
    return min(MAX_COPIED_BYTES, shutil.disk_usage(folder).free // 4)
