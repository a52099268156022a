"""Where runtimes are kept. `protocol.py` says what a store does, and `folder/` and `postgres/` do it."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from deephost.resolve.checks.store import store_url, unreadable_url
from deephost.store.folder.store import FolderStore
from deephost.store.items.sqlite import SqliteItems
from deephost.store.items.table import ItemStore
from deephost.store.protocol import Store
from deephost.types.errors import error_for
from deephost.types.reports import RunPlan

if TYPE_CHECKING:
    from deephost.postgres.database import Database
    from deephost.store.postgres.migration import Outcome


def store_for(plan: RunPlan) -> Store:
    """Return the store that the plan's config names. It may block."""
    database = database_for(plan)
    if database is None:
        return FolderStore(plan.artifacts)
    from deephost.store.postgres.store import PostgresStore

    return PostgresStore(database, plan.artifacts)


def items_for(plan: RunPlan) -> ItemStore:
    """Return the store of users' items that the plan's config names. It may block."""
    database = database_for(plan)
    if database is None:
        return SqliteItems(plan.artifacts)
    from deephost.store.items.postgres import PostgresItems

    return PostgresItems(database)


def database_for(plan: RunPlan) -> "Database | None":
    """Return the config's Postgres database, or None for the folder store. The first call imports the driver."""
    url = store_url(plan)
    if url is None:
        return None
    from deephost.postgres.database import database_at

    try:
        return database_at(url)
    except ValueError:
        raise error_for("config_invalid", str(unreadable_url())) from None


def import_items(database: "Database", artifacts: Path) -> Counter[str]:
    """Copy the users' items of a folder into Postgres."""
    from deephost.store.items.postgres import PostgresItems

    return PostgresItems(database).import_from(SqliteItems(artifacts))


def import_runtimes(database: "Database", artifacts: Path) -> "Iterator[tuple[str, Outcome, list[str]]]":
    """Copy a folder store's runtimes into Postgres."""
    from deephost.store.postgres import migration

    return migration.import_runtimes(database, artifacts)
