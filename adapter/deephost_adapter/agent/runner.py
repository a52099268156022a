"""One compiled graph, and how a turn runs on it."""

import asyncio
import json
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.types import Command, StreamMode

from deephost.process.adapter import Halt, Sink, halted
from deephost.process.wire import Done, Execute, Executed, Failed, Start, Turn
from deephost.resolve.redaction.redactor import Redactor
from deephost.resolve.redaction.values import secrets_in_fields
from deephost.store.workdir.blobs import read_blob
from deephost.types.errors import StorageError
from deephost.types.events import TodosEvent
from deephost.types.layout import turn_folder
from deephost.types.results import CommandResult, ErrorInfo
from deephost.types.stored import Cursor
from deephost_adapter.agent.checkpoints import Checkpointer
from deephost_adapter.agent.compaction import compaction
from deephost_adapter.agent.error_codes import to_error_info
from deephost_adapter.agent.failures import TurnFailure
from deephost_adapter.agent.meter import Meter
from deephost_adapter.agent.recorder import build_recording
from deephost_adapter.agent.thread import Thread
from deephost_adapter.agent.turn import RunningTurn, Scope, current_scope, use_scope
from deephost_adapter.compat.stack import Graph
from deephost_adapter.environments.base import Environment
from deephost_adapter.models.build import Model
from deephost_adapter.telemetry.base import ObservedTurn, Observer


class TurnRunner:
    def __init__(
        self,
        start: Start,
        graph: Graph,
        model: Model,
        checkpointer: Checkpointer,
        environment: Environment,
        observers: Sequence[Observer],
        sink: Sink,
        redactor: Redactor,
        warnings: list[str],
        tools: dict[str, str],
    ) -> None:
        self.tools = tools
        self._start, self._config = start, start.plan.config
        self._graph, self._environment = graph, environment
        self._observers, self._sink, self._redactor, self._warnings = observers, sink, redactor, warnings
        self._thread = Thread(start, graph, checkpointer, sink, redactor)
        self._wants_structure = self._config.harness.read_settings().response_format is not None
        self._model = model
        self._read_blob = partial(read_blob, start.folder)

    def take_warnings(self) -> list[str]:
        taken = [
            *self._warnings,
            *(warning for observer in self._observers for warning in observer.late_warnings),
        ]
        self._warnings.clear()
        return taken

    async def restore(self) -> Cursor | None:
        return await self._thread.restore()

    async def close_calls(self, *, unapproved: bool = False) -> Cursor | None:
        return await self._thread.restore_closed(unapproved)

    async def run(self, request: Turn, halt: Halt) -> Done:
        limits = self._config.runtime
        history = self._thread.history
        turn = RunningTurn(
            request, halt, self._sink, self._redactor, self._read_blob, call_ids=history.call_ids
        )
        self._redactor.add(secrets_in_fields(request.context))
        self._redactor.refresh(request.message.text)
        meter = Meter(turn, limits)
        observed = self._observed(request)
        earlier = history.messages
        self._environment.record_turn(observed.folder, halt, self._redactor)
        async with AsyncExitStack() as stack:
            for observer in self._observers:
                await stack.enter_async_context(observer.turn(observed))
            with use_scope(Scope(turn, self._config.models[self._config.main_role])):
                done = await self._until_halted(asyncio.create_task(self._drive(turn, meter, observed)), turn)
            request.takes_steering = False
            meter.close_open_calls()
            await self._store(done, turn)
            await self._collect_changes(done, observed)
            done.response = self._response(done, turn, earlier)
            observed.status, observed.response, observed.error = done.status, done.response, done.error
        done.usage, done.steps, done.finish_reason = meter.usage, turn.steps, turn.finish_reason
        done.todos, done.recording = self._thread.todos, build_recording(turn.threads, self._redactor)
        done.calls = sorted(turn.calls, key=lambda call: call.started_at)
        done.warnings = self._redactor([*turn.warnings, *done.warnings, *observed.warnings])
        done.artifacts += observed.artifacts
        done.telemetry, done.extra_output = observed.telemetry, observed.output
        return done

    async def execute(self, request: Execute) -> Executed | Failed:
        try:
            response = await self._environment.execute(request.command, request.timeout_seconds)
            if response.exit_code is None:
                raise TurnFailure("sandbox_lost", f"The command gave no exit status: {response.output}")
        except Exception as error:
            return Failed(error=self._error_info(error))
        output = self._redactor.refresh(response.output).text(response.output)
        return Executed(
            result=CommandResult(exit_code=response.exit_code, output=output, truncated=response.truncated)
        )

    def _observed(self, request: Turn) -> ObservedTurn:
        return ObservedTurn(
            runtime_id=self._start.runtime_id,
            thread_id=self._start.thread_id,
            invocation_id=request.invocation_id,
            request_id=request.request_id,
            number=request.number,
            input=self._redactor.conversation.text(request.message.text),
            folder=turn_folder(self._start.folder, request.number),
            trace_context=request.trace_context,
            relay_session_root=request.relay_session_root,
        )

    async def _drive(self, turn: RunningTurn, meter: Meter, observed: ObservedTurn) -> Done:
        request = turn.request
        config: RunnableConfig = {**self._thread.config, "callbacks": [meter, *observed.callbacks]}
        # Only then is it sure that the caller has stored every message, and that no step is pending.
        may_prune = request.decisions is None and self._thread.is_closed
        if request.decisions is None and not self._thread.is_closed:
            await self._thread.load()
            await self._thread.close_open_calls(unapproved=request.drops_approvals)
        if request.compact:
            return await self._compact(turn, config)
        graph_input: Any
        if request.decisions is not None:
            decisions = {name: decision.model_dump() for name, decision in request.decisions.items()}
            graph_input = Command(resume=self._redactor.conversation(decisions))
            request.steering[:0] = request.unread
        else:
            graph_input = {"messages": turn.as_messages([*request.unread, request.message])}
        self._thread.is_closed = False
        await self._environment.begin_turn()
        if may_prune:
            await self._thread.prune_summarized(self._environment.backend)
        structured = await self._follow(turn, graph_input, config)
        while request.steering and not turn.approvals:  # It came during the last model call.
            said, request.steering = request.steering, []
            structured = await self._follow(turn, {"messages": turn.as_messages(said)}, config)
        request.takes_steering = False
        if turn.approvals:
            return Done(status="awaiting_approval", approvals=turn.approvals)
        self._thread.is_closed = True
        return Done(status="succeeded", structured=structured if self._wants_structure else None)

    async def _compact(self, turn: RunningTurn, config: RunnableConfig) -> Done:
        state = await self._thread.state()
        await self._environment.begin_turn()
        if update := await compaction(self._model, self._environment.backend, state, config):
            await self._thread.update(update)
        else:
            turn.warn("There is nothing to summarize.")
        return Done(status="succeeded")

    async def _follow(self, turn: RunningTurn, graph_input: Any, config: RunnableConfig) -> Any:
        """Run the graph until it ends or pauses. Returns its typed answer, if it has one."""
        # Asking for "messages" is what makes the models stream. The meter passes their text on.
        modes: list[StreamMode] = ["updates", "values", *(["messages"] if turn.request.stream else ())]
        structured = None
        # "sync" stores a tool call before it runs, so that no crash can hide that it may have.
        parts: AsyncIterator[Any] = self._graph.astream(
            graph_input,
            config,
            context=turn.request.context,
            stream_mode=modes,
            subgraphs=True,
            durability="sync",
        )
        async for namespace, mode, part in parts:
            if mode == "updates":
                if not namespace and "model" in part:
                    turn.streamed.clear()
                turn.steps.append(
                    {"nodes": list(part), **({"subgraph": "/".join(namespace)} if namespace else {})}
                )
            elif mode == "values" and not namespace:
                todos_before = self._thread.todos
                self._thread.apply_state(part)
                structured = part.get("structured_response")
                if self._thread.todos != todos_before:
                    current_scope().emit(TodosEvent, todos=self._thread.todos)
        return structured

    async def _until_halted(self, driving: asyncio.Task[Done], turn: RunningTurn) -> Done:
        either: list[asyncio.Future[Any]] = [driving, turn.halt]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if driving.cancel():
            await asyncio.wait([driving])
        if not driving.cancelled() and driving.exception() is None:
            return driving.result()
        if turn.halt.done():
            return halted(turn.halt.result(), self._config.runtime.timeout_seconds)
        error = asyncio.CancelledError() if driving.cancelled() else driving.exception()
        assert error is not None
        return Done(status="failed", error=self._error_info(error))

    async def _store(self, done: Done, turn: RunningTurn) -> None:
        try:
            if done.status in ("failed", "cancelled"):
                await self._thread.roll_back()
                overflowed = bool(done.error and done.error.metadata.get("input_too_large"))
                await self._thread.close_open_calls(
                    turn.interrupted_reply, overflowed, turn.as_messages(turn.request.steering)
                )
            done.cursor = await self._thread.sync()
        except StorageError as error:
            _fail(done, self._error_info(error))

    async def _collect_changes(self, done: Done, observed: ObservedTurn) -> None:
        try:
            changes = await self._environment.end_turn(observed.folder)
        except Exception as error:
            _fail(done, self._error_info(error))
            return
        done.artifacts += changes.artifacts
        done.warnings += changes.warnings
        if changes.error and not done.error:
            _fail(done, changes.error)

    def _response(self, done: Done, turn: RunningTurn, earlier: Sequence[AnyMessage]) -> str:
        if turn.request.compact:
            return ""
        if done.structured is not None:
            return json.dumps(done.structured, ensure_ascii=False)
        known = {message.id for message in earlier}  # By id, as a middleware may have removed some.
        added = [message for message in self._thread.history.messages if message.id not in known]
        texts = [str(reply.text) for reply in added if isinstance(reply, AIMessage)]
        if done.status != "succeeded":
            return turn.streamed_text or next(filter(None, reversed(texts)), "")
        if added and isinstance(added[-1], ToolMessage):  # Of a tool with `return_direct`.
            return str(added[-1].text)
        if not any(texts[-1:]):
            turn.warn("The model ended the turn without any text.")
        return texts[-1] if texts else ""

    def _error_info(self, error: BaseException) -> ErrorInfo:
        return ErrorInfo.from_mapping(self._redactor(to_error_info(error, self._start.folder).to_mapping()))


def _fail(done: Done, error: ErrorInfo) -> None:
    done.status, done.error, done.approvals, done.structured = "failed", error, [], None
