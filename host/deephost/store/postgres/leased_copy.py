"""A working copy under a lease, and the transactions that keep the database in step with it."""

import sqlite3
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import IO

import psutil

from deephost.postgres.database import Database
from deephost.postgres.heartbeat import LEASE_SECONDS
from deephost.store.errors import storage_errors
from deephost.store.journal import Line
from deephost.store.postgres import checkpoints, files
from deephost.store.postgres.copies import discard
from deephost.store.postgres.leases import RowLease
from deephost.store.postgres.pull import CopyState, SyncState, checksum_of, fetch_files, prepare_copy
from deephost.store.postgres.push import Pusher
from deephost.store.postgres.rows import Row, put_lines, text_of, upgrade_format
from deephost.store.postgres.scanner import Scanner, area_of, areas_in
from deephost.store.record import FORMAT_VERSION
from deephost.store.transcripts import Summary
from deephost.store.workdir.branches import switch_branch
from deephost.store.workdir.checkpoints import cursor_at, marks_of, verify_checkpoints
from deephost.store.workdir.runtime_folder import RuntimeFolder
from deephost.types.errors import StorageError
from deephost.types.layout import KEPT_FOLDER, OFFLOAD_FOLDER, WORKSPACE_FOLDER, turn_path


class LeasedCopy:
    """The Postgres store's `Lease`: pulls a working copy, and pushes its changes while the row's lease holds."""

    seconds: float = LEASE_SECONDS

    def __init__(
        self,
        database: Database,
        lease: RowLease,
        row: Row,
        texts: Sequence[str],
        folder: RuntimeFolder,
        lock: IO[bytes],
    ) -> None:
        self._database = database
        self._lease = lease
        self._copy = folder
        self._lock = lock
        self._record = row.read_record()
        self.journal = row.replay(texts)
        self.runtime_id = row.runtime_id
        self.thread_id = self._record.thread_id
        self.user = self._record.user
        self.labels = self._record.labels
        self.folder = self._copy.path
        self.left_behind: dict[str, str] = {}
        self._line_count = len(texts)
        self._checksum = checksum_of(texts)
        self._scanner = Scanner(self.folder)
        self._pusher = Pusher(database, self.folder, self._scanner)
        self._sent = marks_of(None)
        self._changed_areas = {WORKSPACE_FOLDER}
        self.write_lock = threading.RLock()
        self._state = prepare_copy(self.folder, self.thread_id, lease.version, texts)

    def pull(self) -> None:
        """Fetch what the working copy lacks."""
        database = self._database
        key = self._lease.key
        cursor = self.journal.settled_cursor
        self._sent = checkpoints.fetch_rows(database, key, self.folder, self.thread_id, cursor)
        if cursor:
            verify_checkpoints(self.folder, cursor, quickly=True)
        stored, stamps = fetch_files(database, key, self.folder, self._scanner, self._state)
        self._pusher.mark_stored(stored, {path: stamps.get(path) for path in stored})

    def confirm(self) -> None:
        self._lease.confirm()
        with storage_errors(f"{self.folder} cannot be read"):
            if not self._copy.is_locked_by(self._lock):  # Otherwise its files would be pushed as deleted.
                message = f"{self.folder} was deleted or moved while its runtime was open."
                raise StorageError(f"{message} Stop the runtime, and resume it.")

    @property
    def has_expired(self) -> bool:
        return self._lease.has_expired

    def reacquire(self) -> None:
        self._lease.reacquire()

    def on_handover_request(self, callback: Callable[[], None]) -> None:
        self._lease.on_request = callback

    def mark_workspace_changed(self) -> None:
        self._changed_areas |= {WORKSPACE_FOLDER, KEPT_FOLDER}

    def keep_uploads(self, paths: Iterable[str]) -> None:
        self._scanner.keep_uploads(paths)

    def save(self) -> None:
        self.push()

    def switch_checkpoints(self) -> None:
        route = self.journal.unfinished_route
        lease = self._lease
        assert route
        with self.write_lock, storage_errors(f"{self.folder} cannot be written", sqlite3.Error):
            self.confirm()
            switch_branch(self.folder, route, self.thread_id)
            with self._database.transaction() as connection:
                lease.fence(connection, None)
                checkpoints.cut_rows(connection, lease.key, route.shared_cursor)
                sent = checkpoints.send_rows(
                    connection, lease.key, self.folder, marks_of(route.shared_cursor)
                )
                lease.extend_past_commit(connection)
            lease.version = lease.version + 1
            self._sent = sent

    def release(self) -> None:
        with self.write_lock:
            if self._lock.closed:
                return
            with self._lock, suppress(StorageError, OSError):
                self._changed_areas |= areas_in(
                    self.folder
                )  # A background process may have written anywhere.
                self.push()
                self._write_sync_state()
            self._lease.end()

    def _write_sync_state(self) -> None:
        """Record that the whole copy is stored, so that the next pull fetches only later changes."""
        synced = SyncState(
            version=self._lease.version,
            line_count=self._line_count,
            checksum=self._checksum,
            cursor=cursor_at(self._sent),
            booted_at=psutil.boot_time(),
            paths=self._pusher.stored_in(WORKSPACE_FOLDER),
        )
        self._state.model_copy(update={"agreement": synced}).write(self.folder)

    def remove(self) -> None:
        with self.write_lock, self._lock:
            try:
                delete_runtime(self._database, self._lease)
            finally:
                self._lease.end()
                with suppress(OSError):
                    if self._copy.is_locked_by(self._lock):
                        discard(self.folder)

    def push(self, line: Line | None = None, changed_areas: Iterable[str] = ()) -> None:
        """Store the working copy's changes, and `line` if given, in one transaction."""
        with self.write_lock, storage_errors(f"{self.folder} cannot be read", sqlite3.Error):
            self._changed_areas.update(changed_areas)
            self.confirm()
            # A turn that was cancelled may finish its patch during the next.
            last = self.journal.last
            recent = {turn_path(last.number), turn_path(last.previous)} if last else set()
            areas = self._changed_areas
            self._changed_areas = set()
            try:
                self._database.retry_on_conflict(
                    lambda: self._commit({*areas, *recent, OFFLOAD_FOLDER}, line)
                )
            except BaseException:
                self._changed_areas |= areas
                raise

    def _commit(self, areas: set[str], line: Line | None) -> None:
        lease = self._lease
        changes = self._pusher.send_contents(areas)
        texts = [text_of(line)] if line else []
        summary = Summary.of(self.journal.preview(line), self._record.created_at) if line else None
        self.confirm()
        with self._database.transaction() as connection:
            lease.fence(connection, summary)
            sent = checkpoints.send_rows(connection, lease.key, self.folder, self._sent)
            dropped = files.put_files(connection, lease.key, lease.version + 1, changes.files)
            put_lines(connection, lease.key, self._line_count, texts)
            if line and self._record.format_version < FORMAT_VERSION:
                upgrade_format(connection, lease.key)
            lease.extend_past_commit(connection)
        lease.version = lease.version + 1
        self._sent = sent
        self._pusher.mark_stored(changes.files, changes.stamps)
        self.left_behind.update(changes.left_behind)
        if line:
            self._record.format_version = FORMAT_VERSION
            self.journal.apply(line)
            self._line_count = self._line_count + 1
            self._checksum = checksum_of(texts, self._checksum)
        self._record_left_behind(areas, changes.left_behind)
        _drop_unused(self._database, dropped)

    def _record_left_behind(self, areas: set[str], paths: Iterable[str]) -> None:
        """Record the files that could not be stored, so that the next pull does not overwrite them."""
        noted = {path: at for path, at in self._state.left_behind.items() if area_of(path) not in areas}
        noted |= dict.fromkeys(paths, self._lease.version)
        has_sent = self._state.has_sent_ignored_files or WORKSPACE_FOLDER in areas
        if (noted, has_sent) != (self._state.left_behind, self._state.has_sent_ignored_files):
            self._state = CopyState(
                thread_id=self.thread_id, left_behind=noted, has_sent_ignored_files=has_sent
            )
            with suppress(OSError):  # The write itself is committed.
                self._state.write(self.folder)


def delete_runtime(database: Database, lease: RowLease) -> None:
    with database.transaction() as connection:
        lease.fence(connection, None)
        query = "DELETE FROM deephost_files WHERE runtime = %s RETURNING digest"
        dropped = [digest for (digest,) in connection.execute(query, [lease.key]) if digest]
        connection.execute("DELETE FROM deephost_runtimes WHERE key = %s", [lease.key])
    _drop_unused(database, dropped)


def _drop_unused(database: Database, digests: list[bytes]) -> None:
    for batch in files.batches_of(digests):
        with suppress(StorageError), database.connection() as connection:  # A sweep finds what this leaves.
            files.drop_unused(connection, batch)
