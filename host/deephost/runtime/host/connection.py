"""The caller's connection to one host: runs turns and commands on it, and notices when it has died or hung."""

import asyncio
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from typing import Any, Self, TypeVar

from deephost.process import wire
from deephost.process.adapter import HaltReason, halted
from deephost.process.countdown import Countdown
from deephost.process.handle import HostProcess
from deephost.runtime.host.functions import FunctionCalls, Functions
from deephost.runtime.host.items import answer_store_request
from deephost.runtime.host.questions import QuestionHandlers
from deephost.runtime.host.rotated_secrets import RotatedSecrets
from deephost.runtime.host.startup import apply_history, await_reply, features_of, start_seconds
from deephost.runtime.host.watchdog import WIND_UP_SECONDS, Watchdog
from deephost.runtime.jobs import Job
from deephost.runtime.storage.conversation import Conversation
from deephost.runtime.turn.request import QueuedTurn
from deephost.system.blocking import finish_in_thread
from deephost.types.errors import error_for, root_cause
from deephost.types.events import MessagesEvent, TextEvent, UsageEvent
from deephost.types.gate import ModelGate
from deephost.types.results import CommandResult, ErrorInfo, Message, RunUsage
from deephost.types.stored import Cursor
from deephost_config.harness import MAIN_AGENT

R = TypeVar("R", bound=wire.WireModel)

_POLL_SECONDS = 0.25
_PING_SECONDS = 5
_STOP_SECONDS = 6
_ABORT_SECONDS = 0.8


class HostConnection:
    """A started host, and the conversation as that host last reported it."""

    def __init__(
        self,
        host: HostProcess,
        start: wire.Start,
        conversation: Conversation,
        history: list[Message],
        ready: wire.Ready,
        questions: QuestionHandlers,
    ) -> None:
        self._host = host
        self._start = start
        self._conversation = conversation
        self.pid = host.pid
        self.redactor = host.redactor
        self._rotated = RotatedSecrets(start.plan, host, conversation.secrets_seen)
        self.history = history
        self.ready = ready
        self.alive = True
        self._questions = questions
        self._answering: dict[int, asyncio.Task[None]] = {}
        """By the number of the host's message."""

    @classmethod
    async def start(cls, start: wire.Start, conversation: Conversation, questions: QuestionHandlers) -> Self:
        """Launch a host and wait until it is ready. It sends only the last messages; the rest come from the
        journal.
        """
        host = await HostProcess.launch(start.plan, features_of(start.plan), start.folder, start)
        try:
            # A resumed journal parses its messages at first use: now, while the host starts.
            history = await finish_in_thread(lambda: list(conversation.journal.history))
            ready = await await_reply(host, start_seconds(start.plan), history)
            assert isinstance(ready, wire.Ready)
        except BaseException:
            await host.stop(_ABORT_SECONDS)
            raise
        return cls(host, start, conversation, history, ready, questions)

    async def responds(self) -> bool:
        """Ping the host. If it has died or hung, kill it and return False."""
        if self.alive:
            self._host.send(wire.Command(type="ping"))
            try:
                await self._host.receive(_PING_SECONDS)
            except (EOFError, TimeoutError):
                self.alive = False
                await self._host.kill()
        return self.alive

    async def close_calls(self) -> Cursor | None:
        """Have the host close the calls that await approval, and return its new cursor."""
        self.alive = False
        self._host.send(wire.Command(type="close_calls"))
        ready = await await_reply(self._host, WIND_UP_SECONDS, self.history)
        assert isinstance(ready, wire.Ready)
        self.alive = True
        return ready.cursor

    async def run(
        self, turn: QueuedTurn, timeout_seconds: float, gate: ModelGate | None, functions: Functions
    ) -> wire.Done:
        """Run one turn on the host, answering its requests until the turn ends."""
        turn.wire.gated = gate is not None
        context = turn.request.run_request.context or None
        calls = FunctionCalls(
            functions, turn.request.site, context, self._send_result, self._conversation.stored.confirm
        )
        try:
            return await self._relay_turn(turn, timeout_seconds, gate, calls)
        finally:
            self._stop_answering()
            await calls.close()

    def _send_result(self, result: wire.FunctionResult) -> None:
        self._host.send(self._rotated.hide(result))

    def _answer_in_background(self, number: int, answer: Coroutine[Any, Any, None]) -> None:
        self._answering[number] = asyncio.create_task(answer)
        self._answering[number].add_done_callback(lambda _: self._answering.pop(number))

    def _stop_answering(self) -> None:
        for answering in self._answering.values():
            answering.cancel()

    def _handle_question(self, reply: wire.Reply, countdown: Countdown) -> None:
        if isinstance(reply, wire.Question):
            self._answer_in_background(reply.number, self._ask_user(reply, countdown))
        elif isinstance(reply, wire.Abandoned) and reply.number in self._answering:
            self._answering[reply.number].cancel()

    async def _ask_user(self, question: wire.Question, countdown: Countdown) -> None:
        with countdown.paused():
            self._host.send(await self._questions.answer(question))

    async def _save(self, request: wire.SaveRequest) -> None:
        if request.workspace_changed:
            self._conversation.mark_workspace_changed()
        error = None
        try:
            await self._conversation.save()
        except Exception as failure:  # Whatever it is, the host must not be left waiting.
            error = ErrorInfo.of("storage_failed", root_cause(failure))
        self._host.send(wire.Verdict(number=request.number, error=error))

    async def _use_store(self, request: wire.StoreRequest) -> None:
        self._host.send(await finish_in_thread(lambda: answer_store_request(self._start, request)))

    async def _ask_gate(self, request: wire.GateRequest, gate: ModelGate, countdown: Countdown) -> None:
        with countdown.paused():
            error = await gate.admit(request.refused)
        if error:
            error = ErrorInfo.from_mapping(self.redactor(error.to_mapping()))
        self._host.send(wire.Verdict(number=request.number, error=error))

    async def _relay_turn(
        self, turn: QueuedTurn, timeout_seconds: float, gate: ModelGate | None, calls: FunctionCalls
    ) -> wire.Done:
        """Send a turn, and handle the host's messages until it ends or the host is lost."""
        hide = self._rotated.hide
        watchdog = self._begin(turn, hide(turn.wire), timeout_seconds)
        turn.steering.connect(lambda message: self._host.send(hide(wire.Steer(message=message))))
        usages: list[RunUsage] = []
        streamed: list[str] = []
        while True:
            try:
                reply = await self._host.receive(_POLL_SECONDS)
            except TimeoutError:
                if watchdog.is_hung():
                    return await self._report_lost_host(watchdog.reason, timeout_seconds, usages, streamed)
                continue
            except EOFError:
                return await self._report_lost_host(None, timeout_seconds, usages, streamed)
            if isinstance(reply, wire.Done):
                reply.warnings += self._rotated.take_notices()
                return reply
            self._handle_question(reply, watchdog.countdown)
            if isinstance(reply, wire.History):
                apply_history(reply, self.history)
                streamed.clear()
                if turn.request.reports_messages:
                    changed = self.history[reply.keep :]
                    turn.publish(MessagesEvent(agent=MAIN_AGENT, keep=reply.keep, messages=changed))
            elif isinstance(reply, wire.Steered):
                turn.steering.accept(reply.message_id)
            elif isinstance(reply, wire.FunctionCall) and not turn.cancelled:
                calls.begin(reply)
            elif isinstance(reply, wire.Abandoned):
                calls.cancel(reply.number)
            elif isinstance(reply, wire.GateRequest) and gate:
                self._answer_in_background(reply.number, self._ask_gate(reply, gate, watchdog.countdown))
            elif isinstance(reply, wire.SaveRequest):
                self._answer_in_background(reply.number, self._save(reply))
            elif isinstance(reply, wire.StoreRequest):
                self._answer_in_background(reply.number, self._use_store(reply))
            elif isinstance(reply, wire.Emitted):
                if isinstance(reply.event, UsageEvent):
                    usages.append(reply.event.usage)
                    if reply.event.agent == MAIN_AGENT:  # The call has ended, so its text was not cut short.
                        streamed.clear()
                    if gate:
                        gate.record(reply.event.usage)
                elif isinstance(reply.event, TextEvent) and reply.event.agent == MAIN_AGENT:
                    streamed.append(reply.event.text)
                turn.publish(reply.event)
            watchdog.record_activity()
            if isinstance(reply, wire.Alive) and watchdog.is_hung():
                return await self._report_lost_host(watchdog.reason, timeout_seconds, usages, streamed)

    async def execute(self, job: Job[CommandResult], request: wire.Execute) -> CommandResult:
        return (await self._request(job, request, wire.Executed, request.timeout_seconds)).result

    async def query_mcp(self, job: Job[Any], query: wire.McpQuery, seconds: float) -> wire.McpAnswer:
        return await self._request(job, query, wire.McpAnswer, seconds)

    async def _request(self, job: Job[Any], request: wire.Request, expected: type[R], seconds: float) -> R:
        """Send a request between turns, and wait for its reply."""
        watchdog = self._begin(job, request, seconds + WIND_UP_SECONDS)
        try:
            while not watchdog.is_hung():
                with suppress(TimeoutError):
                    reply = await self._host.receive(_POLL_SECONDS)
                    self._handle_question(reply, watchdog.countdown)
                    if isinstance(reply, expected):
                        return reply
                    if isinstance(reply, wire.Failed):
                        raise error_for(reply.error.code, reply.error.message, stage="invoke")
        except EOFError:
            pass
        finally:
            self._stop_answering()
        self.alive = False
        message = f"The host died or hung during the command {await self._host.kill(1)}"
        raise error_for("host_crashed", message, stage="invoke")

    def _begin(self, job: Job[Any], request: wire.Request, timeout_seconds: float) -> Watchdog:
        """Send a job's request, forward any cancel, and start watching for a hang."""
        self._host.send(request)
        job.on_cancel = lambda: self._host.send(wire.Command(type="cancel"))
        if job.cancelled:
            job.on_cancel()
        return Watchdog(job, timeout_seconds)

    async def _report_lost_host(
        self,
        hung_after: HaltReason | None,
        timeout_seconds: float,
        usages: list[RunUsage],
        streamed: Sequence[str],
    ) -> wire.Done:
        """Kill a dead or hung host, and build the turn's outcome from what it had streamed."""
        self.alive = False
        ending = await self._host.kill(0 if hung_after else 1)
        if hung_after:
            done = halted(hung_after, timeout_seconds)
            done.warnings.append(
                "The host did not respond, so it was killed. The next turn starts a new one."
            )
        else:
            message = f"The host process died, and the next turn will start a new one {ending}"
            error = ErrorInfo.of("host_crashed", message, exit_status=ending.status, log=ending.log)
            done = wire.Done(status="failed", error=error)
        done.usage = RunUsage.total(usages)
        done.response = self._host.redactor.conversation.text("".join(streamed))
        return done

    async def stop(self) -> list[str]:
        self.alive = False
        return await self._host.stop(_STOP_SECONDS)

    def abandon(self) -> None:
        self.alive = False
        self._host.abandon()
