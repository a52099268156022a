"""A stored conversation and the host that works on it, kept in step through crashes."""

import asyncio
import secrets
import time
from contextlib import suppress
from functools import partial
from typing import Any, Self

from deephost.process import wire
from deephost.resolve.checks.preflight import run_checks
from deephost.resolve.redaction.redactor import Redactor
from deephost.resolve.redaction.sources import redactor_for
from deephost.runtime.host.connection import HostConnection
from deephost.runtime.host.functions import Functions
from deephost.runtime.host.questions import QuestionHandlers
from deephost.runtime.jobs import Job
from deephost.runtime.storage.acquire import acquire_runtime
from deephost.runtime.storage.patches import patch_of_owned
from deephost.runtime.storage.rewinds import describe_finished, finish_rewind, plan_rewind, record_leftovers
from deephost.runtime.turn.budgets import already_spent
from deephost.runtime.turn.decisions import check_decisions, check_site, describe, site_of
from deephost.runtime.turn.idempotency import find_first, receipt_for, repeat_result
from deephost.runtime.turn.request import QueuedTurn
from deephost.runtime.turn.results import make_result
from deephost.runtime.turn.steering import not_yet_in
from deephost.store.errors import describe_left_behind, not_stored
from deephost.store.journal import Entry, Journal
from deephost.store.open_request import OpenRequest
from deephost.store.protocol import OwnedRuntime
from deephost.store.transcripts import relative_to
from deephost.system.blocking import finish_in_thread
from deephost.types.content import UserMessage
from deephost.types.errors import StorageError, error_for
from deephost.types.gate import ModelGate
from deephost.types.outcome import outcome_fields
from deephost.types.patch import Patch
from deephost.types.reports import RunPlan, raise_failures, resolve_environ
from deephost.types.results import Approval, CommandResult, ErrorInfo, Message, RunResult
from deephost.types.stored import Cursor, RewindResult
from deephost.workspace.record.markers import JOBS_AT_WORK, TOOL_AT_WORK, has_baseline, is_marked
from deephost_config.errors import FabricError

_UNFINISHED = "The turn has no recorded end: its caller died, or could not store it."
_RECORD_POLL_SECONDS = 0.05


class Session:
    """Takes one call at a time: `Runtime` does the queueing."""

    def __init__(
        self, plan: RunPlan, stored: OwnedRuntime, functions: Functions, questions: QuestionHandlers
    ) -> None:
        self.plan = plan
        self._functions = functions
        self._questions = questions
        self.runtime_id = stored.runtime_id
        self.thread_id = stored.thread_id
        self.warnings: list[str] = []
        self.tools: dict[str, str] = {}
        self.stored = stored
        self.gate: ModelGate | None = None
        self._connection: HostConnection | None = None
        self._untold: list[str] = []
        self._told_left_behind: set[tuple[str, str]] = set()

    @classmethod
    async def open(
        cls, plan: RunPlan, request: OpenRequest, functions: Functions, questions: QuestionHandlers
    ) -> Self:
        opened = await acquire_runtime(plan, request)
        session = cls(plan, opened.runtime, functions, questions)
        syncing = asyncio.create_task(finish_in_thread(opened.runtime.sync))
        try:
            await session._start_first_host()
            if opened.is_new or request.seed:  # Its workspace is there for all, before any turn.
                await session._save()
        except BaseException:
            if session._connection:
                session._connection.abandon()
            with suppress(StorageError):  # The start's own fault is the one to tell.
                await finish_in_thread(opened.undo)
            raise
        finally:
            with suppress(StorageError):  # The first turn meets the same fault, and reports it.
                await syncing
        return session

    @property
    def _journal(self) -> Journal:
        return self.stored.journal

    @property
    def history(self) -> list[Message]:
        return self._connection.history if self._connection else self._journal.history

    @property
    def approvals(self) -> list[Approval]:
        return list(self._journal.last.approvals) if self._journal.last else []

    async def _start_first_host(self) -> None:
        try:
            await self._start_host()
        except FabricError as error:
            if error.stage != "rewind":
                raise
            self.warnings = [error.message]  # The runtime must open, or nobody could give those files up.

    async def _start_host(self) -> HostConnection:
        self.stored.confirm()
        await self._record_leftovers(just_ended=False)
        rewound = await self._finish_rewind()
        last = self._journal.last
        start = wire.Start(
            plan=self.plan,
            folder=self.stored.folder,
            runtime_id=self.runtime_id,
            thread_id=self.thread_id,
            cursor=self._journal.cursor,
            history=[] if self._journal.cursor else self._journal.history_at(0),
            call_ids=self._journal.call_ids,
            awaiting_approval=bool(self.approvals),
            dropped_approvals=bool(last and last.place and last.status == "cancelled"),
            lease_seconds=self.stored.lease_seconds,
            functions=[function.spec for function in self._functions.values()],
            question_kinds=self._questions.kinds,
        )
        connection = self._connection = await HostConnection.start(start, self.stored, self._questions)
        self.stored.workspace_changed()  # By `setup`.
        warnings = [*([describe_finished(rewound)] if rewound else []), *connection.ready.warnings]
        self._untold += [warning for warning in warnings if warning not in self.warnings]
        self.warnings, self.tools = warnings, connection.ready.tools
        await self._catch_up(connection.ready.cursor)
        return connection

    async def _catch_up(self, cursor: Cursor | None) -> None:
        """Add to the last turn what was recovered or closed off after it ended."""
        last = self._journal.last
        if last and (not last.finished or cursor != last.cursor or self.history != self._journal.history):
            with suppress(StorageError):  # The next entry carries the same change.
                await self._record(last, cursor=cursor, finished=True, revision=secrets.token_hex(8))

    async def _record(self, entry: Entry, *, sync: bool = True, **changes: Any) -> None:
        keep = wire.shared_length(self._journal.history, self.history)
        if entry.number < self._journal.next_number:
            changes.setdefault("recording", None)  # Stored once, with the turn's end.
            changes["input"] = None  # The journal has it from the turn's first line.
        entry = entry.model_copy(update={**changes, "keep": keep, "messages": self.history[keep:]})
        # The next turn may leave the journal with the only current copy of its messages.
        if sync or entry.messages or self.stored.lease_seconds:
            await finish_in_thread(lambda: self.stored.append(entry, sync=True))
        else:
            self.stored.append(entry, sync=False)

    def admit(self, turn: QueuedTurn) -> None:
        """Raise if the turn cannot run now."""
        if find_first(self.stored, turn):
            return
        if turn.request.decisions is not None:
            turn.wire.decisions = check_decisions(turn.request.decisions, self.approvals)
            if self._journal.last and self._journal.last.place:
                check_site(turn.wire.decisions, self._journal.last.place, site_of(self.plan))
        elif self.approvals and not turn.request.drops_approvals:
            message = f"Waiting for a decision: {describe(self.approvals)}. Call decide(), or cancel() to drop them."
            raise error_for("approval_pending", message, stage="invoke")
        elif turn.request.request.message_id and not not_yet_in(self.history, [turn.wire.message]):
            message = f"The conversation has a message with the id {turn.wire.message.id!r} already."
            raise error_for("config_invalid", message, stage="invoke")

    async def run(self, turn: QueuedTurn) -> RunResult:
        if first := find_first(self.stored, turn):
            return repeat_result(
                self.plan, self.stored, self._connection.pid if self._connection else None, turn, first
            )
        started_at = time.time()
        try:
            connection = await self._ready_host(turn)
            done = (
                wire.Done(status="cancelled")
                if connection is None
                else await self._run_and_store(connection, turn, started_at)
            )
        except FabricError as error:
            done = wire.Done(status="failed", error=ErrorInfo.from_exception(error))
        except BaseException:
            self.abandon_host()
            raise
        return self.result(turn, done, started_at)

    def result(self, turn: QueuedTurn, done: wire.Done, started_at: float) -> RunResult:
        pid = self._connection.pid if self._connection else None
        return make_result(self.plan, self.stored, pid, turn, done, self.history, started_at)

    async def _ready_host(self, turn: Job[Any]) -> HostConnection | None:
        """The host, replaced if need be. None if the turn was cancelled first."""
        connection = self._connection
        if connection and connection.alive and not await connection.responds():
            self._untold.append("The host had died or hung since the last turn, and was replaced.")
        if turn.cancelled:
            return None
        if connection and connection.alive:
            return connection
        resolve_environ(self.plan)
        raise_failures(await asyncio.to_thread(run_checks, self.plan))
        starting = asyncio.create_task(self._start_host())
        turn.on_cancel = starting.cancel
        if turn.cancelled:
            starting.cancel()
        await asyncio.wait([starting])
        return None if starting.cancelled() else starting.result()

    async def _run_and_store(
        self, connection: HostConnection, turn: QueuedTurn, started_at: float
    ) -> wire.Done:
        turn.wire.drops_approvals = turn.request.decisions is None and bool(self.approvals)
        turn.wire.spent = already_spent(self.plan, self._journal, turn)
        turn.wire.unread = not_yet_in(self.history, self._journal.last.unread if self._journal.last else [])
        redactor, takes_input = (
            connection.redactor.refresh().conversation,
            turn.request.decisions is None and not turn.request.compact,
        )
        number, previous = self._journal.next_number, self._journal.last_number
        begun = Entry(
            number=number,
            follows=None if previous == number - 1 else previous,
            input=redactor.text(turn.wire.message.text) if takes_input else None,
            attachments=turn.wire.message.attachments,
            unread=turn.wire.unread,
            invocation_id=turn.wire.invocation_id,
            request_id=turn.wire.request_id,
            status="failed",
            error=ErrorInfo.of("host_crashed", _UNFINISHED),
            started_at=started_at,
            keep=0,
            cursor=self._journal.cursor,
            finished=False,
            receipt=receipt_for(turn),
        )
        try:
            for _, data in turn.request.attachments:
                await finish_in_thread(partial(self.stored.write_blob, data))
            # Decisions and keys are spent before any call runs, so that no crash can let it run a second time.
            await self._record(begun, sync=turn.request.decisions is not None or begun.receipt is not None)
        except StorageError as error:
            return wire.Done(status="failed", error=not_stored(error))
        turn.wire.number = begun.number
        done = await connection.run(
            turn, self.plan.config.runtime.timeout_seconds, self.gate, self._functions
        )
        done.warnings[:0], self._untold = [*turn.request.warnings, *self._untold], []
        if not connection.alive:
            await self._record_leftovers(just_ended=True)
        if any(call.kind == "tool" for call in done.calls) or not connection.alive:
            self.stored.workspace_changed()
        unread = not_yet_in(self.history, [*turn.wire.unread, *turn.steering.accepted])
        try:
            await self._record(
                begun,
                **outcome_fields(done),
                recording=self._journal.recordings.news_in(done.recording),
                artifacts=relative_to(self.stored.folder, done.artifacts),
                seconds=time.time() - started_at,
                cursor=done.cursor or begun.cursor,
                finished=True,
                unread=[_without_secrets(message, redactor) for message in unread],
                receipt=receipt_for(turn, done),
                place=site_of(self.plan) if done.approvals else None,
            )
        except StorageError as error:
            done.status, done.approvals, done.error = "failed", [], not_stored(error)
        done.warnings += self._newly_left_behind()
        return done

    def _newly_left_behind(self) -> list[str]:
        new = sorted(self.stored.left_behind.items() - self._told_left_behind)
        self._told_left_behind.update(new)
        return [describe_left_behind(dict(new))] if new else []

    async def leave_for_next_turn(self, message: UserMessage) -> None:
        last = self._journal.last
        assert last is not None
        redactor = redactor_for(self.plan).conversation
        await self._record(last, unread=[*last.unread, _without_secrets(message, redactor)])

    async def drop_approvals(self) -> None:
        """The turn that waits becomes a cancelled one."""
        if not (last := self._journal.last) or not last.approvals:
            return
        await self._record(last, status="cancelled", approvals=[])
        if self._connection and await self._connection.responds():
            with suppress(FabricError):  # The next host closes the calls as it starts.
                await self._catch_up(await self._connection.close_calls())

    async def patch(self, turn: int | None) -> Patch:
        await self._wait_for_record()
        return await finish_in_thread(lambda: patch_of_owned(self.stored, turn))

    async def _wait_for_record(self) -> None:
        """A cancelled turn returns before its host has recorded what the last tool changed."""
        while is_marked(self.stored.folder, TOOL_AT_WORK):
            if self._connection and self._connection.alive and await self._connection.responds():
                await asyncio.sleep(_RECORD_POLL_SECONDS)
            else:
                return await self._record_leftovers(just_ended=False)
        return None

    async def _record_leftovers(self, *, just_ended: bool) -> None:
        if has_baseline(self.stored.folder):
            await finish_in_thread(lambda: record_leftovers(self.plan, self.stored, just_ended=just_ended))

    async def rewind(self, to_turn: int, files: bool) -> RewindResult:
        self._journal.require_turn(to_turn, "to_turn", self.runtime_id)
        await self._wait_for_record()
        if to_turn != self._journal.last_number and is_marked(self.stored.folder, JOBS_AT_WORK):
            await self.rest()  # Background jobs must have ended before their changes can be known.
        earlier = await self._finish_rewind(files=files)
        rewind = await finish_in_thread(lambda: plan_rewind(self.plan, self.stored, to_turn, files))
        if rewind.undone or rewind.redone:
            await self.rest()
            await finish_in_thread(lambda: self.stored.append(rewind, sync=True))
            self._connection = None  # Its history is no longer the conversation.
        return await self._finish_rewind() or earlier or RewindResult(to_turn=to_turn)

    async def _finish_rewind(self, *, files: bool = True) -> RewindResult | None:
        if (begun := self._journal.unfinished_rewind) is None:
            return None
        rewind = begun.model_copy(update={"files": begun.files and files})
        return await finish_in_thread(lambda: finish_rewind(self.plan, self.stored, rewind))

    async def execute(self, job: Job[CommandResult], request: wire.Execute) -> CommandResult:
        connection = await self._ready_host(job)
        if connection is None:
            return wire.INTERRUPTED
        await self._save()  # Like a tool, a command starts only for the runtime's owner.
        try:
            result = await connection.execute(job, request)
        finally:
            self.stored.workspace_changed()
        await self._save()
        return result

    async def _save(self) -> None:
        if self.stored.lease_seconds:
            await finish_in_thread(self.stored.save)

    async def rest(self) -> None:
        """End the host. The runtime stays open, and the next turn starts another."""
        self._untold += await self._stop_host()

    async def _stop_host(self) -> list[str]:
        connection = self._connection if self._connection and self._connection.alive else None
        warnings = await connection.stop() if connection else []
        await self._record_leftovers(just_ended=connection is not None)
        return warnings

    async def go_on_with(self, stored: OwnedRuntime) -> None:
        """After others have had the runtime."""
        if stored.thread_id != self.thread_id:
            await finish_in_thread(stored.release)
            message = f"Runtime {self.runtime_id} was removed, and another has taken its name."
            raise error_for("runtime_not_found", message, stage="invoke")
        self.stored, self._connection = stored, None

    def abandon_host(self) -> None:
        if self._connection:
            self._connection.abandon()

    async def close(self) -> list[str]:
        try:
            return await self._stop_host()
        finally:
            await finish_in_thread(self.stored.release)


def _without_secrets(message: UserMessage, redactor: Redactor) -> UserMessage:
    return message.model_copy(update={"text": redactor.text(message.text)})
