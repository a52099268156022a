"""A runtime's row in `deephost_runtimes`, and its journal in `deephost_lines`."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import ValidationError

from deephost.postgres.connection import Connection
from deephost.postgres.heartbeat import IS_HELD
from deephost.store.errors import locked, unreadable
from deephost.store.journal import Journal, Line, decode_line, encode_line
from deephost.store.record import FORMAT_VERSION, RuntimeRecord
from deephost.store.transcripts import Summary

COLUMNS = f"key, runtime_id, record, summary, last_used_at, version, {IS_HELD}"
SIZE = """(
    (SELECT coalesce(sum(octet_length(line)), 0) FROM deephost_lines WHERE runtime = key)
    + (SELECT coalesce(sum(length(checkpoint)), 0) FROM deephost_checkpoints WHERE runtime = key)
    + (SELECT coalesce(sum(length(value)), 0) FROM deephost_writes WHERE runtime = key)
    + (SELECT coalesce(sum(size), 0) FROM deephost_files WHERE runtime = key)
)"""


class Row(NamedTuple):
    key: int
    """Unlike the id, which comes from the name, it is never used again."""
    runtime_id: str
    record: str
    summary: str
    last_used_at: float
    version: int
    """How many transactions its owners have committed."""
    is_held: bool
    size_bytes: int = 0

    def read_record(self) -> RuntimeRecord:
        try:
            return RuntimeRecord.decode(self.record.encode())
        except ValueError as error:
            raise unreadable(f"Postgres, {self.runtime_id},", str(error).splitlines()[0]) from None

    def replay(self, texts: Sequence[str]) -> Journal:
        journal = Journal()
        where = f"Postgres, {self.runtime_id},"
        for number, text in enumerate(texts, 1):
            try:
                line = decode_line(text.encode())
            except ValidationError:
                raise unreadable(where, f"line {number} of its journal is not a turn") from None
            if not journal.can_follow(line):
                raise unreadable(where, f"lines are missing before line {number} of its journal")
            journal.apply(line)
        return journal


def label_digests(labels: Mapping[str, str]) -> list[bytes]:
    """Hash labels for the index, which takes neither NUL characters nor long values."""
    return [hashlib.sha256(json.dumps(pair).encode()).digest() for pair in labels.items()]


def summary_values(summary: Summary) -> list[Any]:
    return [summary.model_dump_json(exclude_none=True), summary.last_used_at]


def insert_runtime(
    connection: Connection, runtime_id: str, record: RuntimeRecord, lines: Sequence[Line]
) -> Row:
    """Insert a runtime and its lines, within a transaction. Raises `runtime_locked` if the id is taken."""
    journal = Journal()
    for line in lines:
        journal.apply(line)
    summary = summary_values(Summary.of(journal, record.created_at))
    inserted = connection.execute(
        "INSERT INTO deephost_runtimes (runtime_id, record, label_digests, summary, last_used_at) "
        f"VALUES (%s, %s, %s, %s, %s) ON CONFLICT DO NOTHING RETURNING {COLUMNS}",
        [runtime_id, record.encode().decode(), label_digests(record.labels), *summary],
    ).fetchone()
    if inserted is None:
        raise locked(runtime_id)
    row = Row(*inserted)
    put_lines(connection, row.key, 0, [text_of(line) for line in lines])
    return row


def upgrade_format(connection: Connection, key: int) -> None:
    """Mark a runtime with the current format, so that older releases refuse it. Its row must be locked."""
    for (text,) in connection.execute(
        "SELECT record FROM deephost_runtimes WHERE key = %s", [key]
    ).fetchall():
        record = RuntimeRecord.decode(text.encode()).model_copy(update={"format_version": FORMAT_VERSION})
        connection.execute(
            "UPDATE deephost_runtimes SET record = %s WHERE key = %s", [record.encode().decode(), key]
        )


def text_of(line: Line) -> str:
    return encode_line(line).decode()


def put_lines(connection: Connection, key: int, position: int, texts: list[str]) -> None:
    """Store journal lines. This replaces a line that was committed although its owner saw a failure."""
    if texts:
        connection.execute(
            "INSERT INTO deephost_lines SELECT %s, %s + number - 1, line "
            "FROM unnest(%b::text[]) WITH ORDINALITY AS _(line, number) "
            "ON CONFLICT (runtime, position) DO UPDATE SET line = excluded.line",
            [key, position, texts],
        )


def read_lines(connection: Connection, key: int) -> list[str]:
    query = "SELECT line FROM deephost_lines WHERE runtime = %s ORDER BY position"
    return [text for (text,) in connection.execute(query, [key])]
