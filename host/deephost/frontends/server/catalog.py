"""A server's threads as the command line reaches them, whether the server is running or not."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from deephost import RunPlan
from deephost.frontends.server.errors import ApiError
from deephost.frontends.server.settings import Limits
from deephost.frontends.server.state import sqlite
from deephost.frontends.server.state.locations import state_folders
from deephost.frontends.server.state.records import Thread
from deephost.frontends.server.state.tables import Tables
from deephost.sdk import database_for
from deephost.types.errors import StorageError

if TYPE_CHECKING:
    from deephost.postgres.database import Database


class ThreadCatalog:
    """The threads of every server that has served from a plan's store. Every method blocks."""

    def __init__(self, plan: RunPlan) -> None:
        self._states: list[Callable[[], AbstractContextManager[Tables]]] = []
        database = database_for(plan)
        if database is None:
            folders = [each for each in state_folders(plan.artifacts) if (each / sqlite.FILE_NAME).is_file()]
            self._states += [partial(_in_folder, folder) for folder in folders]
        elif _has_server_tables(database):
            self._states.append(partial(_in_database, database))

    def starting_with(self, prefix: str) -> list[Thread]:
        sql = "SELECT record FROM @threads WHERE thread_id >= ? AND thread_id < ?"
        rows = []
        for transaction in self._states:
            with transaction() as tables:
                rows += tables.rows(sql, prefix, f"{prefix}~")
        return [Thread.model_validate_json(record) for (record,) in rows]

    def delete(self, thread: Thread) -> bool:
        """Delete a thread's records, unless it is busy or has changed since it was read. Returns whether it is gone.

        A running server then closes the runtime and removes it, and so does the next to start.
        """
        for transaction in self._states:
            with transaction() as tables:
                sql = f"SELECT record FROM @threads WHERE thread_id = ? {tables.FOR_UPDATE}"
                record = tables.value(sql, thread.thread_id)
                stored = Thread.model_validate_json(record) if record else None
                if stored and stored.nonce == thread.nonce:
                    if stored.status == "busy" or stored.updated_at != thread.updated_at:
                        return False
                    tables.delete_thread(thread.thread_id)
        return True


@contextmanager
def _in_folder(folder: Path) -> Iterator[Tables]:
    try:
        with closing(sqlite.connect(folder)) as db, sqlite.transaction(db):
            yield sqlite.SqliteTables(db, Limits())
    except ApiError as api_error:
        raise StorageError(api_error.detail) from None


def _has_server_tables(database: "Database") -> bool:
    from deephost.postgres.schema import version_of

    with database.connection() as connection:
        return version_of(connection, "server") > 0


@contextmanager
def _in_database(database: "Database") -> Iterator[Tables]:
    from deephost.frontends.server.state.postgres.connection import notify
    from deephost.frontends.server.state.postgres.placement import NOBODY
    from deephost.frontends.server.state.postgres.schema import require_tables
    from deephost.frontends.server.state.postgres.tables import PostgresTables

    require_tables(database)
    with database.transaction() as connection:
        tables = PostgresTables(connection, Limits(), NOBODY)
        yield tables
        notify(tables, tables.signals)
