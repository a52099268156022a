"""A runtime in the hands of the one process that holds its lease, and that has its working copy."""

import hashlib
import sqlite3
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import IO

import psutil

from deephost.postgres.database import Database
from deephost.postgres.heartbeat import LEASE_SECONDS
from deephost.store.errors import storage_errors
from deephost.store.journal import Line, Rewind
from deephost.store.postgres import checkpoints, files
from deephost.store.postgres.copies import discard
from deephost.store.postgres.leases import Lease
from deephost.store.postgres.pull import CopyState, SyncState, checksum_of, fetch_files, take_over_copy
from deephost.store.postgres.push import Pusher
from deephost.store.postgres.rows import Row, put_lines, raise_format, text_of
from deephost.store.postgres.scanner import KEPT, WORKSPACE, Scanner, area_of, areas_in
from deephost.store.record import FORMAT_VERSION
from deephost.store.transcripts import Summary
from deephost.store.workdir.blobs import BLOBS_FOLDER
from deephost.store.workdir.branches import prepare_switch, switch_branch
from deephost.store.workdir.checkpoints import cursor_at, marks_of, verify_checkpoints
from deephost.store.workdir.runtime_folder import RuntimeFolder
from deephost.types.errors import StorageError


class OwnedRow:
    lease_seconds: float | None = LEASE_SECONDS

    def __init__(
        self,
        database: Database,
        lease: Lease,
        row: Row,
        texts: Sequence[str],
        working_copy: tuple[RuntimeFolder, IO[bytes]],
    ) -> None:
        self._database, self._lease, (self._copy, self._lock) = database, lease, working_copy
        self._record, self.journal = row.read_record(), row.replay(texts)
        self.runtime_id, self.thread_id, self.folder = row.runtime_id, self._record.thread_id, self._copy.path
        self.left_behind: dict[str, str] = {}
        self._line_count, self._checksum = len(texts), checksum_of(texts)
        self._scanner = Scanner(self.folder)
        self._pusher = Pusher(database, self.folder, self._scanner)
        self._sent = marks_of(None)
        self._changed_areas = {WORKSPACE}
        self._sending = threading.RLock()
        self._state = take_over_copy(self.folder, self.thread_id, lease.version, texts)

    def fill(self) -> None:
        """Fetch what the working copy lacks."""
        database, key, cursor = self._database, self._lease.key, self.journal.settled_cursor
        self._sent = checkpoints.fetch_rows(database, key, self.folder, self.thread_id, cursor)
        if cursor:
            verify_checkpoints(self.folder, cursor, quickly=True)
        stored, stamps = fetch_files(database, key, self.folder, self._scanner, self._state)
        self._pusher.note_stored(stored, {path: stamps.get(path) for path in stored})

    def confirm(self) -> None:
        self._lease.confirm()
        with storage_errors(f"{self.folder} cannot be read"):
            if not self._copy.is_locked_by(self._lock):  # Or its files would be sent as deleted.
                message = f"{self.folder} was deleted or moved while its runtime was open."
                raise StorageError(f"{message} Stop the runtime, and resume it.")

    @property
    def has_lapsed(self) -> bool:
        return self._lease.has_lapsed

    def regain(self) -> None:
        self._lease.regain()

    def hand_over_by(self, on_request: Callable[[], None]) -> None:
        self._lease.on_request = on_request

    def workspace_changed(self) -> None:
        self._changed_areas |= {WORKSPACE, KEPT}

    def save(self) -> None:
        self._write()

    def append(self, line: Line, *, sync: bool) -> None:
        with self._sending:
            if isinstance(line, Rewind) and not line.finished:
                self.confirm()
                with storage_errors(f"{self.folder} cannot be written", sqlite3.Error):
                    saved = prepare_switch(self.folder, self.journal.route_to(line.to_turn))
                self._changed_areas.update(map(area_of, saved))
                line = line.model_copy(update={"saved": True})
            self._write(line)

    def sync(self) -> None:
        """Its creation was a commit."""

    def switch_checkpoints(self) -> None:
        route, lease = self.journal.unfinished_route, self._lease
        assert route
        with self._sending, storage_errors(f"{self.folder} cannot be written", sqlite3.Error):
            self.confirm()
            switch_branch(self.folder, route, self.thread_id)
            with self._database.transaction() as connection:
                lease.fence(connection, None)
                checkpoints.cut_rows(connection, lease.key, route.shared_cursor)
                sent = checkpoints.send_rows(
                    connection, lease.key, self.folder, marks_of(route.shared_cursor)
                )
                lease.outlast_commit(connection)
            lease.version, self._sent = lease.version + 1, sent

    def write_blob(self, data: bytes) -> str:
        path = self.folder / BLOBS_FOLDER / hashlib.sha256(data).hexdigest()
        with self._sending:
            self.confirm()
            with storage_errors(f"{self.folder} cannot be written"):
                if not path.exists():
                    path.parent.mkdir(exist_ok=True)
                    (draft := self.folder / "blob").write_bytes(data)
                    draft.rename(path)
            self._changed_areas.add(BLOBS_FOLDER)
            self._write()
        return path.name

    def release(self) -> None:
        with self._sending:
            if self._lock.closed:
                return
            with self._lock, suppress(StorageError, OSError):
                self._changed_areas |= areas_in(self.folder)  # For what a process left running has written.
                self._write()
                self._leave_agreement()
            self._lease.end()

    def _leave_agreement(self) -> None:
        agreement = SyncState(
            version=self._lease.version,
            line_count=self._line_count,
            checksum=self._checksum,
            cursor=cursor_at(self._sent),
            booted_at=psutil.boot_time(),
            paths=self._pusher.stored_in(WORKSPACE),
        )
        self._state.model_copy(update={"agreement": agreement}).write(self.folder)

    def remove(self) -> None:
        with self._sending, self._lock:
            try:
                delete_runtime(self._database, self._lease)
            finally:
                self._lease.end()
                with suppress(OSError):
                    if self._copy.is_locked_by(self._lock):
                        discard(self.folder)

    def _write(self, line: Line | None = None) -> None:
        """One transaction, with all that is new in the working copy."""
        with self._sending, storage_errors(f"{self.folder} cannot be read", sqlite3.Error):
            self.confirm()
            # A turn that was cancelled may finish its patch during the next.
            last = self.journal.last
            recent = {f"turns/{number}" for number in ((last.number, last.previous) if last else ())}
            areas, self._changed_areas = self._changed_areas, set()
            try:
                self._database.retry_on_conflict(lambda: self._commit({*areas, *recent, "offload"}, line))
            except BaseException:
                self._changed_areas |= areas
                raise

    def _commit(self, areas: set[str], line: Line | None) -> None:
        lease, changes = self._lease, self._pusher.send_contents(areas)
        texts = [text_of(line)] if line else []
        summary = Summary.of(self.journal.preview(line), self._record.created_at) if line else None
        self.confirm()
        with self._database.transaction() as connection:
            lease.fence(connection, summary)
            sent = checkpoints.send_rows(connection, lease.key, self.folder, self._sent)
            dropped = files.put_files(connection, lease.key, lease.version + 1, changes.files)
            put_lines(connection, lease.key, self._line_count, texts)
            if line and self._record.format_version < FORMAT_VERSION:
                raise_format(connection, lease.key)
            lease.outlast_commit(connection)
        lease.version, self._sent = lease.version + 1, sent
        self._pusher.note_stored(changes.files, changes.stamps)
        self.left_behind.update(changes.left_behind)
        if line:
            self._record.format_version = FORMAT_VERSION
            self.journal.apply(line)
            self._line_count, self._checksum = self._line_count + 1, checksum_of(texts, self._checksum)
        self._note_left_behind(areas, changes.left_behind)
        _drop_unused(self._database, dropped)

    def _note_left_behind(self, areas: set[str], paths: Iterable[str]) -> None:
        """So that the next opening here does not put older bytes, or nothing, in their place."""
        noted = {path: at for path, at in self._state.left_behind.items() if area_of(path) not in areas}
        noted |= dict.fromkeys(paths, self._lease.version)
        has_sent = self._state.has_sent_ignored_files or WORKSPACE in areas
        if (noted, has_sent) != (self._state.left_behind, self._state.has_sent_ignored_files):
            self._state = CopyState(
                thread_id=self.thread_id, left_behind=noted, has_sent_ignored_files=has_sent
            )
            with suppress(OSError):  # The write itself is committed.
                self._state.write(self.folder)


def delete_runtime(database: Database, lease: Lease) -> None:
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
