"""The tables in Postgres, where a thread's row also says which replica may work on it."""

import hashlib
import json
import re
from functools import lru_cache
from typing import Any

from deephost.frontends.server.settings import Limits
from deephost.frontends.server.state.postgres.placement import NOBODY, Placement, QueueHead, Replica
from deephost.frontends.server.state.records import (
    Claim,
    NotThreadOwner,
    Run,
    RunInput,
    Signal,
    Thread,
    ThreadQuery,
)
from deephost.frontends.server.state.sql import Columns, Row
from deephost.frontends.server.state.tables import Tables
from deephost.postgres.connection import Connection
from deephost.postgres.heartbeat import IS_HELD

_ESCAPE = re.compile(r"\\(u000[01]|\\)")
_WITHOUT_NUL = {"u0000": r"\u0001\u0001", "u0001": r"\u0001\u0002", "\\": "\\\\"}
_HEADS = """
SELECT DISTINCT ON (q.thread_id) q.thread_id, run_id, r.status, cancel, worker, known_to,
    extract(epoch FROM clock_timestamp() - queued_at)::float8, agent, q.owner
FROM @queue q JOIN @runs r USING (number) JOIN @threads t ON t.thread_id = q.thread_id
WHERE due_at IS NULL AND {} ORDER BY q.thread_id, r.status <> 'running', number
"""


@lru_cache(maxsize=256)
def _in_dialect(sql: str) -> bytes:
    return re.sub(r"@(?=\w)", "deephost_", sql).replace("?", "%s").encode()


def _key(owner: str) -> str:
    """Hash a user's id, which may be too long for an index."""
    return hashlib.sha256(owner.encode()).hexdigest()


class PostgresTables(Tables):
    FOR_UPDATE = "FOR UPDATE"
    FOR_UPDATE_SKIP_LOCKED = "FOR UPDATE SKIP LOCKED"

    def __init__(self, connection: Connection, limits: Limits, replica: str) -> None:
        super().__init__(limits)
        self._connection = connection
        self.replica = replica
        self.worker: str | None = None
        """The replica that owns the thread that was locked last."""

    def rows(self, sql: str, *values: Any) -> list[Row]:
        cursor = self._connection.execute(_in_dialect(sql), values)
        return cursor.fetchall() if cursor.rownumber is not None else []

    def _locked(self, thread_id: str) -> Thread | None:
        rows = self.rows("SELECT record, worker FROM @threads WHERE thread_id = ? FOR UPDATE", thread_id)
        record, self.worker = rows[0] if rows else (None, None)
        return Thread.model_validate_json(record) if record else None

    def searchable(self, value: dict[str, Any]) -> str:
        """Escape NUL, which jsonb refuses. Texts that differ still differ, which is all that a search needs."""
        return _ESCAPE.sub(lambda escape: _WITHOUT_NUL[escape[1]], super().searchable(value))

    def contains(self, column: str, wanted: dict[str, Any]) -> tuple[str, list[Any]]:
        return f"{column} @> ?::jsonb", [self.searchable(wanted)]

    def json_field(self, column: str, name: str) -> str:
        return f"{column} -> '{name}'"

    def json_text(self, column: str, name: str) -> str:
        return f"{column} ->> '{name}'"

    def lock(self, name: str) -> None:
        self.rows("SELECT pg_advisory_xact_lock(hashtextextended(?, 0))", _key(name))

    def _matching(self, query: ThreadQuery) -> tuple[str, list[Any]]:
        if query.ids is None:
            return "owner = ?", [_key(query.owner)]
        return "owner = ? AND thread_id = ANY(?)", [_key(query.owner), query.ids]

    def _thread_columns(self, thread: Thread) -> Columns:
        return super()._thread_columns(thread) | {"owner": _key(thread.owner)}

    def _run_columns(self, run: Run) -> Columns:
        return super()._run_columns(run) | {"cancel": run.cancel}

    def _queue_columns(self, thread: Thread, run: Run, run_input: RunInput) -> Columns:
        return super()._queue_columns(thread, run, run_input) | {
            "agent": json.dumps(run.graph_id),
            "owner": json.dumps(thread.owner),
            "known_to": self.replica if thread.owner and run_input.personal else None,
        }

    def replicas(self, *, include_expired: bool) -> dict[str, Replica]:
        rows = self.rows(
            f"SELECT replica, agents, stopping FROM @replicas WHERE ? OR {IS_HELD}", include_expired
        )
        return {name: Replica(json.loads(agents), stopping) for name, agents, stopping in rows}

    def heads(self, condition: str = "true", *values: Any) -> list[QueueHead]:
        """Return the next run of each thread, in the order of `claim`."""
        rows = self.rows(_HEADS.format(condition), *values)
        return [QueueHead._make([*row, json.loads(agent), json.loads(owner)]) for *row, agent, owner in rows]

    def holds(self, thread_id: str) -> bool:
        """Lock a thread, and return whether this replica owns it."""
        return self._locked(thread_id) is not None and self.worker == self.replica

    def claim_for(self, placement: Placement, thread_id: str, *, was_held: bool) -> Claim | None:
        """Take a thread and claim its next run, if this replica may.

        A worker that has lost its thread gets `NotThreadOwner`, as its copy of the conversation is stale.
        """
        if not self.holds(thread_id) and was_held:
            raise NotThreadOwner
        heads = self.heads("q.thread_id = ?", thread_id)
        if not heads:
            return None
        if not placement.may_claim(heads[0]):
            raise NotThreadOwner
        if self.worker != self.replica:
            self.update("threads", {"worker": self.replica}, "thread_id", thread_id)
        return self.claim(thread_id)

    def release(self, run: Run) -> None:
        if self.holds(run.thread_id):
            super().release(run)
            sql = "UPDATE @queue SET known_to = ? WHERE number = (SELECT number FROM @runs WHERE run_id = ?)"
            self.rows(sql, NOBODY, run.run_id)

    def finish(self, run: Run, interrupt_id: str | None) -> bool:
        finished = self.holds(run.thread_id) and super().finish(run, interrupt_id)
        if finished:
            self.signals.append(Signal("ended", run.thread_id, run.run_id))
        return finished

    def release_thread(self, thread_id: str) -> None:
        sql = "UPDATE @threads SET worker = NULL WHERE thread_id = ? AND worker = ? RETURNING 1"
        if self.rows(sql, thread_id, self.replica) and self.has_work(thread_id):
            self.signals.append(Signal("lost", thread_id))

    def held_among(self, thread_ids: list[str]) -> set[str]:
        sql = "SELECT thread_id FROM @threads WHERE thread_id = ANY(?) AND worker = ?"
        return {name for (name,) in self.rows(sql, thread_ids, self.replica)} if thread_ids else set()

    def active_among(self, run_ids: list[str]) -> set[str]:
        sql = "SELECT run_id FROM @runs JOIN @queue USING (number) WHERE run_id = ANY(?)"
        return {name for (name,) in self.rows(sql, run_ids)} if run_ids else set()

    def abandoned_threads(self, before: float) -> list[str]:
        sql = """SELECT thread_id FROM @threads t WHERE temporary AND updated_at < ?
            AND NOT EXISTS (SELECT FROM @queue q WHERE q.thread_id = t.thread_id) LIMIT 100"""
        return [thread_id for (thread_id,) in self.rows(sql, before)]
