"""The list of what `deephost migrate` has copied, by which a repeat brings back nothing that was removed."""

import hashlib
import json
from typing import Final

from deephost.postgres.connection import Connection
from deephost.postgres.database import Database

_VERSIONS: Final = ['CREATE TABLE deephost_imports (digest text COLLATE "C" PRIMARY KEY)']


def require_imports(database: Database) -> None:
    database.require_schema("imports", _VERSIONS)


def was_imported(connection: Connection, identity: object) -> bool:
    found = connection.execute("SELECT FROM deephost_imports WHERE digest = %s", [_digest(identity)])
    return found.rowcount > 0


def note_import(connection: Connection, identity: object) -> bool:
    """Add to the list, in the transaction that copies. Returns False if it was listed already."""
    insert = "INSERT INTO deephost_imports VALUES (%s) ON CONFLICT DO NOTHING"
    return connection.execute(insert, [_digest(identity)]).rowcount > 0


def _digest(identity: object) -> str:
    return hashlib.sha256(json.dumps(identity).encode()).hexdigest()
