"""Versions of the tables. The store and the server each have a part, with a number of its own."""

from collections.abc import Sequence
from typing import LiteralString

from deephost.postgres.connection import Connection
from deephost.types.errors import error_for

_MIGRATING = int.from_bytes(b"deephost")
"""The key of an advisory lock."""
USE_UTF8 = "Create a database with: createdb -E UTF8 -T template0"


def narrow_encoding(connection: Connection) -> str | None:
    """Return the database's encoding if it cannot hold all text, and otherwise None."""
    encoding = connection.info.parameter_status("server_encoding")
    return None if encoding in ("UTF8", "SQL_ASCII") else encoding


def version_of(connection: Connection, part: str) -> int:
    """Return the version of a part's tables, or 0 if it has none yet."""
    # Not `to_regclass`, whose cache may not know of a table that was made while this waited for the lock.
    listed = "SELECT FROM pg_tables WHERE tablename = 'deephost_schema' AND schemaname = ANY(current_schemas(false))"
    if connection.execute(listed).fetchone() is None:
        return 0
    row = connection.execute("SELECT version FROM deephost_schema WHERE part = %s", [part]).fetchone()
    return int(row[0]) if row else 0


def migrate(connection: Connection, where: str, part: str, versions: Sequence[LiteralString]) -> None:
    """Bring a part's tables up to date. If they are already, this needs no privilege to change them."""
    encoding = narrow_encoding(connection)
    if encoding:
        raise error_for("config_invalid", f"{where} has the encoding {encoding}. {USE_UTF8}")
    if version_of(connection, part) == len(versions):
        return
    with connection.transaction():
        connection.execute("SELECT pg_advisory_xact_lock(%s)", [_MIGRATING])
        found = version_of(connection, part)
        if found > len(versions):
            message = f"The {part} tables of {where} have version {found}, newer than {len(versions)}."
            raise error_for("state_unreadable", f"{message} Upgrade deephost. They were left as they are.")
        connection.execute("CREATE TABLE IF NOT EXISTS deephost_schema (part text PRIMARY KEY, version int)")
        for statements in versions[found:]:
            connection.execute(statements)
        connection.execute(
            "INSERT INTO deephost_schema VALUES (%s, %s) ON CONFLICT (part) DO UPDATE SET version = excluded.version",
            [part, len(versions)],
        )
