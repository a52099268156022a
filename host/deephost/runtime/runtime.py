"""`Runtime`: one conversation, whose turns run in the order of the calls."""

import asyncio
import itertools
import os
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from enum import StrEnum
from functools import partial
from typing import Any, NoReturn, Self, TypeVar

from deephost.process import wire
from deephost.runtime.commands import make_command
from deephost.runtime.jobs import Job, JobQueue
from deephost.runtime.messages.completions import Completion
from deephost.runtime.session import Session
from deephost.runtime.storage.handover import Handover
from deephost.runtime.streams.events import TurnEvents
from deephost.runtime.streams.invoke import InvokeStream
from deephost.runtime.streams.openai import OpenAIInvokeStream
from deephost.runtime.turn.attachments import AttachmentSource
from deephost.runtime.turn.request import Decisions, QueuedTurn, TurnRequest
from deephost.system.event_loop import background_loop, call_on, wait_until_done
from deephost.types.content import UserMessage
from deephost.types.errors import FabricCapabilityError, error_for
from deephost.types.events import StreamEvent
from deephost.types.patch import Patch
from deephost.types.recording import Recording
from deephost.types.reports import RuntimeHandle
from deephost.types.results import Approval, CommandResult, ErrorInfo, Message, RunRequest, RunResult
from deephost.types.stored import RewindResult
from deephost_config.errors import FabricError

T = TypeVar("T")

MAX_QUEUED_TURNS = 1000


class RuntimeStatus(StrEnum):
    ACTIVE = "active"
    STOPPED = "stopped"
    FAILED = "failed"
    """Never reported, as a runtime takes the next turn after any failure. NeMo Fabric programs test for it."""


class Runtime:
    """Get one from `Fabric.start_runtime`, and end it with `stop()` or `async with`. Any thread may use it."""

    supports_streaming = True
    supports_openai_streaming = True

    def __init__(self, session: Session, wait_seconds: float = 0) -> None:
        self._session = session
        self._jobs = JobQueue(session.plan.config.runtime.idle_seconds, session.rest)
        self._handover = Handover(session, self._jobs, wait_seconds)
        self._stopping: Job[None] | None = None
        self._pid = os.getpid()
        self._sequence = itertools.count(1)
        self._ended_events: TurnEvents | None = None
        self._invocations: list[dict[str, str]] = []
        self._closing_warnings: list[str] = []

    @property
    def runtime_id(self) -> str:
        return self._session.runtime_id

    @property
    def status(self) -> RuntimeStatus:
        return RuntimeStatus.STOPPED if self._stopping else RuntimeStatus.ACTIVE

    @property
    def messages(self) -> list[Message]:
        """The conversation so far."""
        return list(self._session.history)

    @property
    def recording(self) -> Recording:
        """What an export needs besides the messages, for the turns that have ended."""
        return self._session.stored.journal.recordings.whole

    @property
    def approvals(self) -> list[Approval]:
        """The calls that wait for `decide`, also just after a resume."""
        return self._session.approvals

    @property
    def tools(self) -> dict[str, str]:
        """The main agent's tools when its host started, each with the first line of its description."""
        return dict(self._session.tools)

    @property
    def warnings(self) -> list[str]:
        """What starting the host had to say, and stopping it."""
        return [*self._session.warnings, *self._closing_warnings]

    @property
    def invocations(self) -> list[dict[str, str]]:
        """The turns that this object has run."""
        return [dict(invocation) for invocation in self._invocations]

    @property
    def handle(self) -> RuntimeHandle:
        plan = self._session.plan
        return RuntimeHandle(
            runtime_id=self.runtime_id,
            runtime_binding=self._session.thread_id,
            agent_name=plan.agent_name,
            harness=plan.adapter.adapter_id,
            adapter_id=plan.adapter.adapter_id,
            environment={
                "provider": plan.config.environment_provider,
                "workspace": plan.workspace and str(plan.workspace),
                "artifacts": str(plan.artifacts),
            },
        )

    async def invoke(
        self,
        *,
        input: Any = None,
        request: RunRequest | None = None,
        attachments: Sequence[AttachmentSource] | None = None,
        context: Mapping[str, Any] | None = None,
        idempotency_key: str | None = None,
    ) -> RunResult:
        """Run one turn. Cancelling the awaiting task cancels the turn."""
        turn_request = TurnRequest.of(
            self._session.plan,
            input,
            request,
            attachments=attachments,
            context=context,
            idempotency_key=idempotency_key,
        )
        return await self._queue_turn(turn_request).wait()

    async def decide(
        self,
        decisions: Decisions,
        *,
        context: Mapping[str, Any] | None = None,
        idempotency_key: str | None = None,
    ) -> RunResult:
        """Go on with a turn that awaits approval, given one decision for each waiting call by its id."""
        turn_request = TurnRequest.of(
            self._session.plan, decisions=decisions or {}, context=context, idempotency_key=idempotency_key
        )
        return await self._queue_turn(turn_request).wait()

    def stream(
        self,
        *,
        input: Any = None,
        request: RunRequest | None = None,
        decisions: Decisions | None = None,
        attachments: Sequence[AttachmentSource] | None = None,
        context: Mapping[str, Any] | None = None,
        idempotency_key: str | None = None,
        messages: bool = False,
        drop_approvals: bool = False,
    ) -> InvokeStream:
        """Like `invoke`, or with `decisions` like `decide`, but yields events as they happen.

        With `messages`, each change of the conversation is an event too. With `drop_approvals`, an input is
        taken while calls wait: this turn drops them, so a rewind of it has them wait again.
        """
        turn_request = TurnRequest.of(
            self._session.plan,
            input,
            request,
            attachments=attachments,
            context=context,
            decisions=decisions,
            idempotency_key=idempotency_key,
        )
        turn_request = replace(turn_request, reports_messages=messages, drops_approvals=drop_approvals)
        return InvokeStream(self._queue_turn(turn_request, stream=True))

    async def steer(self, text: str) -> InvokeStream | None:
        """Add a user's message to the running turn, for its next model call.

        If no turn can take it any more, it becomes a turn of its own, whose stream is returned.
        """
        self._check_process()
        turn = self._current_turn()
        # Whether the message is just in time must not decide which context its tools see.
        turn_request = TurnRequest.of(
            self._session.plan, text, context=turn.request.request.context if turn else None
        )
        message = UserMessage(text=turn_request.request.input)
        # Never queued behind another turn, which might end waiting for approval and so have it refused.
        while True:
            with self._jobs.lock:
                if (turn := self._current_turn()) is None and not self.approvals:
                    return InvokeStream(self._queue_turn(turn_request, stream=True))
            if turn is None:
                return await self._do(lambda _: self._session.leave_for_next_turn(message))
            call_on(background_loop(), partial(turn.steering.offer, message, taken := Future[bool]()))
            await wait_until_done(taken)
            if taken.result():
                return None

    async def compact(self) -> RunResult:
        """Summarize the conversation now. The model then sees the summary, and `messages` stays whole."""
        return await self._queue_turn(TurnRequest(RunRequest(), compact=True)).wait()

    async def events(self, *, after: int | None = None) -> AsyncIterator[StreamEvent]:
        """Read the running turn's events, from its start or `after` a `seq`, until it ends.

        Any number of readers may. One that leaves or is cancelled does not affect the turn.
        """
        self._check_process()
        if not isinstance(after, int | None):
            raise error_for("config_invalid", "after= must be an event's seq, as an int.", stage="invoke")
        await asyncio.sleep(0)  # A turn whose task was made just now is then in the queue.
        with self._jobs.lock:
            turns = [turn.events] if (turn := self._current_turn()) else []
            ended = self._ended_events
        # A reader that comes back may find its turn over, and the next one begun.
        if after is not None and ended and ended not in turns and (not turns or ended.first_seq <= after):
            turns.insert(0, ended)
        for reader in [events.join(after or 0) for events in turns]:
            while event := await reader.get():
                yield event

    async def execute(self, command: str, *, timeout_seconds: int | None = None) -> CommandResult:
        """Run a command in the sandbox, between turns. The agent is not told."""
        request = make_command(self._session.plan, command, timeout_seconds)
        return await self._do(lambda job: self._session.execute(job, request))

    async def patch(self, *, turn: int | None = None) -> Patch:
        """What the conversation's turns changed in the workspace, or what one turn did. It waits its turn."""
        return await self._do(lambda _: self._session.patch(turn))

    async def rewind(self, *, to_turn: int, files: bool = True) -> RewindResult:
        """Take the conversation back to the end of a turn, and with `files` the workspace too.

        Raises `workspace_conflict`, and changes nothing, if such a file has been changed since.
        """
        return await self._do(lambda _: self._session.rewind(to_turn, bool(files)))

    def invoke_stream(self, **arguments: Any) -> NoReturn:
        raise FabricCapabilityError("Use Runtime.stream().", stage="invoke", code="streaming_unavailable")

    def invoke_openai_stream(
        self, *, input: Any = None, request: RunRequest | None = None, **arguments: Any
    ) -> OpenAIInvokeStream:
        """Like `stream`, whose other arguments it takes, but yields OpenAI's Chat Completions chunks."""
        stream = self.stream(input=input, request=request, **arguments)
        return OpenAIInvokeStream(stream, Completion(uuid.uuid4().hex, self._session.plan.agent_name))

    async def cancel(self) -> None:
        """End the running turn or command, or drop the approvals that wait. Queued turns still run."""
        self._check_process()
        with self._jobs.lock:
            if self._stopping:
                return
            for job in self._jobs.jobs[:1]:
                job.cancel()
            # Also covers a turn that reaches its approval just before the cancel reaches it.
            dropping = Job[None](self._drop_approvals, lambda _: None)
            self._jobs.add(dropping, urgent=True)
        await dropping.wait()

    async def _drop_approvals(self, job: Job[None]) -> None:
        if self.approvals:
            await self._handover.take_back(job)
            await self._session.drop_approvals()

    async def stop(self) -> None:
        """Cancel the running and queued turns and end the host. The runtime can be resumed later."""
        if os.getpid() != self._pid:
            return  # The parent's runtime goes on.
        with self._jobs.lock:
            if self._stopping is None:
                self._stopping = Job[None](self._close, lambda _: None)
                self._jobs.close(self._stopping)
        await wait_until_done(self._stopping.result)
        self._stopping.result.result()

    async def _close(self, job: Job[None]) -> None:
        self._closing_warnings = await self._session.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.stop()

    def _check_process(self) -> None:
        if os.getpid() != self._pid:
            message = (
                f"Runtime {self.runtime_id} belongs to process {self._pid}, and cannot be used in a fork of it. "
                "Start or resume a runtime in this process."
            )
            raise error_for("runtime_locked", message, stage="invoke")

    def _check_room(self) -> None:
        if self._stopping:
            raise self._stopped()
        if len(self._jobs) >= MAX_QUEUED_TURNS:
            message = f"The limit of {MAX_QUEUED_TURNS:,} queued turns is reached. Wait for some to end."
            raise error_for("input_too_large", message, stage="invoke", retryable=True)

    def _stopped(self) -> FabricError:
        message = f"Runtime {self.runtime_id} is stopped. Continue it with start_runtime(resume=...)."
        return error_for("runtime_stopped", message, stage="invoke")

    async def _do(self, work: Callable[[Job[T]], Awaitable[T]]) -> T:
        """Queue work that is no turn. Once begun it runs to its end, unless it sets the job's `on_cancel`."""

        def refuse(job: Job[T]) -> NoReturn:
            if self._stopping:
                raise self._stopped()
            raise error_for("cancelled", "It was cancelled before it began.", stage="invoke")

        async def work_in_hand(job: Job[T]) -> T:
            await self._handover.take_back(job)
            return await work(job)

        self._check_process()
        with self._jobs.lock:
            self._check_room()
            self._jobs.add(job := Job[T](work_in_hand, refuse))
        return await job.wait()

    def _current_turn(self) -> QueuedTurn | None:
        return next((job for job in self._jobs.jobs if isinstance(job, QueuedTurn)), None)

    def _queue_turn(self, request: TurnRequest, *, stream: bool = False) -> QueuedTurn:
        self._check_process()
        turn = QueuedTurn(request, stream, self._sequence, self._run, self._withdrawn)
        with self._jobs.lock:
            self._check_room()
            if self._jobs.is_empty and self._handover.is_in_hand:
                self._session.admit(turn)
            self._jobs.add(turn)
        return turn

    def _withdrawn(self, turn: QueuedTurn) -> RunResult:
        return self._session.result(turn, wire.Done(status="cancelled"), time.time())

    async def _run(self, turn: QueuedTurn) -> RunResult:
        try:
            await self._handover.take_back(turn)
        except FabricError as error:
            failed = wire.Done(status="failed", error=ErrorInfo.from_exception(error))
            return (
                self._withdrawn(turn) if turn.cancelled else self._session.result(turn, failed, time.time())
            )
        self._session.admit(turn)
        result = await self._session.run(turn)
        if turn.events.first_seq:  # A repeat has none, and its client may yet ask for those of the first.
            self._ended_events = turn.events
        self._invocations.append({key: result[key] for key in ("request_id", "runtime_id", "invocation_id")})
        return result
