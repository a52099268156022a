"""The `Store` over a Postgres database."""

import sqlite3
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from deephost.postgres.connection import Connection
from deephost.postgres.database import Database
from deephost.store.errors import locked, storage_errors
from deephost.store.fork import ForkPoint
from deephost.store.journal import Line, Route
from deephost.store.labels import changed_labels
from deephost.store.postgres import checkpoints, files, leases, rows, tables
from deephost.store.postgres.copies import WorkingCopies
from deephost.store.postgres.file_writer import write_view
from deephost.store.postgres.leased_copy import LeasedCopy, delete_runtime
from deephost.store.postgres.leases import RowLease
from deephost.store.postgres.owner import OwnedRow
from deephost.store.postgres.rows import Row
from deephost.store.protocol import NewRuntime, Query
from deephost.store.record import RUNTIME_ID, RuntimeRecord, id_for
from deephost.store.transcripts import Summary, transcript_of
from deephost.store.workdir.blobs import blob_path, read_blob
from deephost.store.workdir.branches import add_saved, require_saved, saved_path
from deephost.store.workdir.checkpoints import marks_of
from deephost.types.errors import error_for
from deephost.types.stored import RuntimeInfo, Transcript
from deephost_config.errors import FabricError

_MAX_ROWS = 2**62


class PostgresStore:
    """Keeps runtimes in a database, with working copies under the artifacts folder."""

    def __init__(self, database: Database, artifacts: Path) -> None:
        """Create the tables if they are missing. This blocks."""
        database.require_schema(tables.PART, tables.VERSIONS)
        self._database = database
        self._artifacts = artifacts
        self.copies = WorkingCopies(database, artifacts)

    def create(self, new: NewRuntime, lines: Sequence[Line] = ()) -> OwnedRow:
        runtime_id = id_for(new.name)
        record = RuntimeRecord.of(new)
        return self._make(runtime_id, lambda tx: rows.insert_runtime(tx, runtime_id, record, lines), False)

    def fork(self, source_id: str, at_turn: int | None, new: NewRuntime) -> OwnedRow:
        runtime_id = id_for(new.name)

        def insert(connection: Connection) -> Row:
            source = self._row(connection, source_id)
            record = RuntimeRecord.of(new, source_id, source.read_record().user)
            point = ForkPoint.of(source.replay(rows.read_lines(connection, source.key)), at_turn, source_id)
            row = rows.insert_runtime(connection, runtime_id, record, point.entries)
            checkpoints.copy_rows(connection, source.key, row.key, point.cursor, beyond=point.beyond)
            files.copy_files(connection, source.key, row.key, point.folders)
            if point.route.entering:
                _add_saved_rows(connection, row.key, point.route)
            return row

        return self._make(runtime_id, insert, True)

    def _make(self, runtime_id: str, insert: Callable[[Connection], Row], is_fork: bool) -> OwnedRow:
        lease = RowLease(self._database, runtime_id)

        def make() -> Row:
            with self._database.snapshot() if is_fork else self._database.transaction() as connection:
                row = insert(connection)
                lease.take(connection, row.key)
            return row

        row = self._database.retry_on_conflict(make)
        try:
            return self._open(lease, row, is_empty=not is_fork)
        except BaseException:
            with suppress(FabricError):
                delete_runtime(self._database, lease)
            lease.end()
            raise

    def own(self, runtime_id: str) -> OwnedRow:
        lease, row = self._take(runtime_id)
        try:
            return self._open(lease, row, is_empty=False)
        except BaseException:
            lease.end()
            raise

    def _take(self, runtime_id: str) -> tuple[RowLease, Row]:
        with self._database.connection() as connection:
            row = self._row(connection, runtime_id)
            if row.is_held:
                raise locked(runtime_id)
        lease = RowLease(self._database, runtime_id)
        with self._database.connection() as connection:
            lease.take(connection, row.key)
        return lease, row

    def _open(self, lease: RowLease, row: Row, *, is_empty: bool) -> OwnedRow:
        lease.start_renewing()
        with self._database.connection() as connection:
            texts = rows.read_lines(connection, row.key)
        what_failed = f"A working copy cannot be made in {self._artifacts}"
        with storage_errors(what_failed, sqlite3.Error), ExitStack() as on_failure:
            folder, lock = self.copies.lock(row.runtime_id)
            on_failure.enter_context(lock)
            copy = LeasedCopy(self._database, lease, row, texts, folder, lock)
            if not is_empty:
                copy.pull()
            on_failure.pop_all()
        return OwnedRow(copy)

    def request_handover(self, runtime_id: str) -> None:
        with self._database.connection() as connection:
            leases.request_handover(connection, runtime_id)

    def find(self, name: str) -> str | None:
        with self._database.connection() as connection:
            query = "SELECT runtime_id FROM deephost_runtimes WHERE runtime_id = %s"
            found = connection.execute(query, [id_for(name)]).fetchone()
        return str(found[0]) if found else None

    def read(self, runtime_id: str, *, measure: bool = True) -> Transcript:
        with self._database.snapshot() as connection:
            row = self._row(connection, runtime_id, measure=measure)
            texts = rows.read_lines(connection, row.key)
        record = row.read_record()
        journal = row.replay(texts)
        info = self._describe(row, Summary.of(journal, record.created_at))
        return transcript_of(journal, info, info.path)

    def read_blob(self, runtime_id: str, key: str) -> bytes:
        with self.view(runtime_id, [blob_path(key)]) as folder:
            return read_blob(folder, key)

    @contextmanager
    def view(self, runtime_id: str, paths: Sequence[str], *, max_bytes: int | None = None) -> Iterator[Path]:
        with ExitStack() as stack:
            with (
                self._database.snapshot() as connection,
                storage_errors("A temporary folder cannot be written"),
            ):
                found = files.list_near(connection, self._row(connection, runtime_id).key, paths)
                folder = Path(
                    stack.enter_context(tempfile.TemporaryDirectory(prefix="deephost-")), runtime_id
                )
                folder.mkdir()
                write_view(folder, found, partial(files.get_contents, connection), max_bytes)
            yield folder

    def list(self, query: Query) -> list[RuntimeInfo]:
        if not query.prefix.isascii() or "\0" in query.prefix:
            return []
        conditions: dict[str, Any] = {"runtime_id ^@ %s": query.prefix} if query.prefix else {}
        if query.labels:
            conditions["label_digests @> %b"] = rows.label_digests(query.labels)
        page = [
            min(_MAX_ROWS if count is None else count, _MAX_ROWS) for count in (query.limit, query.offset)
        ]
        order = "ORDER BY last_used_at DESC, runtime_id"
        with self._database.connection() as connection:
            found = connection.execute(
                f"SELECT {rows.COLUMNS}, {rows.SIZE} FROM (SELECT * FROM deephost_runtimes "
                f"WHERE {' AND '.join(conditions) or 'true'} {order} LIMIT %s OFFSET %s) AS page {order}",
                [*conditions.values(), *page],
            ).fetchall()
        return [self._listed(Row(*row)) for row in found]

    def _listed(self, row: Row) -> RuntimeInfo:
        try:
            return self._describe(row, Summary.model_validate_json(row.summary))
        except (FabricError, ValueError):
            state: Any = "open" if row.is_held else "unreadable"
            return RuntimeInfo(**self._where(row), state=state, last_used_at=row.last_used_at)

    def _describe(self, row: Row, summary: Summary) -> RuntimeInfo:
        recorded = row.read_record().info_fields(row.runtime_id)
        return RuntimeInfo(**self._where(row), **summary.info_fields(row.is_held), **recorded)

    def _where(self, row: Row) -> dict[str, Any]:
        path = self.copies.default_path(row.runtime_id)
        return {"runtime_id": row.runtime_id, "path": path, "size_bytes": row.size_bytes}

    def relabel(self, runtime_id: str, changes: Mapping[str, str | None]) -> dict[str, str]:
        with self._database.transaction() as connection:
            row = self._row(connection, runtime_id, then="FOR NO KEY UPDATE")
            record = row.read_record()
            record.labels = changed_labels(record.labels, changes)
            connection.execute(
                "UPDATE deephost_runtimes SET record = %s, label_digests = %s WHERE key = %s",
                [record.encode().decode(), rows.label_digests(record.labels), row.key],
            )
        return record.labels

    def remove(self, runtime_id: str) -> None:
        lease, _ = self._take(runtime_id)
        try:
            self.copies.remove(runtime_id)  # First, as nothing would lead to them after a crash.
            delete_runtime(self._database, lease)
        finally:
            lease.end()

    def _row(self, connection: Connection, runtime_id: str, *, measure: bool = False, then: str = "") -> Row:
        if isinstance(runtime_id, str) and RUNTIME_ID.fullmatch(runtime_id):
            columns = f"{rows.COLUMNS}, {rows.SIZE if measure else 0}"
            query = f"SELECT {columns} FROM deephost_runtimes WHERE runtime_id = %s {then}"
            found = connection.execute(query, [runtime_id]).fetchone()
            if found:
                return Row(*found)
        raise error_for(
            "runtime_not_found",
            f"There is no runtime {runtime_id!r:.80} in {self._database.where}. "
            "Give a whole id, which starts with 'runtime-'.",
        )


def _add_saved_rows(connection: Connection, key: int, route: Route) -> None:
    """Give a new fork the checkpoints of the undone turns that it has, from their folders."""
    found = files.list_near(connection, key, [saved_path(entry) for entry in route.entering])
    with (
        storage_errors("A temporary folder cannot be written", sqlite3.Error),
        tempfile.TemporaryDirectory() as name,
    ):
        folder = Path(name)
        write_view(folder, found, partial(files.get_contents, connection), None)
        require_saved(folder, route)
        add_saved(folder, folder, route, "fork")
        checkpoints.send_rows(connection, key, folder, marks_of(route.shared_cursor))
