"""Exports an episode as Chat Completions messages."""

from typing import Any

from deephost.frontends.cli.export.episode import Conversation, Episode
from deephost.frontends.cli.export.parts import parts_of, plain_text, tokens_of
from deephost.sdk import to_openai_message, to_openai_part
from deephost.types.results import Message


def as_openai(episode: Episode) -> dict[str, Any]:
    written = _conversation(episode.conversation(), episode)
    return {**episode.facts, **written, "missing": sorted(episode.missing)}


def _conversation(conversation: Conversation, episode: Episode) -> dict[str, Any]:
    first = conversation.opening
    later = conversation.settings[1:]
    system = [{"role": "system", "content": first.system}] if first.system else []
    return {
        "messages": [*system, *(as_openai_message(message, episode) for message in conversation.messages)],
        "tools": first.tools,
        "prompt_changes": [
            {"index": len(system) + each.position, "system": each.system, "tools": each.tools}
            for each in later
        ],
        "discarded": [
            {
                "index": len(system) + each.position,
                "reason": each.reason,
                "message": as_openai_message(each.message, episode),
            }
            for each in conversation.discarded
        ],
        "subagents": [
            {
                "tool_call_id": call_id,
                "agent": inner.agent,
                "model": inner.model,
                **_conversation(inner, episode),
            }
            for call_id, inner in conversation.subagents.items()
        ],
    }


def as_openai_message(message: Message, episode: Episode) -> dict[str, Any]:
    parts = list(parts_of(message, episode))
    text = plain_text(message, parts)
    content = [to_openai_part(part) for part in parts] if text is None else text
    return {**to_openai_message(message, content), **tokens_of(message)}
