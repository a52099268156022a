"""`HostSupervisor`: starts a runtime's host, replaces it when it has died or hung, and stops it."""

import asyncio
from contextlib import suppress
from typing import Any

from deephost.process import wire
from deephost.resolve.checks.preflight import run_checks
from deephost.resolve.checks.project import check_project
from deephost.runtime.host.connection import HostConnection
from deephost.runtime.host.functions import Functions
from deephost.runtime.host.questions import QuestionHandlers
from deephost.runtime.jobs import Job
from deephost.runtime.storage.conversation import Conversation
from deephost.runtime.storage.rewinds import describe_finished
from deephost.types.reports import RunPlan, raise_failures, resolve_environ
from deephost.workspace.record.markers import TOOL_AT_WORK, is_marked
from deephost_config.errors import FabricError

_RECORD_POLL_SECONDS = 0.05


class HostSupervisor:
    """Keeps at most one host running for a conversation."""

    def __init__(
        self, plan: RunPlan, conversation: Conversation, functions: Functions, questions: QuestionHandlers
    ) -> None:
        self._plan = plan
        self._conversation = conversation
        self._functions = functions
        self._questions = questions
        self.connection: HostConnection | None = None
        """To the latest host, which may have ended."""
        self.tools: dict[str, str] = {}
        self.start_warnings: list[str] = []
        self._pending_warnings: list[str] = []

    @property
    def pid(self) -> int | None:
        return self.connection.pid if self.connection else None

    def take_pending_warnings(self) -> list[str]:
        """Return the warnings that no turn's result has shown yet."""
        warnings = self._pending_warnings
        self._pending_warnings = []
        return warnings

    async def start_first(self) -> None:
        """Start the host of a runtime that has just been opened."""
        try:
            await self._start()
        except FabricError as error:
            if error.stage != "rewind":
                raise
            # The runtime must still open, so that the user can finish the rewind without its files.
            self.start_warnings = [error.message]

    async def ensure_running(self, job: Job[Any]) -> HostConnection | None:
        """Return a host that responds, starting one if needed. Returns None if `job` is cancelled first."""
        connection = self.connection
        if connection and connection.alive and not await connection.responds():
            self._pending_warnings.append("The host had died or hung since the last turn, and was replaced.")
        if job.cancelled:
            return None
        if connection and connection.alive:
            return connection
        resolve_environ(self._plan)
        raise_failures(await asyncio.to_thread(run_checks, self._plan))
        starting = asyncio.create_task(self._start())
        job.on_cancel = starting.cancel
        if job.cancelled:
            starting.cancel()
        await asyncio.wait([starting])
        return None if starting.cancelled() else starting.result()

    async def _start(self) -> HostConnection:
        """Finish what an earlier host or caller left undone, then start a host."""
        conversation = self._conversation
        conversation.stored.confirm()
        await conversation.record_leftovers(just_ended=False)
        rewound = await conversation.finish_rewind()

        connection = await HostConnection.start(self._start_request(), conversation, self._questions)
        self.connection = connection
        conversation.host_history = connection.history
        conversation.mark_workspace_changed()  # The config's `setup` commands have run.

        warnings = [describe_finished(rewound)] if rewound else []
        warnings += [str(check) for check in check_project(self._plan)]
        warnings += connection.ready.warnings
        self._pending_warnings += [warning for warning in warnings if warning not in self.start_warnings]
        self.start_warnings = warnings
        self.tools = connection.ready.tools
        await conversation.catch_up(connection.ready.cursor)
        return connection

    def _start_request(self) -> wire.Start:
        conversation = self._conversation
        stored = conversation.stored
        journal = conversation.journal
        last = journal.last
        return wire.Start(
            plan=self._plan,
            folder=stored.folder,
            runtime_id=stored.runtime_id,
            thread_id=stored.thread_id,
            user=stored.user,
            labels=dict(stored.labels),
            cursor=journal.cursor,
            history=[] if journal.cursor else journal.history_at(0),
            call_ids=journal.call_ids,
            awaiting_approval=bool(conversation.approvals),
            dropped_approvals=bool(last and last.place and last.status == "cancelled"),
            lease_seconds=conversation.lease_seconds,
            functions=[function.spec for function in self._functions.values()],
            question_kinds=self._questions.kinds,
        )

    async def close_calls(self) -> None:
        """Have a running host close the tool calls whose approvals were dropped."""
        if self.connection and await self.connection.responds():
            with suppress(FabricError):  # The next host closes the calls as it starts.
                await self._conversation.catch_up(await self.connection.close_calls())

    async def wait_for_file_record(self) -> None:
        """Wait until the last tool's file changes are recorded. A cancelled turn returns before they are."""
        while is_marked(self._conversation.stored.folder, TOOL_AT_WORK):
            if not (self.connection and await self.connection.responds()):
                await self._conversation.record_leftovers(just_ended=False)
                return
            await asyncio.sleep(_RECORD_POLL_SECONDS)

    async def stop(self) -> list[str]:
        """Stop the host if it runs, and return its last warnings."""
        connection = self.connection if self.connection and self.connection.alive else None
        warnings = await connection.stop() if connection else []
        await self._conversation.record_leftovers(just_ended=connection is not None)
        return warnings

    async def suspend(self) -> None:
        """Stop the host of a runtime that stays open. The next turn starts another, and shows the warnings."""
        self._pending_warnings += await self.stop()

    def forget(self) -> None:
        """Drop a stopped host whose messages are no longer the conversation's."""
        self.connection = None
        self._conversation.host_history = None

    def abandon(self) -> None:
        """End the host without waiting for it."""
        if self.connection:
            self.connection.abandon()
