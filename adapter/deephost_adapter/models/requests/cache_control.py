"""Asks for prompt caching in a request of OpenAI's APIs, for a model that caches only what is marked."""

from typing import Any

from deephost_config.providers import CACHE_CONTROL


def add_cache_marks(payload: dict[str, Any]) -> None:
    """Add `cache_control` to a request's payload, in place."""
    extra_body = payload.get("extra_body") or {}
    # Writing to the cache costs extra, and a request without tools, such as a summary's, is not continued.
    if not payload.get("tools") or "cache_control" in extra_body:
        return
    if "messages" not in payload:  # In the Responses API, gateways take one mark for the whole request.
        payload["extra_body"] = {**extra_body, "cache_control": CACHE_CONTROL}
        return
    messages = payload["messages"]
    roles = [message["role"] for message in messages]
    # The system prompt outlasts a summary. The previous request's end is marked again because Claude looks
    # back only 20 blocks from a mark, which one reply with many calls can pass.
    ends = {len(messages) - 1}
    if roles[0] in ("system", "developer"):
        ends.add(0)
    if "assistant" in roles[1:]:
        last_reply = max(index for index, role in enumerate(roles) if role == "assistant")
        ends.add(last_reply - 1)
    for index in ends:
        messages[index] = _marked(messages[index])


def _marked(message: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of the message with `cache_control` on its last non-empty text."""
    content = message.get("content") or ""
    parts: list[dict[str, Any]] = (
        [{"type": "text", "text": content}] if isinstance(content, str) else [*content]
    )
    for index in reversed(range(len(parts))):
        if parts[index].get("text"):
            parts[index] = {**parts[index], "cache_control": CACHE_CONTROL}
            return {**message, "content": parts}
    return message
