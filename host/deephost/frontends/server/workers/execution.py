"""Executes one run, from its claim to its final status."""

import asyncio
import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from opentelemetry import context as tracing
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from deephost import FabricError, InvokeStream, RunRequest, RunResult, Runtime, StoredTurn
from deephost.frontends.server.agents import WAIT_FOR_RUNTIME_SECONDS
from deephost.frontends.server.branches import pending_approvals_at, turns_of
from deephost.frontends.server.errors import ApiError, conflict
from deephost.frontends.server.inputs import Input
from deephost.frontends.server.shown_files import read_shown_files
from deephost.frontends.server.sign_ins import log_needed_sign_ins
from deephost.frontends.server.state.base import ServerState
from deephost.frontends.server.state.records import CancelAction, Claim, Failure, Frame, newest_paths
from deephost.frontends.server.users import User
from deephost.frontends.server.views import Json, interrupt_id
from deephost.frontends.server.workers.budgets import RunBudget
from deephost.frontends.server.workers.conversation import Conversation
from deephost.frontends.server.workers.graph_encoder import GraphEncoder
from deephost.frontends.server.workers.openai_encoder import OpenAIEncoder
from deephost.frontends.server.workers.state_files import changed_files
from deephost.frontends.server.workers.stream_encoders import StreamEncoder
from deephost.frontends.server.workers.turn_plan import plan_turn, plan_update
from deephost.sdk import MessageError
from deephost.types.events import GraphEvent, GraphMode, MessagesEvent, TodosEvent
from deephost.types.served import SERVED_RUN, ServedRun
from deephost.types.updates import StateUpdate

logger = logging.getLogger("deephost.server")

_INTERRUPTED = (
    "The server that began the run stopped, or lost its hold on the thread, before the run had ended."
)


@contextmanager
def _trace_context(trace: Mapping[str, str]) -> Iterator[None]:
    """Continue the trace of the request that queued the run."""
    token = tracing.attach(TraceContextTextMapPropagator().extract(trace))
    try:
        yield
    finally:
        tracing.detach(token)


async def _cancel_turn(stream: InvokeStream) -> None:
    """Cancel a turn by giving up a wait for it. `Runtime.cancel` would drop the approvals that wait, too."""
    with suppress(TimeoutError, FabricError):
        async with asyncio.timeout(0):
            await stream.result()


class Execution:
    """One attempt at a claimed run. It applies the input, publishes events, and handles cancellation."""

    def __init__(
        self, state: ServerState, claim: Claim, conversation: Conversation, budget: RunBudget
    ) -> None:
        self.run = claim.run
        self._run_input = claim.run_input
        self._state = state
        self._conversation = conversation
        self._budget = budget
        conversation.thread = claim.thread
        self._encoder: StreamEncoder
        self._graph_modes: list[GraphMode] = []
        if self._run_input.api == "openai":
            self._encoder = OpenAIEncoder(self.run)
        else:
            self._encoder = GraphEncoder(self.run, self._run_input, conversation)
            self._graph_modes = self._encoder.graph_modes
        self._active_turn: tuple[Runtime, InvokeStream] | None = None
        self._input_is_stored = False
        self._cancelling: asyncio.Task[None] | None = None

    def cancel(self, action: CancelAction, failure: Failure | None = None) -> None:
        if self.run.is_active:
            self.run.cancel = "rollback" if self.run.cancel == "rollback" else action
            self.run.failure = self.run.failure or failure
            self._forward_cancel()

    def _forward_cancel(self) -> None:
        """Pass a cancel on to the running turn. An interrupt waits until the turn has stored its input."""
        may_end = self._input_is_stored or self.run.failure or self.run.cancel == "rollback"
        if self.run.cancel and may_end and self._active_turn and not self._cancelling:
            runtime, stream = self._active_turn
            cancelling = _cancel_turn(stream) if self.run.cancel == "rollback" else runtime.cancel()
            self._cancelling = asyncio.create_task(cancelling)

    async def execute(self, user: User | None) -> list[Frame] | None:
        """Execute the run, set its status, and return its last frames, or None if it must wait for its user.

        Raises if the store cannot say yet whether the run has started.
        """
        run = self.run
        conversation = self._conversation
        began_at = time.time()
        store_answered = False
        outcome: StoredTurn | RunResult | None = None
        try:
            started = (
                await self._find_started_turn() if conversation.runtime is None or run.attempt > 1 else None
            )
            store_answered = True
            turn_before = self._turn_before_run(started)
            has_changed = started is not None or turn_before != conversation.last_turn
            must_undo = has_changed and run.cancel == "rollback"
            needs_a_host = must_undo or not (started or run.cancel)
            if user is None and needs_a_host:
                return None
            self._state.publish(run.run_id, list(self._encoder.opening()))
            await self._show_files(user)
            if started:
                outcome = await self._recover(started, user)
            elif user:
                outcome = await self._apply_input(user)
            # A replica that lost the thread may have begun the turn even after this one had looked for it.
            if outcome and outcome.status in ("cancelled", "running") and not run.cancel:
                self._fail("host_crashed", _INTERRUPTED)
            is_failed_update = run.is_update and outcome is not None and outcome.status == "failed"
            if (run.cancel == "rollback" or is_failed_update) and not conversation.thread.temporary:
                await self._roll_back(user, turn_before)
            has_changed_files = await self._note_changed_files(outcome)
            if has_changed_files or run.files or run.rewind:
                await self._show_files(user)
            if outcome and outcome.error and outcome.status == "failed":
                run.failure = run.failure or self._budget.explain(outcome.error)
        except ApiError as api_error:
            self._fail(api_error.code, api_error.detail)
        except MessageError as error:
            self._fail("request_invalid", f"A message cannot be used: {error}.")
        except FabricError as error:
            if error.code == "storage_failed" and not store_answered:
                raise
            self._fail(error.code or "internal", error.message)
        except Exception:
            logger.exception("Run %s failed", run.run_id)
            self._fail("internal", "The server failed. Its log has the cause.")
            await conversation.close()
        if user:
            log_needed_sign_ins(conversation.agent, user, began_at)
        if run.failure:
            run.status = "timeout" if run.failure.error == "timeout" else "error"
        else:
            run.status = "interrupted" if run.cancel else "success"
        run.turn = conversation.last_turn if conversation.is_known else None
        return list(self._encoder.closing(outcome))

    async def _show_files(self, user: User | None) -> None:
        """Put the thread's files in its values, as they are now."""
        conversation = self._conversation
        if user and self._run_input.api == "langgraph":
            paths = newest_paths(self.run.files, conversation.thread.files)
            conversation.files = await read_shown_files(conversation.agent, conversation.thread, user, paths)

    async def _note_changed_files(self, outcome: RunResult | StoredTurn | None) -> bool:
        """Add the files that a turn wrote to the run's. Returns whether it wrote or deleted any."""
        runtime = self._conversation.runtime
        if outcome is None or runtime is None or self.run.cancel == "rollback":
            return False
        artifacts = outcome.artifacts if isinstance(outcome, StoredTurn) else outcome.artifacts.artifacts
        has_patch = any(artifact.kind == "patch" for artifact in artifacts)
        if has_patch:
            with suppress(FabricError):
                patch = await runtime.patch(turn=self._conversation.last_turn)
                written = (path for path, status in patch.files.items() if status != "D")
                self.run.files = newest_paths(written, self.run.files)
        return has_patch

    def _fail(self, code: str, message: str) -> None:
        self.run.failure = self.run.failure or Failure(error=code, message=message)

    async def _find_started_turn(self) -> StoredTurn | None:
        """Find the turn that an earlier attempt started, waiting for its replica to end or lose it."""
        deadline = time.monotonic() + WAIT_FOR_RUNTIME_SECONDS
        while True:
            transcript = await self._conversation.read()
            turns = [*transcript.turns, *transcript.undone] if transcript else []
            started = next((turn for turn in turns if turn.request_id == self.run.run_id), None)
            if not (started and started.status == "running" and time.monotonic() < deadline):
                return started
            await asyncio.sleep(0.2)

    def _turn_before_run(self, started: StoredTurn | None) -> int:
        """Return the thread's last turn before this run. A server that died may have moved it since."""
        conversation = self._conversation
        if (
            self._run_input.checkpoint
            and conversation.thread.last_turn is not None
            and conversation.is_stored
        ):
            return conversation.thread.last_turn
        return started.previous if started else conversation.last_turn

    async def _roll_back(self, user: User | None, to_turn: int) -> None:
        """Leave the thread as it was before this run."""
        run = self.run
        conversation = self._conversation
        transcript = await conversation.read()
        turns = [*transcript.turns, *transcript.undone] if transcript else []
        own = [turn.number for turn in turns if turn.request_id == run.run_id]
        is_first_run = len(own) == len(turns)
        if user and to_turn != conversation.last_turn:
            await self._rewind(user, to_turn)
        if is_first_run and not (conversation.is_lost or conversation.thread.has_uploads):
            # The earlier messages that it brought are in no turn. The next runtime gets another name, so
            # a replica that comes late to this cannot delete that.
            await conversation.delete_runtime()
            run.deleted_runtime = True
        elif own:
            run.rolled_back_turn = own[0]

    async def _rewind(self, user: User, to_turn: int, files: bool = True) -> None:
        self.run.rewind = await self._conversation.rewind(user, to_turn, files)
        self._state.publish(self.run.run_id, list(self._encoder.on_rewind(self.run.rewind)))

    async def _recover(self, started: StoredTurn, user: User | None) -> StoredTurn:
        """Take the outcome of a turn that an earlier attempt started. It is never run again."""
        if user:
            with suppress(FabricError):  # A host recovers the turn's messages, now or at the next run.
                await self._conversation.open(user)
        return started

    async def _apply_input(self, user: User) -> RunResult | None:
        """Do what the run asks: rewind, run a turn, or dismiss approvals. Returns the turn's result."""
        run_input = self._run_input
        conversation = self._conversation
        if self.run.cancel == "rollback":
            return None
        if self.run.cancel and (self.run.attempt > 1 or conversation.thread.temporary):
            return None
        if run_input.calls_model:
            await self._budget.admit()
        if run_input.decisions is not None:
            return await self._apply_decisions(user)
        plan = await plan_turn(conversation, run_input)
        if plan.given:
            conversation.agent.screen_for(user).check(plan.given.text, plan.given.attachments)
        if plan.to_turn != conversation.last_turn:
            await self._rewind(user, plan.to_turn, files=not plan.keeps_files)
        if run_input.dismiss and conversation.approvals:
            runtime = await conversation.open(user)
            await runtime.cancel()
            await conversation.catch_up()
        if not (plan.given or plan.update):
            return None
        runtime = await conversation.open(user, plan.history)
        return await self._run_turn(runtime, user, plan.given, None, plan.update)

    async def _apply_decisions(self, user: User) -> RunResult:
        """Resume an interrupt with the run's decisions, if it is still pending."""
        run_input = self._run_input
        conversation = self._conversation
        to_turn = run_input.checkpoint.turn if run_input.checkpoint else conversation.last_turn
        waiting = conversation.approvals
        if to_turn != conversation.last_turn:
            waiting = pending_approvals_at(turns_of(await conversation.read(), conversation.thread), to_turn)
        if interrupt_id(waiting) != run_input.interrupt_id:
            raise conflict("The interrupt that these decisions were made for is no longer waiting.")
        decisions = run_input.decisions or []
        if len(decisions) != len(waiting):
            message = f"{len(waiting)} calls are waiting, and each needs one decision, in their order."
            raise ApiError(422, "approval_pending", message)
        if to_turn != conversation.last_turn:
            await self._rewind(user, to_turn)
        by_id = {approval.id: decision for approval, decision in zip(waiting, decisions, strict=True)}
        has_update = run_input.messages or run_input.state or run_input.goto or run_input.answer is not None
        update = plan_update(run_input, conversation.stored_messages) if has_update else None
        return await self._run_turn(await conversation.open(user), user, None, by_id, update)

    async def _run_turn(
        self,
        runtime: Runtime,
        user: User,
        given: Input | None,
        decisions: dict[str, Json] | None,
        update: StateUpdate | None = None,
    ) -> RunResult:
        """Run a turn on the runtime, and publish its events."""
        conversation = self._conversation
        run_id = self.run.run_id
        fields: dict[str, Any] = {"input": given.text, "message_id": given.message_id} if given else {}
        served = ServedRun(
            **self.run.model_dump(include={"assistant_id", "graph_id", "metadata"}),
            tags=self.run.kwargs.get("config", {}).get("tags", []),
            user_keys=list(user.context),
        )
        files = None
        if update and "files" in update.state and not conversation.agent.config.extensions.graph:
            values = dict(update.state)
            files = await changed_files(runtime, values.pop("files"))
            self.run.files = newest_paths(files, ())
            update = update.model_copy(update={"state": values})
        # The client has these already, and must not take them for the agent's.
        own_ids = {message["id"] for message in update.messages} if update else set()
        with _trace_context(self._run_input.trace):
            stream = runtime.stream(
                request=RunRequest(
                    request_id=run_id,
                    max_cost_usd=self._budget.allowance,
                    instructions=self._run_input.instructions,
                    configurable={SERVED_RUN: served.model_dump()},
                    **fields,
                ),
                attachments=given.attachments if given else None,
                files=files,
                decisions=decisions,
                update=update,
                breakpoints=self._run_input.breakpoints,
                idempotency_key=run_id,  # Two replicas may each believe for a moment that the run is theirs.
                context={**self._run_input.context, **user.context},
                messages=True,
                drop_approvals=True,
                graph_modes=self._graph_modes,
            )
        self._active_turn = (runtime, stream)
        self._input_is_stored = not (given and (given.text or given.attachments))
        self._forward_cancel()
        conversation.approvals = ()
        conversation.structured = None
        steps = 0
        result = None
        try:
            async for event in stream:
                added = []
                if isinstance(event, MessagesEvent):
                    added = await conversation.change(event.keep, event.messages)
                    added = [message for message in added if message["id"] not in own_ids]
                    if self._input_is_stored:
                        steps += any(message["type"] != "human" for message in added)
                        self._check_steps(steps, added)
                    # The results of dropped calls come before the input.
                    self._input_is_stored |= any(message["type"] == "human" for message in added)
                    self._forward_cancel()
                elif isinstance(event, TodosEvent) and event.parent_id is None:
                    conversation.todos = event.todos
                elif isinstance(event, GraphEvent) and event.mode == "values" and not event.namespace:
                    conversation.state = event.data
                self._state.publish(run_id, list(self._encoder.on_event(event, added)))
                overspent = await self._budget.observe(event)
                if overspent:
                    self.cancel("interrupt", overspent)
            result = await stream.result()
            await self._budget.settle(result.usage)
        finally:
            self._active_turn = None
            if self._cancelling:
                await self._cancelling
            await conversation.catch_up(result)
        return result

    def _check_steps(self, steps: int, added: list[Json]) -> None:
        """Fail the run if it would continue past its `recursion_limit`."""
        limit = self._run_input.max_steps
        if limit and steps >= limit and any(m["type"] == "tool" or m.get("tool_calls") for m in added):
            message = f"The run took its {limit} steps, the config.recursion_limit that it was given."
            self.cancel("interrupt", Failure(error="GraphRecursionError", message=message))
