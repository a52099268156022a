"""Records that belong to a user. All kinds share one table, so a new kind needs no SQL and no migration.

A kind is one class:

    class Note(OwnedRecord):
        kind = "note"
        searchable = ("metadata",)

        text: str
        metadata: dict[str, Any]

A route stores one with `await state.write(lambda tables: tables.records(Note).add(note))`.
"""

import hashlib
import time
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Generic, TypeVar

from pydantic import BaseModel, Field

from deephost.frontends.server.state.records import new_uuid
from deephost.frontends.server.state.sql import Columns, Row, Transaction

RECORDS_SCHEMA = """
CREATE TABLE @records (
    kind text NOT NULL, owner text NOT NULL, id text NOT NULL,
    created_at float8 NOT NULL, updated_at float8 NOT NULL, due_at float8,
    searchable jsonb NOT NULL, record text NOT NULL,
    PRIMARY KEY (kind, owner, id)
);
CREATE INDEX @records_by_creation ON @records (kind, owner, created_at);
CREATE INDEX @records_by_due_time ON @records (kind, due_at) WHERE due_at IS NOT NULL;
"""
"""For both databases. It is one step of their migrations, so it must not change."""

_BY_KEY = "kind = ? AND owner = ? AND id = ?"


class OwnedRecord(BaseModel):
    """The base of a kind of record. A field that is added later needs a default, so that old rows load."""

    kind: ClassVar[str]
    """The name under which these records are stored. It must be unique, and never change."""
    searchable: ClassVar[tuple[str, ...]] = ()
    """The fields that a search can filter on and sort by."""

    owner: str
    id: str = Field(default_factory=new_uuid)
    """Unique among the owner's records of this kind."""
    created_at: float = Field(default_factory=time.time)
    updated_at: float = Field(default_factory=time.time)
    due_at: float | None = None
    """When the server must next act on the record, if ever."""


R = TypeVar("R", bound=OwnedRecord)


def _index_key(text: str) -> str:
    """Hash an id, which may hold NUL or be too long for an index."""
    return hashlib.sha256(text.encode()).hexdigest()


class RecordTable(Generic[R]):
    """The records of one kind, within one transaction. Only the methods on due times reach across owners."""

    def __init__(self, transaction: Transaction, model: type[R]) -> None:
        self._sql = transaction
        self._model = model

    def add(self, record: R) -> bool:
        """Store a new record. Returns False, and changes nothing, if its owner has one with that id."""
        key = dict(zip(("kind", "owner", "id"), self._key(record.owner, record.id), strict=True))
        columns = {**key, **self._columns(record)}
        return bool(self._sql.insert("records", columns, "ON CONFLICT DO NOTHING RETURNING 1"))

    def get(self, owner: str, record_id: str, *, lock: bool = False) -> R | None:
        """Read a record. With `lock`, no other transaction can change it before this one ends."""
        clause = f"{_BY_KEY} {self._sql.FOR_UPDATE if lock else ''}"
        found = self._select(clause, *self._key(owner, record_id))
        return found[0] if found else None

    def update(self, record: R) -> bool:
        """Store the changes to a record that was read with `lock`. Returns False if there is none."""
        record.updated_at = time.time()
        columns = self._columns(record)
        changes = ", ".join(f"{name} = ?" for name in columns)
        sql = f"UPDATE @records SET {changes} WHERE {_BY_KEY} RETURNING 1"
        return bool(self._sql.rows(sql, *columns.values(), *self._key(record.owner, record.id)))

    def delete(self, owner: str, record_id: str) -> bool:
        """Returns False if there is no such record."""
        sql = f"DELETE FROM @records WHERE {_BY_KEY} RETURNING 1"
        return bool(self._sql.rows(sql, *self._key(owner, record_id)))

    def delete_all(self, owner: str, where: Mapping[str, Any]) -> None:
        """Delete the owner's records whose searchable fields contain `where`."""
        condition, values = self._matching(owner, where)
        self._sql.rows(f"DELETE FROM @records WHERE {condition}", *values)

    def search(
        self,
        owner: str,
        where: Mapping[str, Any],
        *,
        limit: int,
        offset: int = 0,
        sort_by: str = "created_at",
        descending: bool = True,
    ) -> list[R]:
        """Return a page of the owner's records whose searchable fields contain `where`."""
        condition, values = self._matching(owner, where)
        page = f"ORDER BY {self._expression(sort_by)} {'DESC' if descending else 'ASC'}, id LIMIT ? OFFSET ?"
        return self._select(f"{condition} {page}", *values, limit, offset)

    def values(self, owner: str, where: Mapping[str, Any], fields: Sequence[str]) -> list[Row]:
        """Return some plain fields of all the records that `search` would find, without loading those."""
        condition, values = self._matching(owner, where)
        columns = ", ".join(map(self._expression, fields))
        return self._sql.rows(f"SELECT {columns} FROM @records WHERE {condition}", *values)

    def count(self, owner: str, where: Mapping[str, Any]) -> int:
        condition, values = self._matching(owner, where)
        return int(self._sql.value(f"SELECT count(*) FROM @records WHERE {condition}", *values))

    def due(self, now: float, limit: int) -> list[R]:
        """Lock and return the records whose `due_at` has come, skipping those that another replica has locked."""
        clause = f"kind = ? AND due_at <= ? ORDER BY due_at LIMIT ? {self._sql.FOR_UPDATE_SKIP_LOCKED}"
        return self._select(clause, self._model.kind, now, limit)

    def lease(self, seconds: float, unless: Mapping[str, Sequence[str]] = {}) -> R | None:
        """Return the record that is due first, and put its `due_at` off so that no other replica takes it.

        It is passed over if one of its fields has a value that `unless` lists.
        """
        now = time.time()
        clause = "kind = ? AND due_at <= ?"
        values: list[Any] = [self._model.kind, now]
        for field, unwanted in unless.items():
            clause += f" AND {self._sql.json_text('searchable', field)} <> ?" * len(unwanted)
            values += unwanted
        found = self._select(f"{clause} ORDER BY due_at LIMIT 1 {self._sql.FOR_UPDATE_SKIP_LOCKED}", *values)
        if not found:
            return None
        found[0].due_at = now + seconds
        self.update(found[0])
        return found[0]

    def next_due(self) -> float | None:
        sql = "SELECT min(due_at) FROM @records WHERE kind = ? AND due_at IS NOT NULL"
        due_at: float | None = self._sql.value(sql, self._model.kind)
        return due_at

    def owners_with_due_times(self, among: Sequence[str]) -> set[str]:
        sql = "SELECT DISTINCT owner FROM @records WHERE kind = ? AND due_at IS NOT NULL"
        keys = {key for (key,) in self._sql.rows(sql, self._model.kind)}
        return {owner for owner in among if _index_key(owner) in keys}

    def _key(self, owner: str, record_id: str) -> tuple[str, str, str]:
        return self._model.kind, _index_key(owner), _index_key(record_id)

    def _columns(self, record: R) -> Columns:
        searchable = record.model_dump(mode="json", include=set(self._model.searchable))
        return {
            **record.model_dump(include={"created_at", "updated_at", "due_at"}),
            "searchable": self._sql.searchable(searchable),
            "record": record.model_dump_json(),
        }

    def _expression(self, field: str) -> str:
        if field in ("created_at", "updated_at"):
            return field
        if field not in self._model.searchable:
            raise ValueError(f"{self._model.__name__}.searchable lacks {field!r}.")
        return self._sql.json_field("searchable", field)

    def _matching(self, owner: str, where: Mapping[str, Any]) -> tuple[str, list[Any]]:
        unknown = where.keys() - self._model.searchable
        if unknown:
            raise ValueError(f"{self._model.__name__}.searchable lacks {sorted(unknown)}.")
        contains, values = self._sql.contains("searchable", dict(where))
        return f"kind = ? AND owner = ? AND {contains}", [self._model.kind, _index_key(owner), *values]

    def _select(self, clause: str, *values: Any) -> list[R]:
        rows = self._sql.rows(f"SELECT record FROM @records WHERE {clause}", *values)
        return [self._model.model_validate_json(record) for (record,) in rows]
