"""`ItemStore`: the operations on the table of items, in SQL that SQLite and Postgres share."""

import hashlib
import json
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import islice
from typing import Any, LiteralString, NamedTuple

from deephost.store.items.filters import matches, select_namespaces
from deephost.types.items import (
    NO_ITEM,
    Found,
    Get,
    Item,
    ItemTooLarge,
    ListNamespaces,
    Namespace,
    Operation,
    Put,
    Quota,
    Search,
    WriteConflict,
)

MAX_ITEM_BYTES = 16 << 20
_PAGE_ROWS = 200
_PAGE_BYTES = 4 << 20
_LIVE = "owner = ? AND (expires_at IS NULL OR expires_at > ?)"

ADD_EXPIRY: list[LiteralString] = [
    "ALTER TABLE deephost_items ADD COLUMN ttl float8",
    "ALTER TABLE deephost_items ADD COLUMN expires_at float8",
    "ALTER TABLE deephost_items ADD COLUMN size integer",
    "UPDATE deephost_items SET size = length(value)",
    "CREATE INDEX deephost_items_by_expiry ON deephost_items (expires_at) WHERE expires_at IS NOT NULL",
]
"""One step of both databases' migrations, so it must not change."""
ADD_SIZE_INDEX: list[LiteralString] = [
    "CREATE INDEX deephost_items_sizes ON deephost_items (owner, size, expires_at)"
]
"""Another such step. It lets a user's items be summed without reading them."""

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
    ttl: float | None
    expires_at: float | None
    size: int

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
            ttl=self.ttl,
        )


COLUMNS = ", ".join(Row._fields)
UPSERT = (
    f"INSERT INTO deephost_items ({COLUMNS}) VALUES ({', '.join('?' * len(Row._fields))}) "
    "ON CONFLICT (owner, id) DO UPDATE "
    "SET value = excluded.value, writer = excluded.writer, updated_at = excluded.updated_at, "
    "ttl = excluded.ttl, expires_at = excluded.expires_at, size = excluded.size"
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

    def batch(
        self, user: str | None, operations: Sequence[Operation], quota: Quota | None = None
    ) -> list[Found]:
        """Run operations in one transaction. As in LangGraph, the reads do not see the batch's own writes.

        Raises `WriteConflict`, or `ValueError` for an operation that is not valid.
        """
        puts = [operation for operation in operations if isinstance(operation, Put)]
        with self.writing(digest(user)) if puts else self.reading() as sql:
            items = _UserItems(sql, user)
            results = [items.read(operation) for operation in operations]
            for put in puts:
                items.put(put)
            if quota:
                items.check(quota)
        for operation, found in zip(operations, results, strict=True):
            if isinstance(operation, Get | Search) and operation.refresh_ttl:
                self.refresh(user, found.items)
        return results

    def scan(self, user: str | None, prefix: Namespace) -> Iterator[Item]:
        """Yield the items at or below a namespace, the latest first. A slow reader holds no transaction open."""
        with self.reading() as sql:
            sizes = _UserItems(sql, user).sizes(prefix)
        for ids in _pages(sizes):
            with self.reading() as sql:
                rows = _UserItems(sql, user).rows(ids)
            yield from map(Row.to_item, rows)

    def refresh(self, user: str | None, items: Iterable[Item]) -> None:
        """Start the time to live of these items again."""
        ids = [digest(item.namespace, item.key) for item in items if item.ttl]
        if not ids:
            return
        statement = f"UPDATE deephost_items SET expires_at = ? + ttl * 60 WHERE {_LIVE} AND id = ?"
        with self.writing(digest(user)) as sql:
            now = time.time()
            for item_id in ids:
                sql(statement, [now, digest(user), now, item_id])

    def remove_expired(self) -> None:
        """Delete the items whose time is over, which no read finds any more."""
        now = time.time()
        with self.reading() as sql:
            owners = sql("SELECT DISTINCT owner FROM deephost_items WHERE expires_at <= ?", [now])
        for (owner,) in owners:
            with self.writing(owner) as sql:
                sql("DELETE FROM deephost_items WHERE owner = ? AND expires_at <= ?", [owner, now])

    def users(self) -> list[str | None]:
        """List the users who have items."""
        with self.reading() as sql:
            rows = sql("SELECT DISTINCT user_name FROM deephost_items ORDER BY user_name", [])
        return [json.loads(name) for (name,) in rows]

    def clear(self, user: str | None) -> int:
        """Remove all of a user's items, and return their number."""
        with self.writing(digest(user)) as sql:
            return len(sql("DELETE FROM deephost_items WHERE owner = ? RETURNING id", [digest(user)]))


def _pages(sizes: Iterable[tuple[str, int]]) -> Iterator[list[str]]:
    """Split the ids of items into pages that are small enough to hold in memory."""
    page: list[str] = []
    total = 0
    for item_id, size in sizes:
        page.append(item_id)
        total += size
        if len(page) == _PAGE_ROWS or total >= _PAGE_BYTES:
            yield page
            page = []
            total = 0
    if page:
        yield page


class _UserItems:
    """One user's rows, within a transaction. Every statement names the owner."""

    def __init__(self, sql: Sql, user: str | None) -> None:
        self._sql = sql
        self._user = user
        self._owner = digest(user)
        self._now = time.time()

    def read(self, operation: Operation) -> Found:
        if isinstance(operation, Get):
            row = self._row(operation.namespace, operation.key)
            return Found(items=[row.to_item()] if row else [])
        if isinstance(operation, Search):
            return Found(items=self._search(operation))
        if isinstance(operation, ListNamespaces):
            query = f"SELECT DISTINCT namespace FROM deephost_items WHERE {_LIVE}"
            rows = self._sql(query, [self._owner, self._now])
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
        size = sum(map(len, texts))
        if size > MAX_ITEM_BYTES:
            raise ItemTooLarge(f"An item of the store may have at most {MAX_ITEM_BYTES >> 20} MiB as JSON.")
        now = time.time()
        expired = "DELETE FROM deephost_items WHERE owner = ? AND id = ? AND expires_at <= ?"
        self._sql(expired, [self._owner, item_id, self._now])  # Or the new item would keep its `created_at`.
        expiry = [put.ttl, now + put.ttl * 60 if put.ttl else None]
        self._sql(UPSERT, [self._owner, item_id, *texts, put.writer, now, now, *expiry, size])

    def check(self, quota: Quota) -> None:
        query = f"SELECT count(*), coalesce(sum(size), 0) FROM deephost_items WHERE {_LIVE}"
        [(count, size)] = self._sql(query, [self._owner, self._now])
        if count > quota.items or size > quota.size:
            raise ItemTooLarge(
                f"A user's store may have {quota.items} items of {quota.size >> 20} MiB in all. Delete some first."
            )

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
        rows = self.rows([digest(namespace, key)])
        return rows[0] if rows else None

    def _search(self, search: Search) -> list[Item]:
        sizes = self.sizes(search.prefix)
        end = None if search.limit is None else search.offset + search.limit
        if not search.filter:
            return list(self._load(sizes[search.offset : end]))
        passing = (item for item in self._load(sizes) if matches(item.value, search.filter))
        return list(islice(passing, search.offset, end))

    def _load(self, sizes: Iterable[tuple[str, int]]) -> Iterator[Item]:
        return (row.to_item() for ids in _pages(sizes) for row in self.rows(ids))

    def sizes(self, prefix: Namespace) -> list[tuple[str, int]]:
        """List the id and size of each item at or below a namespace, the latest first."""
        # A label ends with a quote, so the start of a namespace's JSON matches whole labels only.
        start = json.dumps(prefix).removesuffix("]")
        query = (
            f"SELECT id, size FROM deephost_items WHERE {_LIVE} AND substr(namespace, 1, ?) = ? "
            "ORDER BY updated_at DESC, id"
        )
        return self._sql(query, [self._owner, self._now, len(start), start])

    def rows(self, ids: list[str]) -> list[Row]:
        """Return those of the rows that exist, in the order of `ids`."""
        query = f"SELECT {COLUMNS} FROM deephost_items WHERE {_LIVE} AND id IN ({', '.join('?' * len(ids))})"
        rows = {row.id: row for row in map(Row._make, self._sql(query, [self._owner, self._now, *ids]))}
        return [rows[item_id] for item_id in ids if item_id in rows]
