"""Runs turns on a compiled graph. `TurnRunner.run` is the life of one turn."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.types import Interrupt, StreamMode

from deephost.process.adapter import Halt, Sink, halted
from deephost.process.wire import Done, Execute, Executed, Failed, McpAnswer, McpQuery, Start, Turn
from deephost.resolve.redaction.redactor import Redactor
from deephost.resolve.redaction.values import secrets_in_fields
from deephost.store.errors import storage_errors
from deephost.store.workdir.blobs import read_blob
from deephost.types.errors import StorageError
from deephost.types.events import ApprovalEvent, CustomEvent, TodosEvent
from deephost.types.layout import turn_folder
from deephost.types.results import Approval, CommandResult, ErrorInfo
from deephost.types.stored import Cursor
from deephost.types.updates import BREAKPOINT, Breakpoints, StateUpdate
from deephost_adapter.agent.attachments import with_attached_media
from deephost_adapter.agent.checkpoints import Checkpointer
from deephost_adapter.agent.error_codes import to_error_info
from deephost_adapter.agent.failures import TurnFailure
from deephost_adapter.agent.graph_stream import forward, stream_parts
from deephost_adapter.agent.interrupts import approvals_for, breakpoint_approval, resume_values
from deephost_adapter.agent.meter import Meter
from deephost_adapter.agent.recorder import build_recording
from deephost_adapter.agent.remote_tasks import note_failed_runs
from deephost_adapter.agent.run_config import given_context, run_config
from deephost_adapter.agent.thread import Thread
from deephost_adapter.agent.tool_registry import ToolRegistry
from deephost_adapter.agent.turn import RunningTurn, Scope, current_scope, use_scope
from deephost_adapter.agent.updates import (
    apply_edits,
    keeps_interrupts,
    known_values,
    removes_waiting_calls,
    resume_command,
    update_between_steps,
)
from deephost_adapter.agent.user_graph.agent import context_for
from deephost_adapter.agent.user_graph.state_files import StateFiles
from deephost_adapter.agent.values import as_json
from deephost_adapter.compat.stack import Graph
from deephost_adapter.environments.base import Environment
from deephost_adapter.models.errors import classify
from deephost_adapter.telemetry.base import ObservedTurn, Observer
from deephost_config.models import ModelConfig

Compactor = Callable[[dict[str, Any], RunnableConfig], Awaitable[dict[str, Any]]]


@dataclass(frozen=True)
class CompiledAgent:
    """A graph, and all that the runner needs to know of how it was built."""

    graph: Graph
    model_node: str
    """The node that adds the model's replies. Updates made between runs are written in its name."""
    model: ModelConfig
    """The model that calls are attributed to, unless a middleware names another."""
    tools: dict[str, str]
    """The name and summary of each tool, for the caller."""
    has_structured_output: bool
    compact: Compactor | None
    """Takes the state, and returns the update that summarizes it. Empty if there is too little to summarize."""
    graph_for: Callable[[RunnableConfig, dict[str, Any] | None], Awaitable[Graph]] | None = None
    """Returns a user's graph for a run's config and context."""
    depends_on_run: bool = False
    """Whether `graph_for` may give another graph for other settings."""
    state_files: StateFiles | None = None


class TurnRunner:
    """Runs one runtime's turns and commands, one at a time."""

    def __init__(
        self,
        start: Start,
        agent: CompiledAgent,
        checkpointer: Checkpointer,
        environment: Environment,
        observers: Sequence[Observer],
        sink: Sink,
        redactor: Redactor,
        warnings: list[str],
        registry: ToolRegistry,
    ) -> None:
        self._registry = registry
        self.tools = agent.tools
        self._start = start
        self._limits = start.plan.config.runtime
        self.agent = agent
        self._environment = environment
        self._observers = observers
        self._sink = sink
        self._redactor = redactor
        self._warnings = warnings
        self._thread = Thread(start, agent.graph, agent.model_node, checkpointer, sink, redactor)
        self._read_blob = partial(read_blob, start.folder)

    def take_warnings(self) -> list[str]:
        """Return the warnings that belong to no turn: those of the start, and the observers' late ones."""
        taken = [
            *self._warnings,
            *(warning for observer in self._observers for warning in observer.late_warnings),
        ]
        self._warnings.clear()
        return taken

    async def restore(self) -> Cursor | None:
        """Load the stored conversation, and send it to the caller."""
        return await self._thread.restore()

    async def close_calls(self, *, unapproved: bool = False) -> Cursor | None:
        """Load the stored conversation, and give each open tool call a result."""
        return await self._thread.restore_closed(unapproved)

    async def query_mcp(self, query: McpQuery) -> McpAnswer | Failed:
        from deephost_adapter.mcp.catalog import answer_query  # Slow to import.

        return await answer_query(self._registry, query)

    async def execute(self, request: Execute) -> Executed | Failed:
        """Run a shell command for the caller, between turns."""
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

    async def run(self, request: Turn, halt: Halt) -> Done:
        """Run one turn: stream the graph until it ends or is halted, save its state, and collect its changes."""
        history = self._thread.history
        turn = RunningTurn(
            request, halt, self._sink, self._redactor, self._read_blob, call_ids=history.call_ids
        )
        self._redactor.add(secrets_in_fields(request.context))
        self._redactor.add(secrets_in_fields(request.configurable))
        self._redactor.refresh(request.message.text)
        meter = Meter(turn, self._start.plan.config)
        observed = self._observed_turn(request)
        earlier = history.messages
        self._environment.record_turn(observed.folder, halt, self._redactor)
        async with AsyncExitStack() as stack:
            for observer in self._observers:
                await stack.enter_async_context(observer.turn(observed))
            with use_scope(Scope(turn, self.agent.model)):
                task = asyncio.create_task(self._run_turn(turn, meter, observed))
                done = await self._until_halted(task, turn, meter)
            request.takes_steering = False
            meter.close_open_calls()
            await self._save(done, turn)
            await self._collect_changes(done, observed)
            done.response = self._redactor.conversation.text(self._response_text(done, turn, earlier))
            observed.status = done.status
            observed.response = done.response
            observed.error = done.error
        self._add_details(done, turn, meter, observed)
        return done

    def _observed_turn(self, request: Turn) -> ObservedTurn:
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

    async def _run_turn(self, turn: RunningTurn, meter: Meter, observed: ObservedTurn) -> Done:
        """Give the graph the turn's input or decisions, and run it until no steering is left unanswered."""
        request = turn.request
        config = run_config(self._start, request)
        if self.agent.graph_for:
            self._thread.graph = await self.agent.graph_for(config, given_context(request))
        config = {**config, "callbacks": [meter, *observed.callbacks]}
        update = request.update or StateUpdate()
        starts = request.decisions is None and update.then == "start"
        # Pruning is safe only if the caller has stored every message, and no step is pending.
        may_prune = starts and self._thread.is_closed and not update.edits
        if request.decisions is None and not self._thread.is_closed:
            await self._thread.load()
        earlier = await apply_edits(self._thread, update) if starts else []
        if starts and (update.edits or not self._thread.is_closed):
            await self._thread.close_open_calls(unapproved=request.drops_approvals)
        if request.compact:
            return await self._compact(turn, config)
        state_files = self.agent.state_files
        files = await state_files.updates(self._thread, turn) if state_files else {}
        graph_input: Any
        if request.decisions is not None and not removes_waiting_calls(self._thread, update):
            values = resume_values(request.decisions, await self._thread.interrupts())
            at_breakpoint = BREAKPOINT in request.decisions
            resume = update.answer if at_breakpoint else self._redactor.conversation(values)
            graph_input = await resume_command(self._thread, update, files, resume)
            request.steering[:0] = request.unread
        elif update.goto or (
            not starts and request.drops_approvals and await keeps_interrupts(self._thread, update)
        ):
            graph_input = await resume_command(self._thread, update, files, None)
        elif not starts:
            graph_input = None
            due = await update_between_steps(self._thread, update, was_paused=request.drops_approvals)
            if not due:
                return Done(status="succeeded")
            if update.then == "stop":
                self._ask(turn, breakpoint_approval(due))
                return Done(status="awaiting_approval", approvals=turn.approvals)
        else:
            graph_input = self._new_input(turn, earlier)
            if files:
                graph_input["files"] = {**files, **(graph_input.get("files") or {})}
        self._thread.is_closed = False
        await self._environment.begin_turn()
        if may_prune:
            await self._thread.prune_summarized(self._environment.backend)
        structured = await self._stream_graph(turn, graph_input, config)
        while request.steering and not turn.approvals:  # It came during the last model call.
            steering = request.steering
            request.steering = []
            structured = await self._stream_graph(turn, {"messages": turn.as_messages(steering)}, config)
        request.takes_steering = False
        if turn.approvals:
            return Done(status="awaiting_approval", approvals=turn.approvals)
        self._thread.is_closed = True
        if not self.agent.has_structured_output or not isinstance(structured, dict):
            structured = None
        return Done(status="succeeded", structured=self._redactor.conversation(structured))

    def _context(self, request: Turn) -> Any:
        if self.agent.graph_for:
            return context_for(self._thread.graph, given_context(request))
        return request.context

    def _new_input(self, turn: RunningTurn, earlier: list[AnyMessage]) -> dict[str, Any]:
        request = turn.request
        schema = self._thread.graph.builder.input_schema
        keys = self._thread.graph.builder.schemas[schema].keys() - {"messages"}
        unknown = request.state.keys() - keys
        if unknown:
            message = f"The graph's input has no key {min(unknown)!r}. It has: {', '.join(sorted(keys))}."
            raise TurnFailure("config_invalid", message)
        is_state_only = (request.state or request.update) and not request.message.content
        latest = turn.as_messages([] if is_state_only else [request.message])
        messages = [*turn.as_messages(request.unread), *earlier, *latest]
        if self.agent.graph_for:  # Its models are called with the messages as they are stored.
            messages = with_attached_media(messages)
        values = known_values(self._thread, request.update) if request.update else {}
        return {**values, **self._redactor.conversation(request.state), "messages": messages}

    async def _compact(self, turn: RunningTurn, config: RunnableConfig) -> Done:
        if self.agent.compact is None:
            message = (
                "compact() cannot be used with extensions.graph, which decides itself when to summarize."
            )
            raise TurnFailure("config_invalid", message)
        state = await self._thread.state()
        await self._environment.begin_turn()
        update = await self.agent.compact(state, config)
        if update:
            await self._thread.update(update)
        else:
            turn.warn("There is nothing to summarize.")
        return Done(status="succeeded")

    async def _stream_graph(self, turn: RunningTurn, graph_input: Any, config: RunnableConfig) -> Any:
        """Run the graph until it ends or pauses. Returns its structured answer, if it has one."""
        # Asking for "messages" is what makes the models stream. The meter passes their text on.
        modes: list[StreamMode] = ["updates", "values", "custom"]
        if turn.request.stream:
            modes.append("messages")
        structured = None
        breakpoints = turn.request.breakpoints or Breakpoints()
        at_breakpoint = False
        # "sync" stores a tool call before it runs, so that no crash can hide that it may have.
        parts = stream_parts(
            turn,
            self._thread.graph,
            graph_input,
            config,
            modes,
            context=self._context(turn.request),
            durability="sync",
            interrupt_before=breakpoints.before or None,
            interrupt_after=breakpoints.after or None,
        )
        async with aclosing(parts):
            async for namespace, mode, part in parts:
                if mode == "custom":
                    current_scope().emit(CustomEvent, data=self._redactor.conversation(as_json(part)))
                elif mode == "updates":
                    if not namespace and "__interrupt__" in part:
                        self._add_approvals(turn, part["__interrupt__"])
                        at_breakpoint = not part["__interrupt__"]
                    if not namespace and self.agent.model_node in part:
                        turn.streamed.clear()
                    step: dict[str, Any] = {"nodes": list(part)}
                    if namespace:
                        step["subgraph"] = "/".join(namespace)
                    turn.steps.append(step)
                    note_failed_runs(turn.calls, part.values())
                elif mode == "values" and not namespace:
                    todos_before = self._thread.todos
                    self._thread.apply_state(part)
                    if self.agent.state_files:
                        await self.agent.state_files.accept(self._thread)
                    structured = as_json(part.get("structured_response"))
                    if self._thread.todos != todos_before:
                        current_scope().emit(TodosEvent, todos=self._thread.todos)
                    if "values" in turn.request.graph_modes:
                        forward(turn, "values", (), self._thread.output_state())
        if turn.approvals and self._thread.is_users:
            nodes = await self._thread.asking_nodes()
            turn.approvals[:] = [
                each.model_copy(update={"node": nodes.get(each.id.partition("-")[0])})
                for each in turn.approvals
            ]
        due = await self._thread.next_nodes() if at_breakpoint and not turn.approvals else []
        if due:
            self._ask(turn, breakpoint_approval(due))
        return structured

    def _add_approvals(self, turn: RunningTurn, interrupts: Sequence[Interrupt]) -> None:
        """Add an approval for each pause that the graph's own code asked for."""
        known = {approval.id for approval in turn.approvals}
        asked = []
        for interrupt in interrupts:
            if interrupt.id not in known:
                asked += approvals_for(interrupt, self._thread.history.messages)
        for each in asked:
            if each.id not in known:
                self._ask(turn, each)

    def _ask(self, turn: RunningTurn, asked: Approval) -> None:
        approval = Approval.from_mapping(self._redactor.conversation(asked.to_mapping()))
        turn.approvals.append(approval)
        current_scope().emit(ApprovalEvent, approval=approval)

    async def _until_halted(self, task: asyncio.Task[Done], turn: RunningTurn, meter: Meter) -> Done:
        """Wait for `task`, and cancel it on a halt. A halt or an exception becomes the turn's outcome."""
        task_or_halt: list[asyncio.Future[Any]] = [task, turn.halt]
        await asyncio.wait(task_or_halt, return_when=asyncio.FIRST_COMPLETED)
        if task.cancel():
            await asyncio.wait([task])
        if not task.cancelled() and task.exception() is None:
            return task.result()
        if turn.halt.done():
            return halted(turn.halt.result(), self._limits.timeout_seconds)
        error = asyncio.CancelledError() if task.cancelled() else task.exception()
        assert error is not None
        if self.agent.graph_for and isinstance(error, Exception) and meter.last_failure:
            failure, model = meter.last_failure
            if failure is error:  # The graph's own model client raised it.
                config = self._start.plan.config
                in_code = model not in config.models.values()
                error = classify(error, config.main_role, model, self._redactor, in_code=in_code)
        return Done(status="failed", error=self._error_info(error))

    async def _save(self, done: Done, turn: RunningTurn) -> None:
        """Repair the history if the turn was interrupted, and flush the checkpoints to disk."""
        try:
            if done.status in ("failed", "cancelled"):
                await self._thread.roll_back()
                overflowed = bool(done.error and done.error.metadata.get("input_too_large"))
                await self._thread.close_open_calls(
                    turn.interrupted_reply, overflowed, turn.as_messages(turn.request.steering)
                )
            done.cursor = await self._thread.sync()
            if self.agent.state_files:
                with storage_errors("The state's files cannot be written"):
                    await self.agent.state_files.write_back(self._thread, turn)
        except StorageError as error:
            _mark_failed(done, self._error_info(error))

    async def _collect_changes(self, done: Done, observed: ObservedTurn) -> None:
        try:
            changes = await self._environment.end_turn(observed.folder)
        except Exception as error:
            _mark_failed(done, self._error_info(error))
            return
        done.artifacts += changes.artifacts
        done.warnings += changes.warnings
        if changes.error and not done.error:
            _mark_failed(done, changes.error)

    def _response_text(self, done: Done, turn: RunningTurn, earlier: Sequence[AnyMessage]) -> str:
        """Return the turn's answer as text. `earlier` holds the messages from before the turn."""
        update = turn.request.update
        if turn.request.compact or (update and update.then == "stop"):
            return ""
        if done.structured is not None:
            return json.dumps(done.structured, ensure_ascii=False)
        known = {message.id for message in earlier}  # By id, as a middleware may have removed some.
        added = [
            message
            for index, message in enumerate(self._thread.history.messages)
            if (message.id not in known if message.id else index >= len(earlier))
        ]
        texts = [str(reply.text) for reply in added if isinstance(reply, AIMessage)]
        if done.status != "succeeded":
            return turn.streamed_text or next(filter(None, reversed(texts)), "")
        if added and isinstance(added[-1], ToolMessage):  # The result of a tool with `return_direct`.
            return str(added[-1].text)
        last_text = texts[-1] if texts else ""
        if not last_text:
            turn.warn("The model ended the turn without any text.")
        return last_text

    def _add_details(self, done: Done, turn: RunningTurn, meter: Meter, observed: ObservedTurn) -> None:
        """Add to the outcome what was gathered while the turn ran."""
        done.usage = meter.usage
        done.steps = turn.steps
        done.finish_reason = turn.finish_reason
        done.todos = self._thread.todos
        done.state = self._thread.output_state()
        done.recording = build_recording(turn.threads, self._redactor)
        done.calls = sorted(turn.calls, key=lambda call: call.started_at)
        done.warnings = self._redactor([*turn.warnings, *done.warnings, *observed.warnings])
        done.artifacts += observed.artifacts
        done.telemetry = observed.telemetry
        done.extra_output = observed.output

    def _error_info(self, error: BaseException) -> ErrorInfo:
        info = to_error_info(error, self._start.folder, in_users_graph=bool(self.agent.graph_for))
        return ErrorInfo.from_mapping(self._redactor(info.to_mapping()))


def _mark_failed(done: Done, error: ErrorInfo) -> None:
    done.status = "failed"
    done.error = error
    done.approvals = []
    done.structured = None
