"""One editor session. A prompt runs turns, and asks for permission between them, until no call waits."""

import asyncio
import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from acp import Client, schema

from deephost import Fabric, FabricConfig, FabricError, InvokeStream, RunResult, Runtime
from deephost.frontends.acp.errors import request_error
from deephost.frontends.acp.prompts import Block, read_prompt
from deephost.frontends.acp.replay import replay
from deephost.frontends.acp.tool_calls import code_block
from deephost.frontends.acp.updates import Update, UpdateTranslator, notice
from deephost.frontends.acp.workspace import EditorWorkspace
from deephost.sdk import ApprovalRules
from deephost.types.interrupts import question_of, read_answer
from deephost.types.results import Approval

_ALLOW = schema.PermissionOption(option_id="allow_once", kind="allow_once", name="Allow")
_REJECT = schema.PermissionOption(option_id="reject_once", kind="reject_once", name="Reject")
_REJECTIONS: list[dict[str, Any]] = [
    {"type": "reject"},
    {"type": "respond", "message": "The user rejected this call, so it was not run."},
]


class EditorSession:
    """Runs an editor's prompts on one runtime, one at a time."""

    def __init__(
        self,
        editor: Client,
        config: FabricConfig,
        runtime: Runtime,
        folder: EditorWorkspace,
        notes: Sequence[str],
    ) -> None:
        self.runtime = runtime
        self._editor = editor
        self._config = config
        self._folder = folder
        # An editor drops updates for a session whose id it has not got yet, so these wait for the first prompt.
        self._notes = [*notes, *runtime.warnings]
        self._sent_warnings: set[str] = set()
        self._always = ApprovalRules()
        self._decisions: dict[str, dict[str, Any]] = {}
        """Those made so far for what waits. A graph's question is answered by the next prompt."""
        self._prompts: set[asyncio.Task[Any]] = set()
        self._prompt_lock = asyncio.Lock()

    async def prompt(self, blocks: Sequence[Block]) -> schema.PromptResponse:
        text, attachments = read_prompt(blocks, self._folder)
        task = asyncio.current_task()
        assert task is not None
        self._prompts.add(task)
        try:
            async with self._prompt_lock:
                return await self._run_prompt(text, attachments)
        except asyncio.CancelledError:
            task.uncancel()
            return schema.PromptResponse(stop_reason="cancelled")
        finally:
            self._prompts.discard(task)

    def cancel(self) -> None:
        while self._prompts:
            self._prompts.pop().cancel()

    async def replay(self) -> None:
        fabric = Fabric()
        runtime_id = self.runtime.runtime_id
        transcript = await fabric.read_runtime(self._config, runtime_id)
        async for update in replay(
            transcript, self._folder, lambda key: fabric.read_attachment(self._config, runtime_id, key=key)
        ):
            await self._send([update])

    async def close(self) -> None:
        """Stop the runtime, and remove it if it is empty: editors open a session with each new panel."""
        self.cancel()
        await self.runtime.stop()
        if not (self.runtime.messages or self.runtime.invocations):
            fabric = Fabric()
            runtime_id = self.runtime.runtime_id
            with suppress(FabricError):  # Someone else has opened it since.
                stored = await fabric.read_runtime(self._config, runtime_id)
                if not (stored.turns or stored.undone or stored.info.name):
                    await fabric.remove_runtime(self._config, runtime_id)

    async def _run_prompt(self, text: str, attachments: list[Any]) -> schema.PromptResponse:
        updates = UpdateTranslator(self._folder)
        self._sent_warnings.clear()
        has_asked = False
        try:
            await self._warn(self._notes)
            self._notes = []
            results = []
            asked = next(iter(self._undecided()), None)
            if asked and asked.is_interrupt:
                self._decisions[asked.id] = read_answer(text)
            else:
                if asked:  # The editor was closed on an approval, and the user has moved on.
                    await self.runtime.cancel()
                stream = self.runtime.stream(input=text, attachments=attachments)
                results.append(await self._forward_events(stream, updates))
            while not results or results[-1].status == "awaiting_approval":
                for approval in self._undecided():
                    if approval.is_interrupt:
                        question = schema.TextContentBlock(text=f"\n\n{question_of(approval)}")
                        await self._send([schema.AgentMessageChunk(content=question)])
                        has_asked = True
                        return schema.PromptResponse(stop_reason="end_turn")
                    decision = await self._request_decision(approval, updates.waiting.get(approval.id))
                    if not decision:
                        return schema.PromptResponse(stop_reason="cancelled")
                    self._decisions[approval.id] = decision
                stream = self.runtime.stream(decisions=self._decisions)
                self._decisions = {}
                results.append(await self._forward_events(stream, updates))
            response = _response_to(results[-1])
            if response.stop_reason == "refusal":
                await self._undo_from(results[0].metadata["turn"])
            return response
        finally:
            if not has_asked:
                self._decisions = {}
                await self.runtime.cancel()  # Leave no turn running and no approval pending.
            with suppress(ConnectionError):
                await self._send(updates.unfinished())

    def _undecided(self) -> list[Approval]:
        return [approval for approval in self.runtime.approvals if approval.id not in self._decisions]

    async def _undo_from(self, first_turn: int) -> None:
        """Remove a refused prompt's turns from the conversation, as the protocol requires. Files stay."""
        transcript = await Fabric().read_runtime(self._config, self.runtime.runtime_id)
        before = max((turn.number for turn in transcript.turns if turn.number < first_turn), default=0)
        await self.runtime.rewind(to_turn=before, files=False)

    async def _forward_events(self, stream: InvokeStream, updates: UpdateTranslator) -> RunResult:
        async for event in stream:
            if event.type == "warning":
                await self._warn([event.message])
            else:
                await self._send(updates.of(event))
        result = await stream.result()
        if result.output.structured is not None:
            answer = code_block(json.dumps(result.output.structured, indent=2, ensure_ascii=False))
            await self._send(schema.AgentMessageChunk(content=part.content) for part in answer)
        await self._warn(result.warnings)
        return result

    async def _request_decision(
        self, approval: Approval, shown: schema.ToolCallUpdate | None
    ) -> dict[str, Any] | None:
        """Ask the user about a call.

        Return None to end the prompt: it was cancelled, or the config allows no rejection.
        """
        can_approve = "approve" in approval.allowed_decisions
        if not self._always.covers(approval):
            # `shown` is None if the approval's event was dropped because the reader fell far behind.
            call = shown or schema.ToolCallUpdate(
                tool_call_id=approval.id, title=approval.tool, raw_input=approval.args
            )
            label = f"Always allow {self._always.describe(approval)}"
            always = schema.PermissionOption(option_id="allow_always", kind="allow_always", name=label)
            options = [_ALLOW, always, _REJECT] if can_approve else [_REJECT]
            answer = await self._editor.request_permission(
                session_id=self.runtime.runtime_id, tool_call=call, options=options
            )
            if not isinstance(answer.outcome, schema.AllowedOutcome):
                return None
            chosen = answer.outcome.option_id
            if not can_approve or chosen not in (_ALLOW.option_id, always.option_id):
                return next((no for no in _REJECTIONS if no["type"] in approval.allowed_decisions), None)
            if chosen == "allow_always":
                self._always.add(approval)
        return {"type": "approve"}

    async def _warn(self, warnings: Iterable[str]) -> None:
        """Send each warning once in a prompt, since it can come both as an event and with the result."""
        for warning in warnings:
            if warning not in self._sent_warnings:
                self._sent_warnings.add(warning)
                await self._send([notice(warning)])

    async def _send(self, updates: Iterable[Update]) -> None:
        for update in updates:
            await self._editor.session_update(session_id=self.runtime.runtime_id, update=update)


def _response_to(result: RunResult) -> schema.PromptResponse:
    """Map a turn's result to a stop reason, or raise its error."""
    if result.status == "cancelled":
        return schema.PromptResponse(stop_reason="cancelled")
    if result.error is None:
        is_cut = result.output.finish_reason == "length"
        return schema.PromptResponse(stop_reason="max_tokens" if is_cut else "end_turn")
    if result.error.code == "max_turns_reached":
        return schema.PromptResponse(stop_reason="max_turn_requests")
    if result.error.code == "model_refused":
        return schema.PromptResponse(stop_reason="refusal")
    raise request_error(result.error.code, result.error.message)
