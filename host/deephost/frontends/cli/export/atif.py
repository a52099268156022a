"""Converts an episode to Harbor's Agent Trajectory Interchange Format (ATIF)."""

from collections import defaultdict
from functools import cache
from importlib.metadata import version
from typing import Any

from deephost.frontends.cli.export.episode import Conversation, Episode
from deephost.frontends.cli.export.openai import as_openai_message
from deephost.frontends.cli.export.parts import parts_of, plain_text, tokens_of
from deephost.sdk import Media
from deephost.types.results import Message

Json = dict[str, Any]
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_version = cache(version)


def as_atif(episode: Episode) -> Json:
    trajectory = _trajectory(episode.conversation(), episode, episode.runtime_id, episode.given)
    usage = episode.usage
    trajectory["agent"] |= _without_empty(name=episode.agent_name, model_name=episode.facts["model"])
    trajectory["extra"] = {**episode.facts, **trajectory["extra"], "missing": sorted(episode.missing)}
    trajectory["final_metrics"] = _without_empty(
        total_prompt_tokens=usage.input_tokens,
        total_completion_tokens=usage.output_tokens,
        total_cached_tokens=usage.cached_input_tokens,
        total_cost_usd=usage.cost_usd,
        total_steps=len(trajectory["steps"]),
    )
    # The facts go first: a batch recognizes an export by its start, and hides it from tasks.
    return {"extra": trajectory["extra"], **trajectory}


def _trajectory(conversation: Conversation, episode: Episode, trajectory_id: str, copied: int = 0) -> Json:
    steps, discarded = _steps(conversation, episode, copied)
    subagents = [_trajectory(inner, episode, call_id) for call_id, inner in conversation.subagents.items()]
    agent = _without_empty(model_name=conversation.model, tool_definitions=conversation.opening.tools)
    return {
        "schema_version": "ATIF-v1.7",
        "session_id": episode.runtime_id,
        "trajectory_id": trajectory_id,
        "agent": {"name": conversation.agent, "version": _version("deephost"), **agent},
        "steps": [{"step_id": number, **step} for number, step in enumerate(steps, 1)],
        **_without_empty(subagent_trajectories=subagents),
        "extra": {"discarded": discarded},
    }


def _steps(conversation: Conversation, episode: Episode, copied: int) -> tuple[list[Json], list[Json]]:
    """Return a conversation's steps and its discarded replies.

    The first `copied` messages are inherited context.
    """
    first = conversation.opening
    steps: list[Json] = [{"source": "system", "message": first.system}] if first.system else []
    changes = defaultdict[int, list[Json]](list)
    for each in conversation.settings[1:]:
        changes[each.position].append(
            {"source": "system", "message": each.system, "extra": {"tool_definitions": each.tools}}
        )
    step_of_call: dict[str, Json] = {}
    steps_before = []
    for position, message in enumerate(conversation.messages):
        steps += changes[position]
        steps_before.append(len(steps))
        calling_step = step_of_call.get(message.get("tool_call_id", ""))
        if calling_step:
            results = calling_step.setdefault("observation", {"results": []})["results"]
            results.append(_result(message, conversation, episode))
            continue
        steps.append(_step(message, episode))
        if position < copied:
            steps[-1]["is_copied_context"] = True
        step_of_call.update((call["id"], steps[-1]) for call in message.get("tool_calls", ()))
    discarded = [
        {
            "after_step": steps_before[each.position] if each.position < len(steps_before) else len(steps),
            "reason": each.reason,
            "message": as_openai_message(each.message, episode),
        }
        for each in conversation.discarded
    ]
    return steps, discarded


def _step(message: Message, episode: Episode) -> Json:
    content = _content(message, episode)
    if message["role"] != "ai":
        return {"source": "user" if message["role"] == "human" else "system", "message": content}
    usage = message.get("usage", {})
    metrics = _without_empty(
        prompt_tokens=usage.get("input_tokens"),
        completion_tokens=usage.get("output_tokens"),
        cached_tokens=usage.get("input_token_details", {}).get("cache_read"),
        **tokens_of(message),
    )
    calls = [
        {"tool_call_id": call["id"], "function_name": call["name"], "arguments": call["args"]}
        for call in message.get("tool_calls", ())
    ]
    model = message.get("response_metadata", {}).get("model_name")
    details = _without_empty(
        model_name=model, reasoning_content=message.get("reasoning"), tool_calls=calls, metrics=metrics
    )
    return {"source": "agent", "message": content, **details}


def _result(message: Message, conversation: Conversation, episode: Episode) -> Json:
    call_id = message["tool_call_id"]
    started = [{"trajectory_id": call_id}] if call_id in conversation.subagents else None
    failed = {"status": "error"} if message.get("status") == "error" else None
    details = _without_empty(subagent_trajectory_ref=started, extra=failed)
    return {"source_call_id": call_id, "content": _content(message, episode), **details}


def _content(message: Message, episode: Episode) -> str | list[Json]:
    parts = list(parts_of(message, episode))
    text = plain_text(message, parts)
    return [_part(part, episode) for part in parts] if text is None else text


def _part(part: str | Media, episode: Episode) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if part.media_type in _IMAGE_TYPES:
        return {"type": "image", "source": {"media_type": part.media_type, "path": part.url}}
    episode.missing.add("media")
    return {"type": "text", "text": f"[{part.name or 'A file'} ({part.media_type})]"}


def _without_empty(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value not in (None, "", [], {})}
