"""A database transaction, with the few things in which SQLite and Postgres differ."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from deephost.frontends.server.errors import encode

Row = tuple[Any, ...]
Columns = dict[str, Any]


class Transaction(ABC):
    """Runs SQL in which `?` stands for a value and `@` begins a table's name. Every method blocks."""

    # SQLite runs one transaction at a time, so it needs no row locks.
    FOR_UPDATE: ClassVar[str] = ""
    FOR_UPDATE_SKIP_LOCKED: ClassVar[str] = ""

    @abstractmethod
    def rows(self, sql: str, *values: Any) -> list[Row]: ...

    @abstractmethod
    def contains(self, column: str, wanted: dict[str, Any]) -> tuple[str, list[Any]]:
        """Return the condition that a JSON column contains `wanted`, and its values. A query may have one."""

    @abstractmethod
    def json_field(self, column: str, name: str) -> str:
        """Return the expression for a field of a JSON column that holds a text, a number or null."""

    def json_text(self, column: str, name: str) -> str:
        """Return the expression for a field that holds a text, to compare with a value."""
        return self.json_field(column, name)

    def lock(self, name: str) -> None:  # noqa: B027
        """Wait for a lock that is on no row, and hold it until the transaction ends."""

    def searchable(self, value: dict[str, Any]) -> str:
        """Encode a value for a JSON column that `contains` searches."""
        return encode(value).decode()

    def value(self, sql: str, *values: Any) -> Any:
        """Return the first column of the first row, or None."""
        rows = self.rows(sql, *values)
        return rows[0][0] if rows else None

    def insert(self, table: str, columns: Columns, ending: str = "") -> list[Row]:
        names = ", ".join(columns)
        marks = ", ".join("?" * len(columns))
        return self.rows(f"INSERT INTO @{table} ({names}) VALUES ({marks}) {ending}", *columns.values())

    def update(self, table: str, columns: Columns, key: str, value: str) -> None:
        changes = ", ".join(f"{name} = ?" for name in columns)
        self.rows(f"UPDATE @{table} SET {changes} WHERE {key} = ?", *columns.values(), value)
