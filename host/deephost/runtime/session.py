"""`Session`: the life of a turn, from the checks before it to its stored result."""

import asyncio
import time
from contextlib import nullcontext, suppress
from itertools import takewhile
from typing import Self

from deephost.process import wire
from deephost.runtime.host.functions import Functions
from deephost.runtime.host.questions import QuestionHandlers
from deephost.runtime.host.startup import start_seconds
from deephost.runtime.host.supervisor import HostSupervisor
from deephost.runtime.jobs import Job
from deephost.runtime.storage.acquire import acquire_runtime
from deephost.runtime.storage.conversation import Conversation
from deephost.runtime.storage.files import stream_file
from deephost.runtime.storage.patches import patch_of_owned
from deephost.runtime.storage.rewinds import plan_rewind
from deephost.runtime.storage.uploads import Uploads
from deephost.runtime.turn.decisions import check_decisions, check_site, describe, site_of
from deephost.runtime.turn.idempotency import find_first, repeat_result
from deephost.runtime.turn.request import QueuedTurn
from deephost.runtime.turn.results import make_result
from deephost.runtime.turn.steering import not_yet_in
from deephost.store.errors import not_stored
from deephost.store.journal import Journal
from deephost.store.open_request import OpenRequest
from deephost.store.protocol import OwnedRuntime
from deephost.system.blocking import finish_in_thread
from deephost.types.errors import StorageError, error_for
from deephost.types.gate import ModelGate
from deephost.types.patch import Patch
from deephost.types.reports import RunPlan
from deephost.types.results import CommandResult, ErrorInfo, RunResult, RunUsage
from deephost.types.stored import RewindResult
from deephost.types.updates import StateUpdate
from deephost.workspace.record.markers import JOBS_AT_WORK, is_marked
from deephost_config.errors import FabricError


class Session:
    """Runs turns, commands and rewinds on a stored conversation and its host.

    It takes one call at a time. `Scheduler` does the queueing.
    """

    def __init__(
        self, plan: RunPlan, stored: OwnedRuntime, functions: Functions, questions: QuestionHandlers
    ) -> None:
        self.plan = plan
        self.runtime_id = stored.runtime_id
        self.thread_id = stored.thread_id
        self.conversation = Conversation(plan, stored)
        self.host = HostSupervisor(plan, self.conversation, functions, questions)
        self.gate: ModelGate | None = None
        self._functions = functions

    @classmethod
    async def open(
        cls, plan: RunPlan, request: OpenRequest, functions: Functions, questions: QuestionHandlers
    ) -> Self:
        """Acquire the stored runtime and start its host. A failed start leaves no new runtime behind."""
        opened = await acquire_runtime(plan, request)
        session = cls(plan, opened.runtime, functions, questions)
        syncing = asyncio.create_task(finish_in_thread(opened.runtime.sync))
        try:
            await session.host.start_first()
            if opened.is_new or request.seed:  # Other machines can read its workspace before any turn.
                await session.conversation.save()
        except BaseException:
            session.host.abandon()
            with suppress(StorageError):  # The start's own error is the one to report.
                await finish_in_thread(opened.undo)
            raise
        finally:
            with suppress(StorageError):  # The first turn meets the same error, and reports it.
                await syncing
        return session

    @property
    def stored(self) -> OwnedRuntime:
        return self.conversation.stored

    def admit(self, turn: QueuedTurn) -> None:
        """Raise if the turn cannot run now."""
        if find_first(self.stored, turn):
            return
        approvals = self.conversation.approvals
        last = self.conversation.journal.last
        if turn.request.decisions is not None:
            turn.wire.decisions = check_decisions(turn.request.decisions, approvals)
            if last and last.place:
                check_site(turn.wire.decisions, last.place, site_of(self.plan))
        elif approvals and not turn.request.drops_approvals:
            message = (
                f"Waiting for a decision: {describe(approvals)}. Call decide(), or cancel() to drop them."
            )
            raise error_for("approval_pending", message, stage="invoke")
        elif turn.request.run_request.message_id and not not_yet_in(
            self.conversation.history, [turn.wire.message]
        ):
            message = f"The conversation has a message with the id {turn.wire.message.id!r} already."
            raise error_for("config_invalid", message, stage="invoke")

    async def run(self, turn: QueuedTurn) -> RunResult:
        """Run an admitted turn. A failure comes back as a failed result."""
        first = find_first(self.stored, turn)
        if first:
            return repeat_result(self.plan, self.stored, self.host.pid, turn, first)
        started_at = time.time()
        try:
            done = await self._run_and_store(turn, started_at)
        except FabricError as error:
            done = wire.Done(status="failed", error=ErrorInfo.from_exception(error))
        except BaseException:
            self.host.abandon()
            raise
        return self.result(turn, done, started_at)

    async def _run_and_store(self, turn: QueuedTurn, started_at: float) -> wire.Done:
        conversation = self.conversation
        connection = await self.host.ensure_running(turn)
        if connection is None:
            return wire.Done(status="cancelled")

        if turn.request.files:
            await self.write_files(turn.request.files)
        self._carry_over(turn)
        redactor = connection.redactor.refresh().conversation
        if turn.wire.update:
            turn.wire.update = StateUpdate.from_mapping(redactor(turn.wire.update.to_mapping()))
        try:
            entry = await conversation.begin_turn(turn, started_at, redactor)
        except StorageError as error:
            return wire.Done(status="failed", error=not_stored(error))
        turn.wire.number = entry.number

        timeout_seconds = self.plan.config.runtime.timeout_seconds
        done = await connection.run(turn, timeout_seconds, self.gate, self._functions)
        done.warnings[:0] = [*turn.request.warnings, *self.host.take_pending_warnings()]
        if not connection.alive:
            await conversation.record_leftovers(just_ended=True)
        if any(call.kind == "tool" for call in done.calls) or not connection.alive:
            conversation.mark_workspace_changed()

        try:
            await conversation.end_turn(entry, turn, done, redactor)
        except StorageError as error:
            done.status = "failed"
            done.approvals = []
            done.error = not_stored(error)
        done.warnings += conversation.take_left_behind_warnings()
        return done

    def _carry_over(self, turn: QueuedTurn) -> None:
        """Add what earlier turns left for this one: approvals to drop, budget spent and unread steering."""
        conversation = self.conversation
        last = conversation.journal.last
        turn.wire.drops_approvals = turn.request.decisions is None and bool(conversation.approvals)
        turn.wire.spent = _already_spent(self.plan, conversation.journal, turn)
        turn.wire.unread = not_yet_in(conversation.history, last.unread if last else [])

    def result(self, turn: QueuedTurn, done: wire.Done, started_at: float) -> RunResult:
        history = self.conversation.history
        return make_result(self.plan, self.stored, self.host.pid, turn, done, history, started_at)

    async def drop_approvals(self) -> None:
        """Cancel the turn that awaits approval, if there is one."""
        if self.conversation.approvals:
            await self.conversation.cancel_last_turn()
            await self.host.close_calls()

    async def execute(self, job: Job[CommandResult], request: wire.Execute) -> CommandResult:
        """Run the caller's command in the sandbox."""
        connection = await self.host.ensure_running(job)
        if connection is None:
            return wire.INTERRUPTED
        await self.conversation.save()  # Like a tool, a command starts only for the runtime's owner.
        try:
            result = await connection.execute(job, request)
        finally:
            self.conversation.mark_workspace_changed()
        await self.conversation.save()
        return result

    async def write_files(self, uploads: Uploads) -> None:
        await self.host.wait_for_file_record()  # Or they would pass for the work of the last tool.
        await self.conversation.write_files(uploads)

    async def read_file(self, path: str) -> bytes:
        chunks = stream_file(self.plan, path, nullcontext(self.stored.folder))
        return await finish_in_thread(lambda: b"".join(chunks))

    async def query_mcp(self, job: Job[wire.McpAnswer], query: wire.McpQuery) -> wire.McpAnswer:
        connection = await self.host.ensure_running(job)
        if connection is None:
            raise error_for("mcp_unavailable", "The request was cancelled.", stage="invoke")
        return await connection.query_mcp(job, query, start_seconds(self.plan))

    async def patch(self, turn: int | None) -> Patch:
        await self.host.wait_for_file_record()
        return await finish_in_thread(lambda: patch_of_owned(self.stored, turn))

    async def rewind(self, to_turn: int, files: bool) -> RewindResult:
        journal = self.conversation.journal
        journal.require_turn(to_turn, "to_turn", self.runtime_id)
        await self.host.wait_for_file_record()
        if to_turn != journal.last_number and is_marked(self.stored.folder, JOBS_AT_WORK):
            await self.host.suspend()  # Background jobs must have ended before their changes can be known.
        earlier = await self.conversation.finish_rewind(files=files)
        rewind = await finish_in_thread(lambda: plan_rewind(self.plan, self.stored, to_turn, files))
        if rewind.undone or rewind.redone:
            await self.host.suspend()
            await finish_in_thread(lambda: self.stored.append(rewind, sync=True))
            self.host.forget()
        return await self.conversation.finish_rewind() or earlier or RewindResult(to_turn=to_turn)

    async def close(self) -> list[str]:
        """Stop the host and release the runtime. Returns the host's last warnings."""
        try:
            return await self.host.stop()
        finally:
            await finish_in_thread(self.stored.release)


def _already_spent(plan: RunPlan, journal: Journal, turn: QueuedTurn) -> RunUsage:
    """Return what earlier turns have used of this turn's budgets."""
    scope = plan.config.runtime.budget_scope
    if scope == "runtime":
        return journal.usage
    if scope == "turn" or turn.request.decisions is None:
        return RunUsage()
    paused = takewhile(lambda entry: entry.status == "awaiting_approval", reversed(journal.kept))
    return RunUsage.total(entry.usage for entry in paused)
