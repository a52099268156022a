"""The host process: opens one agent, runs its turns as they come, and closes it."""

import asyncio
import importlib
import itertools
import logging
import os
import socket
import sys
import threading
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from typing import Any, cast

from deephost.process import wire
from deephost.process.adapter import ADAPTER_MODULE, Adapter, Agent, Halt, HaltReason
from deephost.process.channel import Channel
from deephost.process.countdown import Countdown
from deephost.process.hostlog import set_up_logging
from deephost.resolve.redaction.redactor import Redactor
from deephost.system.clock import lease_clock
from deephost.types.content import UserMessage
from deephost.types.errors import StorageError, error_for, root_cause
from deephost.types.events import StreamEvent, WarningEvent
from deephost.types.items import Found, Operation, WriteConflict
from deephost.types.results import ErrorInfo, Message
from deephost.types.tools import ToolAnswer
from deephost_config.errors import FabricError

logger = logging.getLogger(__name__)

_MAX_BACKLOG = 8 * 1024 * 1024
_HEARTBEAT_SECONDS = 0.25
_STORE_ERRORS = {"conflict": WriteConflict, "invalid": ValueError, "storage": StorageError}
_NO_TURN = "With runtime.store, the store can be used only while a turn runs."


def load_adapter() -> Adapter:
    return cast(Adapter, importlib.import_module(ADAPTER_MODULE))


def serve(sock: socket.socket, redactor: Redactor) -> None:
    """Run the host on a socket until the caller stops it, and then exit the process."""
    set_up_logging(redactor)

    async def main() -> None:
        channel = Channel(sock)
        await Host(channel, redactor).serve()
        channel.close(flush_seconds=1)
        sys.stdout.flush()
        os._exit(0)  # Everything is closed and saved. A normal exit would wait for stray threads.

    asyncio.run(main())


class Outbox:
    """The host's `Sink`. It drops events when the caller reads too slowly, to bound memory."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.current_thread()
        self._store_requests: set[int] = set()
        self._is_in_turn = False
        self._dropping = False
        self._numbers = itertools.count()
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        self.countdown = Countdown(0)
        """The running turn's deadline."""
        self.lease_seconds: float | None = None
        self.question_kinds: list[wire.QuestionKind] = []

    @property
    def seconds_left(self) -> float:
        return self.countdown.left

    def send(self, reply: wire.Reply) -> None:
        self._channel.send(wire.encode(reply))

    def event(self, event: StreamEvent) -> None:
        behind = self._channel.backlog > _MAX_BACKLOG
        if not behind:
            self.send(wire.Emitted(event=event))
        elif not self._dropping:
            message = "Events were dropped because the caller did not read them in time. The result is whole."
            self.send(wire.Emitted(event=WarningEvent(agent=event.agent, message=message)))
        self._dropping = behind

    def history(self, keep: int, messages: list[Message]) -> None:
        self.send(wire.History(keep=keep, messages=messages))

    async def admit(self, refused: ErrorInfo | None) -> ErrorInfo | None:
        with self.countdown.paused():
            verdict: wire.Verdict = await self._request(
                wire.GateRequest(number=next(self._numbers), refused=refused)
            )
        return verdict.error

    async def save(self, *, workspace_changed: bool) -> None:
        while self.lease_seconds:
            asked_at = lease_clock()
            request = wire.SaveRequest(number=next(self._numbers), workspace_changed=workspace_changed)
            verdict: wire.Verdict = await self._request(request)
            if verdict.error:
                raise StorageError(verdict.error.message)
            # A slow answer does not prove that the lease is still held: the caller may have been suspended.
            if lease_clock() - asked_at < self.lease_seconds / 2:
                return
            workspace_changed = False

    async def call(self, name: str, arguments: dict[str, Any], call_id: str) -> ToolAnswer:
        request = wire.FunctionCall(
            number=next(self._numbers), name=name, arguments=arguments, call_id=call_id
        )
        returned: wire.FunctionResult = await self._request_or_abandon(request)
        return returned.answer

    async def ask(self, kind: wire.QuestionKind, content: Any) -> Any:
        if kind not in self.question_kinds:
            return None
        question = wire.Question(number=next(self._numbers), kind=kind, content=content)
        with self.countdown.paused():
            answer: wire.Answer = await self._request_or_abandon(question)
        return answer.content

    def use_store(self, operations: Sequence[Operation]) -> list[Found]:
        request = wire.StoreRequest(number=next(self._numbers), operations=list(operations))
        if threading.current_thread() is self._loop_thread:
            answer = self._request_store_blocking(request)
        else:
            answer = asyncio.run_coroutine_threadsafe(self._request_store(request), self._loop).result()
        if answer.failure:
            raise _STORE_ERRORS[answer.failure](answer.message)
        return answer.results

    async def _request_store(self, request: wire.StoreRequest) -> wire.StoreResult:
        self._require_turn()
        self._store_requests.add(request.number)
        try:
            answer: wire.StoreResult = await self._request(request)
        finally:
            self._store_requests.remove(request.number)
        return answer

    def _request_store_blocking(self, request: wire.StoreRequest) -> wire.StoreResult:
        """Serve async code that calls the store's sync methods, and so holds up the loop that would listen."""
        self._require_turn()
        self.send(request)
        start = f'{{"type":"store_result","number":{request.number},'
        return wire.StoreResult.model_validate_json(self._channel.receive_blocking(start.encode()))

    def _require_turn(self) -> None:
        if not self._is_in_turn:
            raise StorageError(_NO_TURN)

    def begin_turn(self) -> None:
        self._is_in_turn = True

    def end_turn(self) -> None:
        """Fail the store requests that are open, as the caller listens only during a turn."""
        self._is_in_turn = False
        for number in self._store_requests:
            self.deliver(wire.StoreResult(number=number, failure="storage", message=_NO_TURN))

    async def _request_or_abandon(self, question: wire.FunctionCall | wire.Question) -> Any:
        try:
            return await self._request(question)
        except asyncio.CancelledError:
            self.send(wire.Abandoned(number=question.number))
            raise

    async def _request(
        self,
        question: wire.GateRequest | wire.SaveRequest | wire.FunctionCall | wire.StoreRequest | wire.Question,
    ) -> Any:
        """Send a request to the caller and wait for its answer."""
        self.send(question)
        self._waiting[question.number] = asyncio.get_running_loop().create_future()
        try:
            return await self._waiting[question.number]
        finally:
            del self._waiting[question.number]

    def deliver(self, answer: wire.Verdict | wire.FunctionResult | wire.StoreResult | wire.Answer) -> None:
        """Pass the caller's answer to the task that waits for it."""
        waiting = self._waiting.get(answer.number)
        if waiting and not waiting.done():
            waiting.set_result(answer)


class Host:
    """Reads the caller's requests in one task, and runs the agent in another."""

    def __init__(self, channel: Channel, redactor: Redactor) -> None:
        self._channel = channel
        self._outbox = Outbox(channel)
        self._redactor = redactor
        self._work = asyncio.Queue[tuple[wire.Request, Halt]]()
        self._halt: Halt = asyncio.get_running_loop().create_future()
        self._starting = True
        self._turn: wire.Turn | None = None

    async def serve(self) -> None:
        worker = asyncio.create_task(self._run_agent())
        listener = asyncio.create_task(self._listen())
        await asyncio.wait([worker, listener], return_when=asyncio.FIRST_COMPLETED)
        self._end_turn("cancelled")
        self._work.put_nowait((wire.Command(type="stop"), self._halt))
        if self._starting:
            worker.cancel()
        await asyncio.wait([worker])
        listener.cancel()
        await asyncio.wait([listener])
        for task in (worker, listener):
            if not task.cancelled():
                task.result()

    async def _listen(self) -> None:
        """Dispatch requests until the caller asks for a stop or disconnects."""
        with suppress(EOFError):
            while True:
                request = wire.decode_request(await self._channel.receive())
                if request.type == "stop":
                    return
                if request.type == "ping":
                    self._outbox.send(wire.Alive())
                elif isinstance(request, wire.Verdict | wire.FunctionResult | wire.StoreResult | wire.Answer):
                    self._outbox.deliver(request)
                elif isinstance(request, wire.Steer):
                    self._steer(request.message)
                elif request.type == "cancel":
                    self._end_turn("cancelled")
                elif request.type == "secret_hidden":
                    self._redactor.conversation.has_hidden = True
                else:
                    # Created here, so that a cancel that directly follows the request applies to it.
                    self._halt = asyncio.get_running_loop().create_future()
                    self._turn = request if isinstance(request, wire.Turn) else None
                    self._work.put_nowait((request, self._halt))

    def _steer(self, message: UserMessage) -> None:
        if self._turn and self._turn.takes_steering:
            self._turn.steering.append(message)
            self._outbox.send(wire.Steered(message_id=message.id))

    def _end_turn(self, reason: HaltReason) -> None:
        if not self._halt.done():
            self._halt.set_result(reason)

    async def _run_agent(self) -> None:
        """Open the agent, handle requests until a stop, and close the agent."""
        request, _ = await self._work.get()
        async with AsyncExitStack() as stack:
            try:
                if (
                    not isinstance(request, wire.Start | wire.Inspect | wire.Describe)
                    or request.version != wire.WIRE_VERSION
                ):
                    raise error_for(
                        "host_start_failed", "deephost was upgraded meanwhile; restart this program."
                    )
                if isinstance(request, wire.Inspect):
                    self._outbox.send(await load_adapter().inspect(request, self._redactor))
                    return
                if isinstance(request, wire.Describe):
                    self._outbox.send(await load_adapter().describe(request, self._outbox, self._redactor))
                    return
                self._outbox.lease_seconds = request.lease_seconds
                agent = await stack.enter_async_context(
                    load_adapter().open_agent(request, self._outbox, self._redactor)
                )
                if request.awaiting_approval:
                    cursor = await agent.restore()
                else:
                    cursor = await agent.close_calls(unapproved=request.dropped_approvals)
            except Exception as error:
                await stack.aclose()
                self._outbox.send(self._failure(error))
                return
            self._starting = False
            self._outbox.question_kinds = request.question_kinds  # The caller takes none during a start.
            warnings = self._redactor(agent.take_warnings())
            tools = self._redactor(agent.tools)
            self._outbox.send(wire.Ready(cursor=cursor, warnings=warnings, tools=tools))
            await self._handle_requests(agent, request.plan.config.runtime.timeout_seconds)
        self._outbox.send(wire.Stopped(warnings=self._redactor(agent.take_warnings())))

    async def _handle_requests(self, agent: Agent, timeout_seconds: float) -> None:
        while True:
            request, halt = await self._work.get()
            if isinstance(request, wire.Turn):
                self._outbox.send(await self._run(agent, request, halt, timeout_seconds))
            elif isinstance(request, wire.Execute):
                self._outbox.send(await self._execute(agent, request, halt))
            elif isinstance(request, wire.McpQuery):
                self._outbox.send(await self._query_mcp(agent, request, halt))
            elif request.type == "close_calls":
                self._outbox.send(wire.Ready(cursor=await agent.close_calls(unapproved=True)))
            else:
                return

    async def _run(self, agent: Agent, turn: wire.Turn, halt: Halt, timeout_seconds: float) -> wire.Done:
        self._outbox.countdown = Countdown(timeout_seconds)
        deadline = asyncio.create_task(self._enforce_deadline(self._outbox.countdown))
        heartbeat = asyncio.create_task(self._send_heartbeats(halt))
        self._outbox.begin_turn()
        try:
            return await agent.run(turn, halt)
        finally:
            self._outbox.end_turn()
            deadline.cancel()
            heartbeat.cancel()

    async def _enforce_deadline(self, countdown: Countdown) -> None:
        await countdown.wait_until_expired()
        self._end_turn("timeout")

    async def _execute(self, agent: Agent, request: wire.Execute, halt: Halt) -> wire.Reply:
        running = asyncio.create_task(agent.execute(request))
        halt.add_done_callback(lambda _: running.cancel())
        await asyncio.wait([running])
        if running.cancelled():
            return wire.Executed(result=wire.INTERRUPTED)
        return running.result()

    async def _query_mcp(self, agent: Agent, query: wire.McpQuery, halt: Halt) -> wire.Reply:
        running = asyncio.create_task(agent.query_mcp(query))
        halt.add_done_callback(lambda _: running.cancel())
        await asyncio.wait([running])
        if running.cancelled():
            return wire.Failed(error=ErrorInfo.of("mcp_unavailable", "The request was cancelled."))
        answer = running.result()
        return answer.model_validate(self._redactor.conversation(answer.model_dump()))

    async def _send_heartbeats(self, halt: Halt) -> None:
        """Send heartbeats while a halted turn finishes, so that the host is not killed as hung."""
        await asyncio.shield(halt)
        while True:
            await asyncio.sleep(_HEARTBEAT_SECONDS)
            self._outbox.send(wire.Alive())

    def _failure(self, error: Exception) -> wire.Failed:
        if not isinstance(error, FabricError):
            logger.error("The start failed", exc_info=error)
            code = "dependency_missing" if isinstance(error, ImportError) else "host_start_failed"
            error = error_for(code, f"The agent could not be built: {root_cause(error)}", retryable=False)
        redacted = self._redactor(ErrorInfo.from_exception(error).to_mapping())
        return wire.Failed(error=ErrorInfo.from_mapping(redacted))
