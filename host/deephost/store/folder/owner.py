"""A runtime in a folder store that this process owns."""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import IO

from deephost.store.errors import storage_errors
from deephost.store.folder.journal_file import JOURNAL_FILE, JournalFile
from deephost.store.folder.summaries import journal_stamp, write_summary
from deephost.store.journal import Line, Rewind
from deephost.store.record import FORMAT_VERSION, RuntimeRecord
from deephost.store.transcripts import Summary
from deephost.store.workdir.blobs import write_blob
from deephost.store.workdir.branches import prepare_switch, switch_branch
from deephost.store.workdir.runtime_folder import RECORD_FILE, RuntimeFolder
from deephost.system.files import sync_paths
from deephost.types.errors import StorageError

_HOST_END_SECONDS = 10


class OwnedFolder:
    """The folder store's `OwnedRuntime`. Ownership is a lock on a file in the folder."""

    lease = None

    def __init__(
        self, folder: RuntimeFolder, lock: IO[bytes], record: RuntimeRecord, file: JournalFile
    ) -> None:
        self._folder = folder
        self._lock = lock
        self._record = record
        self._file = file
        self.runtime_id = folder.runtime_id
        self.thread_id = record.thread_id
        self.user = record.user
        self.labels: Mapping[str, str] = record.labels
        self.folder = folder.path
        self.journal = file.journal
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
        with ExitStack() as stack:
            try:
                stack.enter_context(self._folder.exclude_hosts(_HOST_END_SECONDS))
            except TimeoutError:
                raise StorageError(f"An earlier host of {self.runtime_id} is still running.") from None
            yield

    def write_blob(self, data: bytes) -> str:
        with self._writing():
            return write_blob(self.folder, data, sync=True)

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
