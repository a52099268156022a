"""A runtime's folder in the hands of the one process that may write to it."""

import fcntl
import hashlib
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO

from deephost.store.errors import storage_errors
from deephost.store.folder.journal_file import JOURNAL_FILE, JournalFile
from deephost.store.folder.summaries import journal_stamp, write_summary
from deephost.store.journal import Line, Rewind
from deephost.store.record import FORMAT_VERSION, RuntimeRecord
from deephost.store.transcripts import Summary
from deephost.store.workdir.blobs import BLOBS_FOLDER
from deephost.store.workdir.branches import prepare_switch, switch_branch
from deephost.store.workdir.runtime_folder import RECORD_FILE, RuntimeFolder
from deephost.system.files import replace_file, sync_paths, try_lock
from deephost.types.errors import StorageError

_HOST_END_SECONDS = 10


class OwnedFolder:
    lease_seconds: float | None = None
    has_lapsed = False

    def __init__(
        self, folder: RuntimeFolder, lock: IO[bytes], record: RuntimeRecord, file: JournalFile
    ) -> None:
        self._folder, self._lock, self._record, self._file = folder, lock, record, file
        self.runtime_id, self.thread_id = folder.runtime_id, record.thread_id
        self.folder = folder.path
        self.journal = file.journal
        self.left_behind: dict[str, str] = {}
        self._has_appended = False

    def confirm(self) -> None:
        if self._lock.closed:
            raise StorageError(f"Runtime {self.runtime_id} is no longer open here.")
        with storage_errors(f"{self.folder} cannot be read"):
            if not self._folder.is_locked_by(self._lock):
                message = (
                    f"{self.folder} was deleted or moved while its runtime was open. Start a new runtime."
                )
                raise StorageError(message)

    def regain(self) -> None:
        """A lock does not lapse."""

    def hand_over_by(self, on_request: Callable[[], None]) -> None:
        """Nobody can ask."""

    def workspace_changed(self) -> None:
        """The folder is the store."""

    def save(self) -> None:
        self.confirm()

    def append(self, line: Line, *, sync: bool) -> None:
        with self._writing():
            if isinstance(line, Rewind) and not line.finished:
                with self._without_host():
                    prepare_switch(self.folder, self.journal.route_to(line.to_turn))
                line = line.model_copy(update={"saved": True})
            if self._record.format_version < FORMAT_VERSION:
                # The whole migration: older lines are read as they are, but older readers must keep out.
                self._record = self._folder.change_record(lambda _: {"format_version": FORMAT_VERSION})
            self._file.append(self.folder, line, sync=sync)
        self._has_appended = True
        self.summarize()

    def summarize(self) -> None:
        with suppress(OSError):
            summary = Summary.of(self.journal, self._record.created_at)
            write_summary(self.folder, summary, journal_stamp(self.folder))

    def sync(self) -> None:
        with self._writing():
            sync_paths(self.folder / RECORD_FILE, self.folder / JOURNAL_FILE, self.folder, self.folder.parent)

    def switch_checkpoints(self) -> None:
        assert self.journal.unfinished_route
        with self._writing(), self._without_host():
            switch_branch(self.folder, self.journal.unfinished_route, self.thread_id)

    @contextmanager
    def _without_host(self) -> Iterator[None]:
        with (self.folder / "host.log").open("ab") as log:
            if not try_lock(log, _HOST_END_SECONDS):  # Its keeper holds that to the end.
                raise StorageError(f"An earlier host of {self.runtime_id} is still running.")
            try:
                yield
            finally:
                fcntl.flock(log, fcntl.LOCK_UN)  # A child that was forked meanwhile would keep it.

    def write_blob(self, data: bytes) -> str:
        path = self.folder / BLOBS_FOLDER / hashlib.sha256(data).hexdigest()
        with self._writing():
            if not path.exists():
                path.parent.mkdir(exist_ok=True)
                replace_file(path, data)
                sync_paths(self.folder)
        return path.name

    def release(self) -> None:
        with self._lock, suppress(StorageError), self._writing():
            if self._has_appended:  # A start that was refused leaves the folder as it is.
                self._file.renew_snapshot(self.folder)

    def remove(self) -> None:
        with self._lock, storage_errors(f"{self.folder} cannot be removed"):
            if self._folder.is_locked_by(self._lock):
                self._folder.delete()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        self.confirm()
        with storage_errors(f"{self.folder} cannot be written", sqlite3.Error):
            yield
