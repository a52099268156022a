"""`Runtime`: one conversation, whose turns run in the order of the calls."""

import asyncio
import uuid
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import replace
from enum import StrEnum
from typing import Any, NoReturn, Self

from deephost.process import wire
from deephost.runtime.commands import make_command
from deephost.runtime.messages.completions import Completion
from deephost.runtime.scheduler import Scheduler
from deephost.runtime.session import Session
from deephost.runtime.storage.uploads import Files, check_files
from deephost.runtime.streams.invoke import InvokeStream
from deephost.runtime.streams.openai import OpenAIInvokeStream
from deephost.runtime.turn.attachments import AttachmentSource
from deephost.runtime.turn.request import Decisions, TurnRequest
from deephost.types.errors import FabricCapabilityError, error_for
from deephost.types.events import GraphMode, StreamEvent
from deephost.types.mcp import McpServerState
from deephost.types.patch import Patch
from deephost.types.recording import Recording
from deephost.types.reports import RuntimeHandle
from deephost.types.results import Approval, CommandResult, Message, RunRequest, RunResult
from deephost.types.stored import RewindResult
from deephost.types.updates import Breakpoints, StateUpdate


class RuntimeStatus(StrEnum):
    ACTIVE = "active"
    STOPPED = "stopped"
    FAILED = "failed"
    """Never reported, as a runtime takes the next turn after any failure. NeMo Fabric programs test for it."""


class Runtime:
    """An open conversation with an agent. Any thread may use it.

    Get one from `Fabric.start_runtime`, and end it with `stop()` or `async with`.
    """

    supports_streaming = True
    supports_openai_streaming = True

    def __init__(self, session: Session, wait_seconds: float = 0) -> None:
        self._session = session
        self._scheduler = Scheduler(session, wait_seconds)

    @property
    def runtime_id(self) -> str:
        return self._session.runtime_id

    @property
    def status(self) -> RuntimeStatus:
        return RuntimeStatus.STOPPED if self._scheduler.is_stopped else RuntimeStatus.ACTIVE

    @property
    def messages(self) -> list[Message]:
        """The conversation so far."""
        return list(self._session.conversation.history)

    @property
    def recording(self) -> Recording:
        """The prompts, tools and subagent messages of the turns that have ended, for exports."""
        return self._session.stored.journal.recordings.total

    @property
    def approvals(self) -> list[Approval]:
        """The calls that wait for `decide`, also just after a resume."""
        return self._session.conversation.approvals

    @property
    def tools(self) -> dict[str, str]:
        """The main agent's tools when its host started, each with the first line of its description."""
        return dict(self._session.host.tools)

    @property
    def warnings(self) -> list[str]:
        """The warnings from starting and stopping the host."""
        return [*self._session.host.start_warnings, *self._scheduler.stop_warnings]

    @property
    def invocations(self) -> list[dict[str, str]]:
        """The turns that this object has run."""
        return [dict(invocation) for invocation in self._scheduler.invocations]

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
        files: Files | None = None,
        context: Mapping[str, Any] | None = None,
        idempotency_key: str | None = None,
    ) -> RunResult:
        """Run one turn, after `write_files(files)`. Cancelling the awaiting task cancels the turn."""
        turn_request = TurnRequest.of(
            self._session.plan,
            input,
            request,
            attachments=attachments,
            files=files,
            context=context,
            idempotency_key=idempotency_key,
        )
        return await self._scheduler.queue_turn(turn_request).wait()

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
        return await self._scheduler.queue_turn(turn_request).wait()

    def stream(
        self,
        *,
        input: Any = None,
        request: RunRequest | None = None,
        decisions: Decisions | None = None,
        attachments: Sequence[AttachmentSource] | None = None,
        files: Files | None = None,
        context: Mapping[str, Any] | None = None,
        idempotency_key: str | None = None,
        messages: bool = False,
        drop_approvals: bool = False,
        update: StateUpdate | None = None,
        breakpoints: Breakpoints | None = None,
        graph_modes: Sequence[GraphMode] = (),
    ) -> InvokeStream:
        """Like `invoke`, or with `decisions` like `decide`, but yields events as they happen.

        With `messages`, each change of the conversation is an event too. With `drop_approvals`, an input is
        taken while calls wait: this turn drops them, so a rewind of it has them wait again. With
        `graph_modes`, LangGraph's own stream comes too, as `GraphEvent`s. `update` and `breakpoints` carry
        the server's state updates, `interrupt_before` and `interrupt_after`.
        """
        turn_request = TurnRequest.of(
            self._session.plan,
            input,
            request,
            attachments=attachments,
            files=files,
            context=context,
            decisions=decisions,
            idempotency_key=idempotency_key,
        )
        turn_request = replace(
            turn_request,
            reports_messages=messages,
            drops_approvals=drop_approvals,
            graph_modes=graph_modes,
            update=update,
            breakpoints=breakpoints,
        )
        return InvokeStream(self._scheduler.queue_turn(turn_request, stream=True))

    async def steer(self, text: str) -> InvokeStream | None:
        """Add a user's message to the running turn, for its next model call.

        If no turn can take it any more, it becomes a turn of its own, whose stream is returned.
        """
        self._scheduler.check_process()
        turn = self._scheduler.current_turn()
        # Its tools see the same context whether or not the message is in time for the running turn.
        context = turn.request.run_request.context if turn else None
        return await self._scheduler.steer(TurnRequest.of(self._session.plan, text, context=context))

    async def compact(self) -> RunResult:
        """Summarize the conversation now. The model then sees the summary, and `messages` stays whole."""
        return await self._scheduler.queue_turn(TurnRequest(RunRequest(), compact=True)).wait()

    async def events(self, *, after: int | None = None) -> AsyncIterator[StreamEvent]:
        """Read the running turn's events, from its start or `after` a `seq`, until it ends.

        Any number of readers may. One that leaves or is cancelled does not affect the turn.
        """
        self._scheduler.check_process()
        if not isinstance(after, int | None):
            raise error_for("config_invalid", "after= must be an event's seq, as an int.", stage="invoke")
        await asyncio.sleep(0)  # A turn whose task was made just now is then in the queue.
        readers = [events.join(after or 0) for events in self._scheduler.events_after(after)]
        for reader in readers:
            while event := await reader.get():
                yield event

    async def execute(self, command: str, *, timeout_seconds: int | None = None) -> CommandResult:
        """Run a command in the sandbox, between turns. The agent is not told."""
        request = make_command(self._session.plan, command, timeout_seconds)
        return await self._scheduler.run(lambda job: self._session.execute(job, request))

    async def write_files(self, files: Files) -> None:
        """Write files into the workspace between turns, each from bytes or a path. None deletes one.

        They are your changes: they are in no patch, and a rewind keeps them.
        """
        uploads = check_files(files)
        await self._scheduler.run(lambda _: self._session.write_files(uploads))

    async def read_file(self, path: str) -> bytes:
        """Return a file of the workspace, without secrets. It is queued like a turn, and follows no symlink."""
        if not isinstance(path, str):
            raise error_for("config_invalid", "The path must be text, such as 'out/chart.png'.", stage="read")
        return await self._scheduler.run(lambda _: self._session.read_file(path))

    async def mcp_servers(self) -> list[McpServerState]:
        """Ask each MCP server for its state and its prompts. It is queued like a turn."""
        if not self._session.plan.config.mcp.servers:
            return []
        return (await self._scheduler.run(lambda job: self._session.query_mcp(job, wire.McpQuery()))).servers

    async def mcp_prompt(self, server: str, name: str, arguments: Mapping[str, str] | None = None) -> str:
        """Return the text of an MCP server's prompt, to use as an input."""
        values = {key: str(value) for key, value in (arguments or {}).items()}
        query = wire.McpQuery(server=server, prompt=name, arguments=values)
        return (await self._scheduler.run(lambda job: self._session.query_mcp(job, query))).text

    async def patch(self, *, turn: int | None = None) -> Patch:
        """Return the workspace changes of the whole conversation, or of one turn. It is queued like a turn."""
        return await self._scheduler.run(lambda _: self._session.patch(turn))

    async def rewind(self, *, to_turn: int, files: bool = True) -> RewindResult:
        """Take the conversation back to the end of a turn, and with `files` the workspace too.

        Raises `workspace_conflict`, and changes nothing, if such a file has been changed since.
        """
        return await self._scheduler.run(lambda _: self._session.rewind(to_turn, bool(files)))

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
        await self._scheduler.cancel()

    async def stop(self) -> None:
        """Cancel the running and queued turns and end the host. The runtime can be resumed later."""
        await self._scheduler.stop()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.stop()
