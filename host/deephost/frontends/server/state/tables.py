"""The operations on runs and their queue, in SQL that both SQLite and Postgres take. All of them block."""

import time
from collections.abc import Sequence
from typing import Any

from deephost.frontends.server.errors import ApiError, conflict
from deephost.frontends.server.state.crons import Cron, CronFailure
from deephost.frontends.server.state.deliveries import WEBHOOKS, Delivery
from deephost.frontends.server.state.records import (
    CancelAction,
    Claim,
    DuplicateRequest,
    RequestKey,
    Run,
    RunInput,
    RunStatus,
    Signal,
    Submission,
    Thread,
    ThreadQuery,
    newest_paths,
)
from deephost.frontends.server.state.spending import SpendingTable
from deephost.frontends.server.state.sql import Columns
from deephost.frontends.server.state.thread_tables import ThreadTables

DELAYED_RUNS = "delayed runs"
"""The name of the job that ends their delays."""
_OF_RUN = "number = (SELECT number FROM @runs WHERE run_id = ?)"
_REQUEST_KEY_SECONDS = 24 * 3600


class Tables(ThreadTables):
    """The server's tables within one transaction. A run has a row in the queue until it ends."""

    def _run_columns(self, run: Run) -> Columns:
        return {"status": run.status, "record": run.model_dump_json()}

    def _queue_columns(self, thread: Thread, run: Run, run_input: RunInput) -> Columns:
        return {"thread_id": run.thread_id, "due_at": run.not_before, "what": run_input.model_dump_json()}

    def _runs(self, where: str, *values: Any) -> list[Run]:
        rows = self.rows(f"SELECT record FROM @runs {where}", *values)
        return [Run.model_validate_json(record) for (record,) in rows]

    def run(self, thread_id: str, run_id: str) -> Run | None:
        return next(iter(self._runs("WHERE run_id = ? AND thread_id = ?", run_id, thread_id)), None)

    def find_run(self, run_id: str) -> Run | None:
        """Find a run in any thread, whoever owns that."""
        return next(iter(self._runs("WHERE run_id = ?", run_id)), None)

    def runs(self, thread_id: str, status: RunStatus | None, limit: int, offset: int) -> list[Run]:
        where = "WHERE thread_id = ? AND status = coalesce(?, status) ORDER BY number DESC LIMIT ? OFFSET ?"
        return self._runs(where, thread_id, status, limit, offset)

    def active_runs(self, thread_id: str) -> list[Run]:
        return self._runs("WHERE number IN (SELECT number FROM @queue WHERE thread_id = ?)", thread_id)

    def active_runs_of(self, owner: str) -> list[Run]:
        condition, values = self._matching(ThreadQuery(owner, {}))
        threads = f"SELECT thread_id FROM @threads WHERE {condition}"
        return self._runs(
            f"WHERE number IN (SELECT number FROM @queue WHERE thread_id IN ({threads}))", *values
        )

    def _put_run(self, run: Run) -> None:
        run.updated_at = time.time()
        self.update("runs", self._run_columns(run), "run_id", run.run_id)

    def insert_run(self, thread: Thread, run: Run, run_input: RunInput | None) -> None:
        """Insert a run without checks. It is queued if it has a `run_input`."""
        self.insert("runs", {"run_id": run.run_id, "thread_id": run.thread_id, **self._run_columns(run)})
        if run_input:
            number = self.value("SELECT number FROM @runs WHERE run_id = ?", run.run_id)
            self.insert("queue", {"number": number, **self._queue_columns(thread, run, run_input)})

    def _remember_request(self, request: RequestKey, run: Run) -> None:
        """Store a request's key, or raise `DuplicateRequest` if it must be new and is not."""
        now = time.time()
        self.rows("DELETE FROM @request_keys WHERE created_at < ?", now - _REQUEST_KEY_SECONDS)
        columns = {
            "request_key": request.key,
            "fingerprint": request.fingerprint,
            "thread_id": run.thread_id,
            "run_id": run.run_id,
            "created_at": now,
        }
        # Of two replicas that insert one key at once, the second waits here and then reads the first's row.
        ending = "ON CONFLICT (request_key) DO UPDATE SET created_at = excluded.created_at"
        self.insert("request_keys", columns, ending)
        sql = "SELECT fingerprint, thread_id, run_id FROM @request_keys WHERE request_key = ?"
        ((fingerprint, thread_id, run_id),) = self.rows(sql, request.key)
        if request.must_be_new and run_id != run.run_id:
            raise DuplicateRequest(fingerprint, thread_id, run_id)

    def add_runs(self, submissions: Sequence[Submission]) -> None:
        if len(submissions) > 1:  # Locks that are taken in one order cannot deadlock.
            for thread_id in sorted({each.run.thread_id for each in submissions}):
                self._locked(thread_id)
        for each in submissions:
            self.add_run(each.run, each.run_input)

    def add_run(self, run: Run, run_input: RunInput) -> None:
        if run_input.request_key:
            self._remember_request(run_input.request_key, run)
        thread = self._existing(run.thread_id)
        earlier = self.active_runs(run.thread_id)
        strategy = run.multitask_strategy
        limits = self.limits
        if thread.agent not in (None, run.graph_id):
            raise conflict(f"The thread belongs to the agent {thread.agent!r}. Start another thread.")
        if earlier and strategy == "reject":
            raise conflict("The thread is busy with another run, and multitask_strategy is 'reject'.")
        if strategy == "enqueue" and len(earlier) >= limits.queued_runs_per_thread:
            raise ApiError(429, "queue_full", f"The thread has {len(earlier)} unfinished runs, the limit.")
        self._check_user_limits(
            thread.owner, run_input, replaced=0 if strategy == "enqueue" else len(earlier)
        )
        if self.value("SELECT count(*) FROM @queue") >= limits.queued_runs:
            raise ApiError(
                503, "queue_full", f"The server has {limits.queued_runs} unfinished runs, the limit."
            )
        if strategy == "interrupt" or strategy == "rollback":
            for other in earlier:
                self._cancel(thread, other, strategy)
        if not run.not_before:
            thread.give_position(run)
        self.insert_run(thread, run, run_input)
        thread.agent = run.graph_id
        thread.status = "busy"
        if not (run.is_update and "assistant_id" in thread.metadata):
            thread.metadata.update(graph_id=run.graph_id, assistant_id=run.assistant_id)
        self._put_thread(thread)
        self.signals.append(Signal("queued", run.thread_id, run.run_id, thread.owner))
        if run.not_before:
            self.signals.append(Signal("due", DELAYED_RUNS))

    def _check_user_limits(self, owner: str, run_input: RunInput, replaced: int) -> None:
        """Refuse a run past its user's daily cap or share of the queue. It cancels `replaced` other runs."""
        if owner and run_input.calls_model:
            spending = SpendingTable(self).get(owner)
            if spending.usd_left == 0:
                raise spending.refusal()
        limit = self.limits.queued_runs_for(owner)
        if limit:
            self.lock(f"queue of {owner}")
            condition, values = self._matching(ThreadQuery(owner, {}))
            is_theirs = f"(SELECT {condition} FROM @threads t WHERE t.thread_id = q.thread_id)"
            if self.value(f"SELECT count(*) FROM @queue q WHERE {is_theirs}", *values) - replaced >= limit:
                raise ApiError(
                    429, "queue_full", f"You have {limit} unfinished runs, the limit for one user."
                )

    def end_delays(self) -> float | None:
        """Let the runs whose `after_seconds` are over be claimed. Returns when the next one's are."""
        due = f"SELECT number FROM @queue WHERE due_at <= ? {self.FOR_UPDATE_SKIP_LOCKED}"
        rows = self.rows(
            f"UPDATE @queue SET due_at = NULL WHERE number IN ({due}) RETURNING thread_id", time.time()
        )
        for thread in filter(None, (self.thread(thread_id) for (thread_id,) in rows)):
            self.signals.append(Signal("queued", thread.thread_id, owner=thread.owner))
        due_at: float | None = self.value("SELECT min(due_at) FROM @queue")
        return due_at

    def cancel_run(self, thread_id: str, run_id: str, action: CancelAction) -> None:
        thread = self._locked(thread_id)
        run = self.run(thread_id, run_id)
        if thread and run and run.is_active:
            self._cancel(thread, run, action)

    def _cancel(self, thread: Thread, run: Run, action: CancelAction) -> None:
        run.cancel = "rollback" if run.cancel == "rollback" else action
        # A worker must clean up after a run that may have started, and delete a temporary thread.
        if run.attempt or thread.temporary:
            self._put_run(run)
            self.rows(f"UPDATE @queue SET due_at = NULL WHERE {_OF_RUN}", run.run_id)
            self.signals.append(Signal(run.cancel, run.thread_id, run.run_id))
        else:
            run.status = "interrupted"
            self._end(thread, run, thread.interrupt_id)
            self.signals.append(Signal("ended", run.thread_id, run.run_id))

    def delete_run(self, run_id: str) -> None:
        self.rows("DELETE FROM @runs WHERE run_id = ?", run_id)

    def claim(self, thread_id: str) -> Claim | None:
        sql = "SELECT record, what FROM @queue q JOIN @runs USING (number) WHERE q.thread_id = ?"
        thread = self._locked(thread_id)
        # A run whose delay has ended may be older than the one that a crash left running.
        rows = self.rows(f"{sql} AND due_at IS NULL ORDER BY status <> 'running', number LIMIT 1", thread_id)
        if thread is None or not rows:
            return None
        run = Run.model_validate_json(rows[0][0])
        run.status, run.attempt = "running", run.attempt + 1
        if not run.position:  # It was delayed, and others may have gone first.
            thread.give_position(run)
            self._put_thread(thread)
            self.signals.append(Signal("queued", thread_id))
        self._put_run(run)
        return Claim(thread, run, RunInput.model_validate_json(rows[0][1]))

    def release(self, run: Run) -> None:
        thread = self._locked(run.thread_id)
        stored = self.run(run.thread_id, run.run_id)
        if thread and stored:
            self._put_run(stored.model_copy(update={"status": "pending", "attempt": 0}))

    def finish(self, run: Run, interrupt_id: str | None) -> bool:
        thread = self._locked(run.thread_id)
        stored = self.run(run.thread_id, run.run_id)
        if not (thread and stored and stored.is_active):
            return False
        if stored.cancel == "rollback" and run.cancel != "rollback" and not thread.temporary:
            return False  # The worker has not seen the rollback. The next claim undoes the turn.
        self._end(thread, run, interrupt_id)
        return True

    def _end(self, thread: Thread, run: Run, interrupt_id: str | None) -> None:
        """Take a run out of the queue, and store its outcome on its thread."""
        self.rows(f"DELETE FROM @queue WHERE {_OF_RUN}", run.run_id)
        self._report(thread.owner, run)
        run = run.model_copy(update={"webhook": None})
        if run.cancel == "rollback" and not run.failure:
            self.delete_run(run.run_id)
        else:
            self._put_run(run)
        thread.files = newest_paths(run.files, thread.files)
        if run.turn is not None:
            thread.last_turn = run.turn
        if run.rolled_back_turn:
            thread.rolled_back.append(run.rolled_back_turn)
        if run.deleted_runtime:
            thread.generation += 1
        if self.has_work(run.thread_id):
            thread.status = "busy"
        elif interrupt_id:
            thread.status = "interrupted"
        else:
            thread.status = "error" if run.failure and not run.is_update else "idle"
        thread.error = run.failure.model_dump() if run.failure and not run.is_update else None
        thread.interrupt_id = interrupt_id
        self._put_thread(thread)

    def _report(self, owner: str, run: Run) -> None:
        """Record a run's end for its webhook, and its failure on its cron."""
        if run.webhook:
            self.records(Delivery).add(Delivery.of(run, owner, run.webhook))
            self.signals.append(Signal("due", WEBHOOKS))
        if run.cron_id and run.failure:
            cron = self.records(Cron).get(owner, run.cron_id, lock=True)
            if cron:
                cron.last_error = CronFailure(**run.failure.model_dump())
                self.records(Cron).update(cron)

    def has_work(self, thread_id: str) -> bool:
        return bool(self.value("SELECT 1 FROM @queue WHERE thread_id = ? LIMIT 1", thread_id))
