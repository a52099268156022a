"""What `doctor --live` finds out about a database. It changes nothing there."""

from deephost.postgres.database import POOL_SIZE, Database
from deephost.postgres.pooler import USE_SESSIONS, TransactionPooling
from deephost.postgres.schema import USE_UTF8, narrow_encoding, version_of
from deephost.resolve.checks.store import STORE_KEY
from deephost.store.postgres import tables
from deephost.types.errors import StorageError
from deephost.types.reports import DoctorCheck

_OLDEST_MAJOR = 13
_FACTS = """
    SELECT current_setting('transaction_read_only')::bool,
        current_setting('synchronous_commit') = 'off' OR NOT current_setting('fsync')::bool,
        coalesce(has_schema_privilege(current_schema(), 'CREATE'), false),
        (SELECT min(tablename::text) FROM pg_tables, unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) AS need
            WHERE tablename ^@ 'deephost_' AND tablename != 'deephost_schema'
            AND schemaname = ANY(current_schemas(false))
            AND NOT has_table_privilege(format('%I.%I', schemaname, tablename), need))
"""


def check_database(database: Database) -> DoctorCheck:
    def failed(fault: str, fix: str, code: str = "storage_failed") -> DoctorCheck:
        return DoctorCheck.failed(STORE_KEY, code, f"{database.where} {fault}.", fix)

    try:
        with database.connection() as connection:
            major = connection.info.server_version // 10_000
            version = version_of(connection, tables.PART)
            [(is_read_only, may_lose_commits, may_create, closed_table)] = connection.execute(_FACTS)
            encoding = narrow_encoding(connection)
    except TransactionPooling:
        return failed("is behind a pooler in transaction mode", USE_SESSIONS, "config_invalid")
    except StorageError as error:
        fix = "Check the URL, and that the server runs and takes connections from here."
        return DoctorCheck.failed(STORE_KEY, "storage_failed", error.message, fix)
    if major < _OLDEST_MAJOR:
        return failed(f"is version {major}", f"Use version {_OLDEST_MAJOR} or later.")
    if encoding:
        return failed(f"has the encoding {encoding}", USE_UTF8)
    if is_read_only:
        return failed("is read-only", "Name the primary server.")
    if version > len(tables.VERSIONS):
        return failed("has tables of a newer deephost", "Upgrade this one.", "state_unreadable")
    if version < len(tables.VERSIONS) and not may_create:
        return failed("does not let this user create tables", "Make the user the database's owner.")
    if closed_table:
        fix = "Grant it SELECT, INSERT, UPDATE and DELETE on the tables whose names start with deephost_."
        return failed(f"does not let this user change {closed_table}", fix)
    if may_lose_commits:
        message = f"{database.where} answers, but may lose acknowledged turns in a crash."
        return DoctorCheck.warned(STORE_KEY, message, "Turn its fsync and synchronous_commit on.")
    tables_are = f"Its tables have version {version}" if version else "The first use creates its tables"
    return DoctorCheck.passed(
        STORE_KEY,
        f"{database.where} answers. {tables_are}. A process takes up to {POOL_SIZE + 1} connections.",
    )
