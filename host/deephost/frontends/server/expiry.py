"""Deletes the threads that have been unused for their `ttl`, or for `--thread-ttl`."""

import time

from deephost.frontends.server.state.base import ServerState
from deephost.frontends.server.state.crons import Cron
from deephost.frontends.server.state.records import Thread
from deephost.frontends.server.state.tables import Tables

_BATCH = 100


async def expire_threads(state: ServerState, default_seconds: float | None) -> float | None:
    """The timer's job: delete a batch of expired threads."""
    deleted = await state.write(lambda tables: _delete_expired(tables, default_seconds))
    return time.time() if deleted == _BATCH else None


def _delete_expired(tables: Tables, default_seconds: float | None) -> int:
    now = time.time()
    conditions = {"expires_at <= ?": now}
    if default_seconds is not None:
        conditions["expires_at IS NULL AND updated_at <= ?"] = now - default_seconds
    deleted = 0
    for condition, moment in conditions.items():
        # The lock keeps a run from being added between this check and the delete.
        sql = f"SELECT record FROM @threads WHERE {condition} AND status != 'busy' AND NOT temporary"
        rows = tables.rows(f"{sql} LIMIT ? {tables.FOR_UPDATE_SKIP_LOCKED}", moment, _BATCH - deleted)
        for (record,) in rows:
            thread = Thread.model_validate_json(record)
            if _awaits_cron(tables, thread):
                tables.update_thread(thread.thread_id, {})  # Its time starts again.
            else:
                tables.delete_thread(thread.thread_id)
        deleted += len(rows)
    return deleted


def _awaits_cron(tables: Tables, thread: Thread) -> bool:
    crons = tables.records(Cron)
    where = {"thread_id": thread.thread_id}
    return crons.count(thread.owner, where) > crons.count(thread.owner, {**where, "next_run_date": None})
