"""The workspace as it was when last looked at. It is kept on disk, so that it outlives a killed host."""

import marshal
import shutil
import stat
from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from deephost.system.files import lock
from deephost.workspace import files
from deephost.workspace.files import MODE, MODIFIED_NS, SIZE, Stamp
from deephost.workspace.hidden import Hidden
from deephost.workspace.record.changes import content_key
from deephost.workspace.record.checkouts import Checkouts, git_path
from deephost.workspace.record.masks import Masks
from deephost.workspace.record.originals import GIT, LINK, NOWHERE, Original, Originals
from deephost.workspace.record.repository import GitState
from deephost.workspace.record.snapshot import Differences, Snapshot, is_same_file, is_too_fresh

MAX_HASHED_FILES = 2000
"""With more files than this, asking git about them is quicker than reading them."""
_LOG = "log"
_MAX_LOG_BYTES = 256 << 20


@dataclass
class Update:
    """What the baseline becomes for the paths that differ."""

    found: Differences
    states: dict[str, GitState | None]
    held: dict[str, Original] = field(default_factory=dict)
    """Files whose content is unchanged have no entry."""
    ignored: dict[str, str] = field(default_factory=dict)


class Baseline:
    def __init__(self, folder: Path, root: str, ceiling: Path, hidden: Hidden) -> None:
        """`ceiling` is where runtimes are stored: no repository above that is the workspace's."""
        self.folder, self.root, self.hidden = folder, root, hidden
        self._log = (folder / _LOG).open("ab")
        self.checkouts = Checkouts(root, ceiling, folder / "backups")
        self.snapshot = Snapshot(root, hidden.covers, self.checkouts.is_tracked)
        self.originals = Originals(root, folder)
        self.held: dict[str, Original] = {}
        self.ignored: dict[str, str] = {}

    @classmethod
    def create(cls, folder: Path, root: str, ceiling: Path, hidden: Hidden) -> "Baseline":
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True, mode=0o700)
        baseline = cls(folder, root, ceiling, hidden)
        lock(baseline._log)
        baseline._append((root, str(ceiling), hidden.artifacts))
        return baseline

    @classmethod
    def load(cls, folder: Path) -> "tuple[Baseline, Any] | None":
        """The baseline that a host left, with the notes that it last wrote. It waits for that host to end."""
        with (folder / _LOG).open("rb") as log:
            lock(log)
            frames = list(_frames(log))
        if len(frames) < 2:
            return None
        root, ceiling, artifacts = frames[0]
        baseline = cls(folder, root, Path(ceiling), Hidden(artifacts))
        for *change, _ in frames[1:]:
            baseline._apply(*change)
        return baseline, frames[-1][-1]

    @property
    def is_wasteful(self) -> bool:
        return self.originals.is_wasteful or self._log.tell() > _MAX_LOG_BYTES

    def close(self) -> None:
        """Leave it on disk."""
        self.snapshot.close()
        self.originals.close()
        self._log.close()

    def delete(self) -> None:
        (self.folder / _LOG).unlink(missing_ok=True)
        self.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def prepare(self, update: Update, agents: Container[str], gone: list[str], masks: Masks) -> None:
        """Hold the new content of each file that differs.

        `agents` are the paths that the agent changed, and `gone` the checkouts that it deleted or replaced.
        """
        if "." in gone:  # Nothing can be borrowed from that repository any more.
            update.found.stamps = self._borrowed() | update.found.stamps
        self.checkouts.accept({**update.states, **dict.fromkeys(gone)})
        stamps = {
            path: stamp
            for path, stamp in update.found.stamps.items()
            if stamp and not stat.S_ISDIR(stamp[MODE])
        }
        for path in stamps.keys() & self.held.keys():
            if self._is_only_relinked(path, stamps[path]):
                del stamps[path]
        vouched = self.checkouts.unconverted_files() if len(stamps) > MAX_HASHED_FILES else {}
        # For one small file, a copy is quicker than reading the index.
        is_worth_it = (
            update.found.checkouts
            or len(stamps) > 1
            or any(stamp[SIZE] > files.CHUNK_BYTES for stamp in stamps.values())
        )
        update.held = self.originals.borrow(stamps, self.checkouts.objects, vouched) if is_worth_it else {}
        rest = {path: stamp for path, stamp in stamps.items() if path not in update.held}
        for path in rest:
            if path in self.held:  # A new rule must not put a file into a patch, or take it out of one.
                root = self.ignored.get(path, "")
            else:
                root = self.checkouts.ignored_root(path, is_users=path not in agents)
            if root:
                update.ignored[path] = root
        for path, original in self.originals.hold(rest, update.ignored, masks).items():
            update.held[path] = original
            if original[0] in (LINK, NOWHERE):
                self._note_uncopied(update, path, rest[path], path in agents)

    def follow_checkouts(self, update: Update, gone: list[str]) -> None:
        """Bring the backup of each `.git` up to date, once the step has taken what it needs of the old ones."""
        for top in gone:
            self.checkouts.forget(top)
        for top in update.states:
            stamp = update.found.stamps.get(git_path(top)) or self.snapshot.stamp_of(git_path(top))
            if stamp and stat.S_ISDIR(stamp[MODE]):
                self.checkouts.update_backup(top)

    def commit(self, update: Update, notes: Any) -> None:
        """Make `update` the baseline. `notes` are plain values, which `load` gives back."""
        found = update.found
        outdated = [self.held[path] for path in self.held.keys() & self._replaced(found.stamps, update.held)]
        change = found.stamps, update.held, update.ignored, found.rebuildable, set(found.unreadable)
        self._append((*change, update.states, found.found_at, notes))
        self._apply(*change, update.states, found.found_at)
        for original in outdated:
            self.originals.release(original)

    def is_unchanged(self, update: Update, path: str) -> bool:
        """Whether a file differs only by its time of change, as after a new link to it."""
        old, new = self.snapshot.stamp_of(path), update.found.stamps[path]
        if old is None or new is None or stat.S_ISDIR(new[MODE]):
            return False
        return old[MODE] == new[MODE] and path not in update.held

    def _borrowed(self) -> dict[str, Stamp | None]:
        """The stamps of the files that are held only in git."""
        return {path: self.snapshot.stamp_of(path) for path, held in self.held.items() if held[0] == GIT}

    def _is_only_relinked(self, path: str, stamp: Stamp) -> bool:
        """Whether a file that has no copy still has its content. A link or `chmod` changes its stamp."""
        old = self.snapshot.stamp_of(path)
        place, key, _, _ = self.held[path]
        if old is None or place not in (LINK, NOWHERE) or not is_same_file(old, stamp):
            return False
        return not key or key == self._key_now(path, stamp)

    def _note_uncopied(self, update: Update, path: str, stamp: Stamp, is_agents: bool) -> None:
        """Take what shows later whether a file that has no copy was written to."""
        place, _, number, _ = update.held[path]
        # The stamp of a file that was only just written does not show a second write.
        if is_agents or is_too_fresh(stamp, update.found.found_at, MODIFIED_NS):
            update.held[path] = place, self._key_now(path, stamp), number, 0
        with suppress(OSError):
            linked = files.stamp_of(self.root, path)  # The link has moved its time of change.
            if linked and linked[MODE] == stamp[MODE] and is_same_file(linked, stamp):
                update.found.stamps[path] = linked

    def _key_now(self, path: str, stamp: Stamp) -> str:
        with suppress(OSError):
            return content_key(files.read(self.root, path, stamp[MODE]))
        return ""

    @staticmethod
    def _replaced(stamps: dict[str, Stamp | None], held: dict[str, Original]) -> list[str]:
        return [
            path for path, stamp in stamps.items() if path in held or not stamp or stat.S_ISDIR(stamp[MODE])
        ]

    def _apply(
        self,
        stamps: dict[str, Stamp | None],
        held: dict[str, Original],
        ignored: dict[str, str],
        rebuildable: set[str],
        unreadable: set[str],
        states: dict[str, GitState | None],
        found_at: int,
    ) -> None:
        for path in self._replaced(stamps, held) if self.held else ():
            self.held.pop(path, None)
            self.ignored.pop(path, None)
        self.held |= held
        self.ignored |= ignored
        self.snapshot.update(stamps, found_at)
        self.snapshot.rebuildable, self.snapshot.unreadable = rebuildable, unreadable
        self.checkouts.accept(states)

    def _append(self, frame: tuple[Any, ...]) -> None:
        data = marshal.dumps(frame)
        self._log.write(len(data).to_bytes(8) + data)
        self._log.flush()


def _frames(log: IO[bytes]) -> Iterator[Any]:
    """Those that were written whole."""
    with suppress(EOFError, ValueError, TypeError):
        while size := int.from_bytes(log.read(8)):
            yield marshal.loads(log.read(size))
