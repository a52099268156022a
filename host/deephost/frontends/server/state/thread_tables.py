"""The operations on threads, in SQL that both SQLite and Postgres take. All of them block."""

import time
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from deephost.frontends.server.errors import ApiError, conflict, encode, not_found
from deephost.frontends.server.settings import Limits
from deephost.frontends.server.state.crons import CRONS, Cron
from deephost.frontends.server.state.deletions import Deletion
from deephost.frontends.server.state.owned import R, RecordTable
from deephost.frontends.server.state.records import (
    Signal,
    SortKey,
    Thread,
    ThreadQuery,
    newest_paths,
)
from deephost.frontends.server.state.sql import Columns, Transaction


class ThreadTables(Transaction):
    """The threads and the owned records, within one transaction.

    Whatever changes a thread or its runs calls `_locked` first, so those changes come one at a time.
    """

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.signals: list[Signal] = []
        """To be sent once the transaction is stored."""

    def records(self, model: type[R]) -> RecordTable[R]:
        """Return the table of one kind of `OwnedRecord`."""
        return RecordTable(self, model)

    @abstractmethod
    def _locked(self, thread_id: str) -> Thread | None:
        """Read a thread, and lock it until the transaction ends."""

    @abstractmethod
    def _matching(self, query: ThreadQuery) -> tuple[str, list[Any]]:
        """Return the condition on the owner and the ids, and its values."""

    def _thread_columns(self, thread: Thread) -> Columns:
        columns = thread.model_dump(include={"owner", "temporary", "status", "created_at", "updated_at"})
        columns["expires_at"] = thread.ttl_minutes and thread.updated_at + thread.ttl_minutes * 60
        return {**columns, "metadata": self.searchable(thread.metadata), "record": thread.model_dump_json()}

    def thread(self, thread_id: str) -> Thread | None:
        record = self.value("SELECT record FROM @threads WHERE thread_id = ?", thread_id)
        return Thread.model_validate_json(record) if record else None

    def _existing(self, thread_id: str) -> Thread:
        thread = self._locked(thread_id)
        if thread is None:
            raise not_found("thread", thread_id)
        return thread

    def _put_thread(self, thread: Thread) -> Thread:
        thread.updated_at = time.time()
        self.update("threads", self._thread_columns(thread), "thread_id", thread.thread_id)
        return thread

    def add_thread(self, thread: Thread) -> Thread:
        columns = {"thread_id": thread.thread_id, **self._thread_columns(thread)}
        while (stored := self.thread(thread.thread_id)) is None:
            self.insert("threads", columns, "ON CONFLICT DO NOTHING")
        return stored

    def update_thread(
        self, thread_id: str, metadata: Mapping[str, Any], ttl_minutes: float | None = None
    ) -> Thread:
        thread = self._existing(thread_id)
        thread.ttl_minutes = ttl_minutes or thread.ttl_minutes
        thread.metadata.update(metadata)
        if len(encode(thread.metadata)) > self.limits.metadata_bytes:
            raise ApiError(413, "input_too_large", "The thread's metadata would pass the limit of 64 KiB.")
        return self._put_thread(thread)

    def note_upload(self, known: Thread, agent: str, written: Sequence[str] = ()) -> Thread:
        """Bind a thread to its agent, as a client is about to change its files."""
        thread = self._existing(known.thread_id)
        if thread.nonce != known.nonce:
            raise not_found("thread", known.thread_id)
        if thread.agent not in (None, agent) or thread.status == "busy":
            raise conflict("A run has begun on the thread. Change its files when that has ended.")
        thread.agent = agent
        thread.has_uploads = True
        thread.files = newest_paths(written, thread.files)
        return self._put_thread(thread)

    def prune_history(self, thread_id: str, newest_turn: int) -> None:
        """Drop the states up to `newest_turn` from a thread's history, except for its present one."""
        thread = self._existing(thread_id)
        if thread.last_turn:
            thread.pruned = (thread.last_turn, newest_turn)
            self._put_thread(thread)

    def _found(self, query: ThreadQuery) -> tuple[str, list[Any]]:
        condition, values = self._matching(query)
        contains, wanted = self.contains("metadata", query.metadata)
        values += wanted
        sql = f"FROM @threads WHERE {condition} AND {contains} AND NOT temporary"
        return (f"{sql} AND status = ?", [*values, query.status]) if query.status else (sql, values)

    def search_threads(
        self, query: ThreadQuery, sort_by: SortKey, descending: bool, limit: int, offset: int
    ) -> list[Thread]:
        sql, values = self._found(query)
        page = f"ORDER BY {sort_by} {'DESC' if descending else 'ASC'} LIMIT ? OFFSET ?"
        rows = self.rows(f"SELECT record {sql} {page}", *values, limit, offset)
        return [Thread.model_validate_json(record) for (record,) in rows]

    def count_threads(self, query: ThreadQuery) -> int:
        sql, values = self._found(query)
        return int(self.value(f"SELECT count(*) {sql}", *values))

    def delete_thread(self, thread_id: str, nonce: str | None = None) -> Deletion | None:
        """Delete a thread with its runs, and record that its runtime must follow, if it may have one.

        With a `nonce`, a later thread of the same id is left alone.
        """
        thread = self._locked(thread_id)
        if thread is None or nonce not in (None, thread.nonce):
            return None
        active = "SELECT run_id FROM @runs JOIN @queue q USING (number) WHERE q.thread_id = ?"
        self.signals += [Signal("ended", thread_id, run_id) for (run_id,) in self.rows(active, thread_id)]
        self.signals.append(Signal("lost", thread_id))
        for table in ("runs", "threads"):
            self.rows(f"DELETE FROM @{table} WHERE thread_id = ?", thread_id)
        self.records(Cron).delete_all(thread.owner, {"thread_id": thread_id})
        if thread.agent is None:
            return None
        deletion = Deletion(
            owner="",
            id=thread.runtime_name,
            due_at=time.time(),
            thread_id=thread_id,
            agent=thread.agent,
            check_again=thread.status == "busy" or thread.has_uploads,
        )
        self.records(Deletion).add(deletion)
        return deletion

    def add_cron(self, cron: Cron) -> None:
        self.lock(f"crons of {cron.owner}")
        if cron.thread_id and self._existing(cron.thread_id).owner != cron.owner:
            raise not_found("thread", cron.thread_id)
        crons = self.records(Cron)
        if crons.count(cron.owner, {}) >= self.limits.crons_per_user:
            raise conflict(f"You have {self.limits.crons_per_user} crons, the limit. Delete one first.")
        crons.add(cron)
        self.signals.append(Signal("due", CRONS))
