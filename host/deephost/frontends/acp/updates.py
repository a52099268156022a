"""Translates a turn's events into session updates for an editor."""

import json
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from acp import schema

from deephost.frontends.acp.tool_calls import call_fields, code_block, diff_content
from deephost.frontends.acp.workspace import EditorWorkspace
from deephost.types.events import StreamEvent, ToolEndEvent, ToolStartEvent
from deephost.types.results import Approval, Todo

Update = (
    schema.UserMessageChunk
    | schema.AgentMessageChunk
    | schema.AgentThoughtChunk
    | schema.ToolCallStart
    | schema.ToolCallProgress
    | schema.AgentPlanUpdate
)

_MAX_OUTPUT_LENGTH = 2000


def message_chunk(text: str, message_id: str | None = None) -> schema.AgentMessageChunk:
    return schema.AgentMessageChunk(content=schema.TextContentBlock(text=text), message_id=message_id)


def thought_chunk(text: str, message_id: str | None) -> schema.AgentThoughtChunk:
    return schema.AgentThoughtChunk(content=schema.TextContentBlock(text=text), message_id=message_id)


def notice(text: str) -> schema.AgentMessageChunk:
    """Build a message from deephost itself, quoted to set it apart from the model's."""
    quoted = text.strip().replace("\n", "\n> ")
    return message_chunk(f"\n\n> {quoted}\n\n", f"notice-{uuid.uuid4().hex}")


def plan_update(todos: Sequence[Todo]) -> schema.AgentPlanUpdate:
    entries = [
        schema.PlanEntry(content=todo.content, status=todo.status, priority="medium") for todo in todos
    ]
    return schema.AgentPlanUpdate(entries=entries)


@dataclass
class _OpenCall:
    diff: list[schema.FileEditToolCallContent]
    output: str = ""


class UpdateTranslator:
    """Translates the events of one prompt, which has one more turn for each round of approvals."""

    def __init__(self, folder: EditorWorkspace) -> None:
        self._folder = folder
        self._open: dict[str, _OpenCall] = {}
        self._has_text: set[str] = set()
        self.waiting: dict[str, schema.ToolCallUpdate] = {}
        """What to show with each approval's question, by the approval's id."""

    def of(self, event: StreamEvent) -> Iterator[Update]:
        is_main = event.parent_id is None  # A subagent's answer shows as its `task` call's result.
        match event.type:
            case "text" if is_main:
                self._has_text.add(event.message_id)
                yield message_chunk(event.text, event.message_id or None)
            case "reasoning" if is_main:
                yield thought_chunk(event.text, event.message_id or None)
            case "retry" if event.message_id in self._has_text:  # The protocol cannot take text back.
                self._has_text.remove(event.message_id)
                yield notice(f"The reply starts over. {event.reason}")
            case "todos":
                yield plan_update(event.todos)
            case "approval" if not event.approval.is_interrupt:
                approval = event.approval
                yield self._pending(_call_id(event.parent_id, approval.call_id or approval.id), approval)
            case "tool_start":
                yield self._started(_call_id(event.parent_id, event.id), event)
            case "tool_progress":
                call_id = _call_id(event.parent_id, event.id)
                call = self._open.get(call_id)
                if call:
                    call.output = (call.output + event.text)[-_MAX_OUTPUT_LENGTH:]
                    yield schema.ToolCallProgress(tool_call_id=call_id, content=[*code_block(call.output)])
            # A `task` call is also cancelled when its subagent waits for approval, and then starts again.
            case "tool_end" if event.status != "cancelled":
                yield self._ended(_call_id(event.parent_id, event.id), event)

    def unfinished(self) -> list[Update]:
        """Ends the calls that an editor would otherwise show as running for ever."""
        left = self._open
        self._open = {}
        return [schema.ToolCallProgress(tool_call_id=call_id, status="failed") for call_id in left]

    def _pending(self, call_id: str, approval: Approval) -> Update:
        tool = approval.tool
        args = approval.args
        diff = diff_content(
            tool, args, self._folder, before=self._folder.read_text(str(args.get("file_path")))
        )
        # The decision rests on the arguments, and not every editor shows the raw input.
        arguments = args.get("command") if args.keys() == {"command"} else None
        content = diff or code_block(str(arguments or json.dumps(args, indent=2, ensure_ascii=False)))
        fields = {
            **call_fields(tool, args, self._folder, approval.agent),
            "status": "pending",
            "content": [*code_block(approval.description or ""), *content],
        }
        self.waiting[approval.id] = schema.ToolCallUpdate(tool_call_id=call_id, **fields)
        return self._announce(call_id, diff, fields)

    def _started(self, call_id: str, event: ToolStartEvent) -> Update:
        call = self._open.get(call_id)
        diff = call.diff if call else diff_content(event.tool, event.args, self._folder)
        # What a write replaces is known when it ends. Until then it would show as a new file.
        shown = diff if call or event.tool != "write_file" else []
        fields = call_fields(event.tool, event.args, self._folder, event.agent)
        return self._announce(call_id, diff, {**fields, "status": "in_progress", "content": shown})

    def _announce(
        self, call_id: str, diff: list[schema.FileEditToolCallContent], fields: dict[str, Any]
    ) -> Update:
        """Start a tool call in the editor, or update it if the editor already has it."""
        kind = schema.ToolCallProgress if call_id in self._open else schema.ToolCallStart
        self._open[call_id] = _OpenCall(diff)
        return kind(tool_call_id=call_id, **fields)

    def _ended(self, call_id: str, event: ToolEndEvent) -> Update:
        diff = self._open.pop(call_id, _OpenCall([])).diff
        succeeded = event.status == "succeeded"
        if event.tool == "write_file":
            diff = [each.model_copy(update={"old_text": event.replaced}) for each in diff]
        return schema.ToolCallProgress(
            tool_call_id=call_id,
            status="completed" if succeeded else "failed",
            content=[*diff] if diff and succeeded else [*code_block(event.output)],
        )


def _call_id(parent_id: str | None, call_id: str) -> str:
    """Prefix a subagent's call id with its parent's, since an id is unique only within one conversation."""
    return f"{parent_id}/{call_id}" if parent_id else call_id
