"""The items in Postgres, and copying a folder's items there."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, LiteralString

from deephost.postgres.connection import Connection
from deephost.postgres.database import Database
from deephost.store.items.table import (
    ADD_EXPIRY,
    ADD_SIZE_INDEX,
    COLUMNS,
    UPSERT,
    ItemStore,
    Row,
    Sql,
    digest,
)

PART = "memory"
VERSIONS: list[LiteralString] = [
    """
    CREATE TABLE deephost_items (
        owner text COLLATE "C", id text COLLATE "C",
        user_name text NOT NULL, namespace text NOT NULL, key text NOT NULL, writer text NOT NULL,
        created_at float8 NOT NULL, updated_at float8 NOT NULL, value text NOT NULL,
        PRIMARY KEY (owner, id)
    );
    CREATE TABLE deephost_imported_items (digest text COLLATE "C" PRIMARY KEY);
    """,
    ";".join(ADD_EXPIRY),
    ";".join(ADD_SIZE_INDEX),
]
_LOCK_CLASS = int.from_bytes(b"item")


class PostgresItems(ItemStore):
    def __init__(self, database: Database) -> None:
        """Create the tables if they are missing. This blocks."""
        database.require_schema(PART, VERSIONS)
        self._database = database

    @contextmanager
    def reading(self) -> Iterator[Sql]:
        with self._database.snapshot() as connection:
            yield partial(_run, connection)

    @contextmanager
    def writing(self, owner: str) -> Iterator[Sql]:
        with self._database.transaction() as connection:
            connection.execute("SELECT pg_advisory_xact_lock(%s, hashtext(%s))", [_LOCK_CLASS, owner])
            yield partial(_run, connection)

    def import_from(self, source: ItemStore) -> Counter[str]:
        """Copy another store's items, and count those `copied`, `present` from an earlier copy, and `older`.

        A repeat brings back no item that was removed here, and replaces none that was written here later.
        """
        counts = Counter[str]()
        for owner in map(digest, source.users()):
            with source.reading() as read, self.writing(owner) as write:
                for (item_id,) in read("SELECT id FROM deephost_items WHERE owner = ?", [owner]):
                    query = f"SELECT {COLUMNS} FROM deephost_items WHERE owner = ? AND id = ?"
                    [row] = read(query, [owner, item_id])
                    counts[_import_row(write, Row(*row))] += 1
        return counts


def _import_row(sql: Sql, row: Row) -> str:
    remember = "INSERT INTO deephost_imported_items VALUES (?) ON CONFLICT DO NOTHING RETURNING digest"
    if not sql(remember, [digest(row.owner, row.id, row.updated_at)]):
        return "present"
    copied = sql(f"{UPSERT} WHERE deephost_items.updated_at < excluded.updated_at RETURNING id", row)
    return "copied" if copied else "older"


def _run(connection: Connection, statement: str, values: Sequence[Any]) -> list[Any]:
    cursor = connection.execute(statement.replace("?", "%s"), values)
    return cursor.fetchall() if cursor.description else []
