"""Conversations with one host: start it, run a turn on it, and notice when it has died or hung."""

import asyncio
import time
from collections.abc import Coroutine, Sequence
from contextlib import ExitStack, suppress
from typing import Any, Self

from deephost.process import wire
from deephost.process.adapter import HaltReason, halted
from deephost.process.countdown import Countdown
from deephost.process.handle import BOOT_SECONDS, HostProcess
from deephost.resolve.checks.environment import setup_seconds
from deephost.resolve.checks.telemetry import telemetry_modules
from deephost.runtime.host.functions import FunctionCalls, Functions
from deephost.runtime.host.questions import QuestionHandlers
from deephost.runtime.jobs import Job
from deephost.runtime.turn.request import QueuedTurn
from deephost.store.protocol import OwnedRuntime
from deephost.system.blocking import finish_in_thread
from deephost.types.errors import error_for, root_cause
from deephost.types.events import MessagesEvent, TextEvent, UsageEvent
from deephost.types.gate import ModelGate
from deephost.types.record import freeze
from deephost.types.reports import RunPlan
from deephost.types.results import CommandResult, ErrorInfo, Message, RunUsage
from deephost.types.stored import Cursor
from deephost_config.harness import MAIN_AGENT
from deephost_config.providers import default_api

_POLL_SECONDS = 0.25
_SILENCE_SECONDS = 2
"""A host that says nothing for this long after a cancel or a deadline is hung."""
_WIND_UP_SECONDS = 15
_PING_SECONDS = 5
_STOP_SECONDS = 6
_ABORT_SECONDS = 0.8


def features_of(plan: RunPlan) -> list[str]:
    """The modules that the template should have loaded for this config."""
    config = plan.config
    modules = {model.traits.module for model in config.models_in_use().values()}
    for model in config.models_in_use().values():
        if (model.api or default_api(model.traits, model.endpoint)) == "responses":
            modules.update(("openai.resources.responses.responses", "openai.types.responses"))
    modules.add(config.sandbox_provider.module)
    if config.mcp.servers:
        modules.add("deephost_adapter.mcp.servers")
    if config.harness.read_settings().holds_schema:
        modules.add("jsonschema")
    return [*sorted(modules), *telemetry_modules(config)]


def start_seconds(plan: RunPlan) -> float:
    servers = max((server.timeout_seconds for server in plan.config.mcp.servers.values()), default=0)
    return 5 * BOOT_SECONDS + servers + setup_seconds(plan.config)


async def await_reply(host: HostProcess, seconds: float, history: list[Message]) -> wire.Reply:
    """The answer to a start, an inspection or a closing of calls. Raises if the host failed instead."""
    try:
        while isinstance(reply := await host.receive(seconds), wire.History | wire.Alive):
            if isinstance(reply, wire.History):
                _apply(reply, history)
    except EOFError:
        raise error_for("host_start_failed", f"The host ended while starting {await host.kill(1)}") from None
    except TimeoutError:
        raise error_for("host_start_failed", f"The host gave no answer in time {await host.kill()}") from None
    if isinstance(reply, wire.Failed):
        error = reply.error
        log = (await host.kill(1)).log.strip()
        shown = (
            f"\nThe host's log ends:\n{log}"
            if log and error.code in ("mcp_start_failed", "host_start_failed")
            else ""
        )
        raise error_for(error.code, error.message + shown, retryable=error.retryable, **error.metadata)
    return reply


def _apply(change: wire.History, history: list[Message]) -> None:
    if change.keep > len(history):
        message = "The runtime's journal lacks turns that its checkpoints have. Restore both from one backup."
        raise error_for("state_unreadable", message)
    # Those that are the same stay the same objects, which makes comparing them with the journal's quick.
    same = wire.shared_length(history[change.keep :], change.messages)
    history[change.keep + same :] = map(freeze, change.messages[same:])


class HostConnection:
    """A started host, and the conversation as that host last told it."""

    def __init__(
        self,
        host: HostProcess,
        stored: OwnedRuntime,
        history: list[Message],
        ready: wire.Ready,
        questions: QuestionHandlers,
    ) -> None:
        self._host, self._stored = host, stored
        self.pid, self.redactor = host.pid, host.redactor
        self.history = history
        self.ready = ready
        self.alive = True
        self._questions = questions
        self._answering: dict[int, asyncio.Task[None]] = {}
        """By the number of the host's message."""

    @classmethod
    async def start(cls, start: wire.Start, stored: OwnedRuntime, questions: QuestionHandlers) -> Self:
        """The host tells only the end of the conversation. The rest is taken from what is `stored`."""
        host = await HostProcess.launch(start.plan, features_of(start.plan), start.folder)
        history = list(stored.journal.history)
        try:
            host.send(start)
            ready = await await_reply(host, start_seconds(start.plan), history)
            assert isinstance(ready, wire.Ready)
        except BaseException:
            await host.stop(_ABORT_SECONDS)
            raise
        return cls(host, stored, history, ready, questions)

    async def responds(self) -> bool:
        """False, and the host is gone, if it died or hung while idle."""
        if self.alive:
            self._host.send(wire.Command(type="ping"))
            try:
                await self._host.receive(_PING_SECONDS)
            except (EOFError, TimeoutError):
                self.alive = False
                await self._host.kill()
        return self.alive

    async def close_calls(self) -> Cursor | None:
        self.alive = False
        self._host.send(wire.Command(type="close_calls"))
        ready = await await_reply(self._host, _WIND_UP_SECONDS, self.history)
        assert isinstance(ready, wire.Ready)
        self.alive = True
        return ready.cursor

    async def run(
        self, turn: QueuedTurn, timeout_seconds: float, gate: ModelGate | None, functions: Functions
    ) -> wire.Done:
        turn.wire.gated = gate is not None
        context = turn.request.request.context or None
        calls = FunctionCalls(functions, turn.request.site, context, self._host.send, self._stored.confirm)
        try:
            return await self._follow(turn, timeout_seconds, gate, calls)
        finally:
            self._stop_answering()
            await calls.close()

    def _meanwhile(self, number: int, answer: Coroutine[Any, Any, None]) -> None:
        self._answering[number] = asyncio.create_task(answer)
        self._answering[number].add_done_callback(lambda _: self._answering.pop(number))

    def _stop_answering(self) -> None:
        for answering in self._answering.values():
            answering.cancel()

    def _follow_questions(self, reply: wire.Reply, countdown: Countdown) -> None:
        if isinstance(reply, wire.Question):
            self._meanwhile(reply.number, self._ask_user(reply, countdown))
        elif isinstance(reply, wire.Abandoned) and reply.number in self._answering:
            self._answering[reply.number].cancel()

    async def _ask_user(self, question: wire.Question, countdown: Countdown) -> None:
        with countdown.paused():
            self._host.send(await self._questions.answer(question))

    async def _save(self, saving: wire.SaveRequest) -> None:
        if saving.workspace_changed:
            self._stored.workspace_changed()
        error = None
        try:
            await finish_in_thread(self._stored.save)
        except Exception as failure:  # Whatever it is, the host must not be left waiting.
            error = ErrorInfo.of("storage_failed", root_cause(failure))
        self._host.send(wire.Verdict(number=saving.number, error=error))

    async def _answer(self, asking: wire.GateRequest, gate: ModelGate, countdown: Countdown) -> None:
        with countdown.paused():
            error = await gate.admit(asking.refused)
        error = error and ErrorInfo.from_mapping(self.redactor(error.to_mapping()))
        self._host.send(wire.Verdict(number=asking.number, error=error))

    async def _follow(
        self, turn: QueuedTurn, timeout_seconds: float, gate: ModelGate | None, calls: FunctionCalls
    ) -> wire.Done:
        watchdog = self._begin(turn, turn.wire, timeout_seconds)
        turn.steering.connect(lambda message: self._host.send(wire.Steer(message=message)))
        usages: list[RunUsage] = []
        streamed: list[str] = []
        while True:
            try:
                reply = await self._host.receive(_POLL_SECONDS)
            except TimeoutError:
                if watchdog.is_hung():
                    return await self._lost(watchdog.reason, timeout_seconds, usages, streamed)
                continue
            except EOFError:
                return await self._lost(None, timeout_seconds, usages, streamed)
            if isinstance(reply, wire.Done):
                return reply
            self._follow_questions(reply, watchdog.countdown)
            if isinstance(reply, wire.History):
                _apply(reply, self.history)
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
                self._meanwhile(reply.number, self._answer(reply, gate, watchdog.countdown))
            elif isinstance(reply, wire.SaveRequest):
                self._meanwhile(reply.number, self._save(reply))
            elif isinstance(reply, wire.Emitted):
                if isinstance(reply.event, UsageEvent):
                    usages.append(reply.event.usage)
                    if gate:
                        gate.record(reply.event.usage)
                elif isinstance(reply.event, TextEvent) and reply.event.agent == MAIN_AGENT:
                    streamed.append(reply.event.text)
                turn.publish(reply.event)
            watchdog.heard()
            if isinstance(reply, wire.Alive) and watchdog.is_hung():
                return await self._lost(watchdog.reason, timeout_seconds, usages, streamed)

    async def execute(self, job: Job[CommandResult], request: wire.Execute) -> CommandResult:
        watchdog = self._begin(job, request, request.timeout_seconds + _WIND_UP_SECONDS)
        with suppress(EOFError), ExitStack() as ending:
            ending.callback(self._stop_answering)
            while not watchdog.is_hung():
                with suppress(TimeoutError):
                    reply = await self._host.receive(_POLL_SECONDS)
                    self._follow_questions(reply, watchdog.countdown)
                    if isinstance(reply, wire.Executed):
                        return reply.result
                    if isinstance(reply, wire.Failed):
                        raise error_for(reply.error.code, reply.error.message, stage="invoke")
        self.alive = False
        message = f"The host died or hung during the command {await self._host.kill(1)}"
        raise error_for("host_crashed", message, stage="invoke")

    def _begin(self, job: Job[Any], request: wire.Request, timeout_seconds: float) -> "_Watchdog":
        self._host.send(request)
        job.on_cancel = lambda: self._host.send(wire.Command(type="cancel"))
        if job.cancelled:
            job.on_cancel()
        return _Watchdog(job, timeout_seconds)

    async def _lost(
        self,
        hung_after: HaltReason | None,
        timeout_seconds: float,
        usages: list[RunUsage],
        streamed: Sequence[str],
    ) -> wire.Done:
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
        done.usage, done.response = (
            RunUsage.total(usages),
            self._host.redactor.conversation.text("".join(streamed)),
        )
        return done

    async def stop(self) -> list[str]:
        self.alive = False
        return await self._host.stop(_STOP_SECONDS)

    def abandon(self) -> None:
        self.alive = False
        self._host.abandon()


class _Watchdog:
    """A host may be silent for as long as its turn may run, but must be prompt once that has to end."""

    def __init__(self, turn: Job[Any], timeout_seconds: float) -> None:
        self._turn = turn
        self._heard_at = time.monotonic()
        self.countdown = Countdown(timeout_seconds)
        self._halted_at: float | None = None

    @property
    def reason(self) -> HaltReason:
        return "cancelled" if self._turn.cancelled else "timeout"

    def heard(self) -> None:
        self._heard_at = time.monotonic()

    def is_hung(self) -> bool:
        now = time.monotonic()
        if self._halted_at is None:
            if self._turn.cancelled or self.countdown.left < 0:
                self._halted_at = now
            return False
        silence = now - max(self._halted_at, self._heard_at)
        return silence > _SILENCE_SECONDS or now - self._halted_at > _WIND_UP_SECONDS
