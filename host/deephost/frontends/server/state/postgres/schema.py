"""The server's tables. Whatever a client or a user's id may hold is kept as JSON text, which escapes NUL."""

from typing import Final

from deephost.frontends.server.state.owned import RECORDS_SCHEMA
from deephost.postgres.database import Database

_VERSIONS: Final = [
    """
    CREATE TABLE deephost_replicas (
        replica text PRIMARY KEY, agents text NOT NULL, stopping boolean NOT NULL,
        holder bigint, lease_until timestamptz, seen_at timestamptz
    );
    CREATE TABLE deephost_threads (
        thread_id text COLLATE "C" PRIMARY KEY, owner text NOT NULL, temporary boolean NOT NULL,
        status text NOT NULL, created_at float8 NOT NULL, updated_at float8 NOT NULL,
        metadata jsonb NOT NULL, record text NOT NULL,
        worker text  -- The replica that has its host, for as long as that replica's lease lasts.
    );
    CREATE INDEX ON deephost_threads (owner, created_at);
    CREATE INDEX ON deephost_threads (owner, updated_at);
    CREATE INDEX ON deephost_threads (updated_at) WHERE temporary;
    CREATE TABLE deephost_runs (
        number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, run_id text NOT NULL UNIQUE,
        thread_id text COLLATE "C" NOT NULL, status text NOT NULL, cancel text, record text NOT NULL
    );
    CREATE INDEX ON deephost_runs (thread_id, number);
    CREATE TABLE deephost_queue (
        number bigint PRIMARY KEY REFERENCES deephost_runs ON DELETE CASCADE,
        thread_id text COLLATE "C" NOT NULL, what text NOT NULL, agent text NOT NULL, owner text NOT NULL,
        known_to text,  -- The replica that has its user's env and context. NULL if it needs none.
        queued_at timestamptz NOT NULL DEFAULT clock_timestamp()
    );
    CREATE INDEX ON deephost_queue (thread_id, number);
    CREATE TABLE deephost_run_events (
        run_id text, first bigint, next bigint NOT NULL, has_values boolean NOT NULL, frames bytea NOT NULL,
        written_at timestamptz NOT NULL DEFAULT clock_timestamp(),
        PRIMARY KEY (run_id, first)
    );
    """,
    """
    CREATE TABLE deephost_request_keys (
        request_key text PRIMARY KEY, fingerprint text NOT NULL, thread_id text NOT NULL, run_id text NOT NULL,
        created_at float8 NOT NULL
    );
    CREATE INDEX ON deephost_request_keys (created_at);
    """,
    RECORDS_SCHEMA.replace("@", "deephost_"),
    "ALTER TABLE deephost_queue ADD COLUMN due_at float8;",
    """
    ALTER TABLE deephost_threads ADD COLUMN expires_at float8;
    CREATE INDEX ON deephost_threads (expires_at, updated_at);
    """,
]


def require_tables(database: Database) -> None:
    database.require_schema("server", _VERSIONS)
