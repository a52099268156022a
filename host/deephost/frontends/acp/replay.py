"""Replays a stored conversation as session updates, for an editor that loads it."""

import base64
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any

from acp import schema

from deephost import Transcript
from deephost.frontends.acp.tool_calls import call_fields, code_block, diff_content
from deephost.frontends.acp.updates import Update, message_chunk, plan_update, thought_chunk
from deephost.frontends.acp.workspace import EditorWorkspace
from deephost.types.content import Attachment
from deephost.types.stored import join_messages

_MAX_RESULT_LENGTH = 2000


async def replay(
    transcript: Transcript, folder: EditorWorkspace, read_attachment: Callable[[str], Awaitable[bytes]]
) -> AsyncIterator[Update]:
    turns = transcript.turns
    messages = join_messages(transcript.history, turns)
    results = {message.get("tool_call_id"): _text_of(message) for message in messages}
    statuses = {call.id: call.status for turn in turns for call in turn.calls if call.parent_id is None}
    for message in messages:
        text = _text_of(message)
        message_id = message.get("id")
        if message["role"] == "human":
            yield schema.UserMessageChunk(content=schema.TextContentBlock(text=text), message_id=message_id)
            for part in _parts_of(message, "attachment"):
                block = await _attached(Attachment(**part), read_attachment)
                yield schema.UserMessageChunk(content=block, message_id=message_id)
        elif message["role"] == "ai":
            reasoning = message.get("reasoning")
            if reasoning:
                yield thought_chunk(reasoning, message_id)
            if text:
                yield message_chunk(text, message_id)
            for call in message.get("tool_calls") or ():
                tool = call["name"]
                args = call["args"]
                result = results.get(call["id"])
                succeeded = result is not None and statuses.get(call["id"]) == "succeeded"
                diff = diff_content(tool, args, folder) if succeeded else []
                yield schema.ToolCallStart(
                    tool_call_id=call["id"],
                    status="completed" if succeeded else "failed",
                    content=[*diff] if diff else [*code_block((result or "")[:_MAX_RESULT_LENGTH])],
                    **call_fields(tool, args, folder),
                )
    if turns and turns[-1].todos:
        yield plan_update(turns[-1].todos)


async def _attached(
    file: Attachment, read: Callable[[str], Awaitable[bytes]]
) -> schema.ImageContentBlock | schema.TextContentBlock:
    if not file.media_type.startswith("image/"):
        return schema.TextContentBlock(text=f"\n\nAttached: {file}")
    return schema.ImageContentBlock(
        data=base64.b64encode(await read(file.key)).decode(), mime_type=file.media_type
    )


def _parts_of(message: Mapping[str, Any], kind: str) -> list[dict[str, Any]]:
    content = message["content"]
    parts = [content] if isinstance(content, str) else content
    typed = ({"type": "text", "text": part} if isinstance(part, str) else part for part in parts)
    return [part for part in typed if part.get("type") == kind]


def _text_of(message: Mapping[str, Any]) -> str:
    return "".join(part["text"] for part in _parts_of(message, "text"))
