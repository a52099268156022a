"""`ItemStore`: the operations on the table of items, in SQL that SQLite and Postgres share."""

import hashlib
import json
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import islice
from typing import Any, NamedTuple

from deephost.store.items.filters import matches, select_namespaces
from deephost.types.items import (
    NO_ITEM,
    Found,
    Get,
    Item,
    ListNamespaces,
    Namespace,
    Operation,
    Put,
    Search,
    WriteConflict,
)

MAX_ITEM_BYTES = 16 << 20
_PAGE_ROWS = 200

Sql = Callable[[str, Sequence[Any]], list[Any]]
"""Runs a statement in which `?` stands for a value, and returns its rows."""


class Row(NamedTuple):
    """A row of `deephost_items`.

    `owner` and `id` are digests, and the other texts JSON, as Postgres stores no NUL and indexes no long text.
    """

    owner: str
    id: str
    user_name: str
    namespace: str
    key: str
    value: str
    writer: str
    created_at: float
    updated_at: float

    @property
    def version(self) -> str:
        return digest(self.value)

    def to_item(self) -> Item:
        return Item(
            namespace=json.loads(self.namespace),
            key=json.loads(self.key),
            value=json.loads(self.value),
            version=self.version,
            created_at=self.created_at,
            updated_at=self.updated_at,
        )


COLUMNS = ", ".join(Row._fields)
UPSERT = (
    f"INSERT INTO deephost_items ({COLUMNS}) VALUES ({', '.join('?' * len(Row._fields))}) "
    "ON CONFLICT (owner, id) DO UPDATE "
    "SET value = excluded.value, writer = excluded.writer, updated_at = excluded.updated_at"
)


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:32]


class ItemStore(ABC):
    """Keeps each user's items apart. Runtimes without a user share those of the user None.

    Every method blocks, may be called from any thread, and raises `StorageError`.
    """

    @abstractmethod
    def reading(self) -> AbstractContextManager[Sql]:
        """Open a transaction that sees the table as it was at one instant."""

    @abstractmethod
    def writing(self, owner: str) -> AbstractContextManager[Sql]:
        """Open a transaction that no other write of this owner overlaps."""

    def batch(self, user: str | None, operations: Sequence[Operation]) -> list[Found]:
        """Run operations in one transaction. As in LangGraph, the reads do not see the batch's own writes.

        Raises `WriteConflict`, or `ValueError` for an operation that is not valid.
        """
        puts = [operation for operation in operations if isinstance(operation, Put)]
        with self.writing(digest(user)) if puts else self.reading() as sql:
            items = _UserItems(sql, user)
            results = [items.read(operation) for operation in operations]
            for put in puts:
                items.put(put)
        return results

    def users(self) -> list[str | None]:
        """List the users who have items."""
        with self.reading() as sql:
            rows = sql("SELECT DISTINCT user_name FROM deephost_items ORDER BY user_name", [])
        return [json.loads(name) for (name,) in rows]

    def clear(self, user: str | None) -> int:
        """Remove all of a user's items, and return their number."""
        with self.writing(digest(user)) as sql:
            return len(sql("DELETE FROM deephost_items WHERE owner = ? RETURNING id", [digest(user)]))


class _UserItems:
    """One user's rows, within a transaction. Every statement names the owner."""

    def __init__(self, sql: Sql, user: str | None) -> None:
        self._sql = sql
        self._user = user
        self._owner = digest(user)

    def read(self, operation: Operation) -> Found:
        if isinstance(operation, Get):
            row = self._row(operation.namespace, operation.key)
            return Found(items=[row.to_item()] if row else [])
        if isinstance(operation, Search):
            return Found(items=self._search(operation))
        if isinstance(operation, ListNamespaces):
            rows = self._sql("SELECT DISTINCT namespace FROM deephost_items WHERE owner = ?", [self._owner])
            namespaces = (tuple(json.loads(text)) for (text,) in rows)
            return Found(namespaces=select_namespaces(namespaces, operation))
        return Found()

    def put(self, put: Put) -> None:
        if put.expected is not None:
            self._check_unchanged(put)
        item_id = digest(put.namespace, put.key)
        if put.value is None:
            self._sql("DELETE FROM deephost_items WHERE owner = ? AND id = ?", [self._owner, item_id])
            return
        texts = [json.dumps(part) for part in (self._user, put.namespace, put.key, put.value)]
        if sum(map(len, texts)) > MAX_ITEM_BYTES:
            raise ValueError(f"An item of the store may have at most {MAX_ITEM_BYTES >> 20} MiB as JSON.")
        now = time.time()
        self._sql(UPSERT, [self._owner, item_id, *texts, put.writer, now, now])

    def _check_unchanged(self, put: Put) -> None:
        row = self._row(put.namespace, put.key)
        if row and put.writer and row.writer == put.writer:
            return
        if put.expected != (row.version if row else NO_ITEM):
            raise WriteConflict(
                f"Another runtime changed the item {put.key!r:.80} of {put.namespace!r:.80} after it was read, "
                "so nothing was written. Read it again first."
            )

    def _row(self, namespace: Namespace, key: str) -> Row | None:
        query = f"SELECT {COLUMNS} FROM deephost_items WHERE owner = ? AND id = ?"
        rows = self._sql(query, [self._owner, digest(namespace, key)])
        return Row(*rows[0]) if rows else None

    def _search(self, search: Search) -> list[Item]:
        # A label ends with a quote, so the start of a namespace's JSON matches whole labels only.
        start = json.dumps(search.prefix).removesuffix("]")
        query = (
            "SELECT id FROM deephost_items WHERE owner = ? AND substr(namespace, 1, ?) = ? "
            "ORDER BY updated_at DESC, id"
        )
        ids = [item_id for (item_id,) in self._sql(query, [self._owner, len(start), start])]
        end = None if search.limit is None else search.offset + search.limit
        if not search.filter:
            return list(self._load(ids[search.offset : end]))
        passing = (item for item in self._load(ids) if matches(item.value, search.filter))
        return list(islice(passing, search.offset, end))

    def _load(self, ids: list[str]) -> Iterator[Item]:
        """Yield items in the order of `ids`, with only a page of them in memory."""
        for first in range(0, len(ids), _PAGE_ROWS):
            page = ids[first : first + _PAGE_ROWS]
            marks = ", ".join("?" * len(page))
            query = f"SELECT {COLUMNS} FROM deephost_items WHERE owner = ? AND id IN ({marks})"
            rows = {row.id: row for row in map(Row._make, self._sql(query, [self._owner, *page]))}
            yield from (rows[item_id].to_item() for item_id in page)
