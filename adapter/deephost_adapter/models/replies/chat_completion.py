"""Assembles a Chat Completions reply, whether it arrives whole or in chunks."""

from collections import defaultdict
from functools import cached_property
from itertools import groupby
from typing import Any

from deephost_adapter.models.errors import ErrorInBody
from deephost_adapter.models.replies.tool_calls import ChatCall, ChatCalls
from deephost_adapter.models.replies.usage import amount_of

TOKEN_FIELDS = ("token_ids", "prompt_token_ids", "generation_token_ids", "generation_log_probs")
"""The token data that servers for training add to a reply, at any level."""

_STANDARD_FIELDS = {
    *("role", "name", "index", "content", "refusal", "tool_calls", "function_call", "annotations", "audio"),
    *("parsed", *TOKEN_FIELDS),
}
_HEAD_FIELDS = ("id", "model", "system_fingerprint", "service_tier")
_TEXT_FIELDS = ("reasoning_content", "reasoning", "reasoning_text", "thinking", "text", "summary")


class ChatReply:
    """Accumulates the chunks of one reply."""

    def __init__(self) -> None:
        self._calls = ChatCalls()
        self.tokens: dict[str, list[Any]] = {}
        self.ended = False
        self._head: dict[str, Any] = {}
        self._usage: dict[str, Any] = {}
        self._finish_reason: str | None = None
        self._texts = defaultdict[str, list[str]](list)
        self._logprobs = defaultdict[str, list[Any]](list)
        self._extras: list[dict[str, Any]] = []

    def add(self, body: dict[str, Any]) -> tuple[str, str]:
        """Add a chunk or a whole reply. Returns the new text and the new reasoning."""
        choice: dict[str, Any] = next(
            (choice for choice in body.get("choices") or () if not choice.get("index")), {}
        )
        error = body.get("error") or choice.get("error")
        if error:
            raise ErrorInBody(error)
        part = choice.get("delta") or choice.get("message") or {}
        self._head |= {key: body[key] for key in _HEAD_FIELDS if body.get(key)}
        self._finish_reason = choice.get("finish_reason") or self._finish_reason
        usage = body.get("usage") or choice.get("usage") or (body.get("x_groq") or {}).get("usage")
        self._usage = usage or self._usage  # Some servers send the count so far with every chunk.
        self.ended = bool(self._finish_reason) or bool(usage and not any(part.values()))
        self._add_tokens(body, choice, part)
        for position, call in enumerate(part.get("tool_calls") or ()):
            self._calls.add(call if choice.get("delta") else {**call, "index": position})
        extras = {key: part[key] for key in part if key not in _STANDARD_FIELDS and part[key] is not None}
        if extras:
            self._extras.append(extras)
        text = _text_of(part.get("content"))
        reasoning = _reasoning_of(part)
        for key, added in (("content", text), ("reasoning", reasoning), ("refusal", part.get("refusal"))):
            self._texts[key].append(added or "")
        return text, reasoning

    def _add_tokens(self, body: dict[str, Any], choice: dict[str, Any], part: dict[str, Any]) -> None:
        for key, entries in (choice.get("logprobs") or {}).items():
            self._logprobs[key] += entries or ()
        for key in TOKEN_FIELDS:
            entries = choice.get(key) or part.get(key) or body.get(key)
            if entries:
                if key == "prompt_token_ids":
                    self.tokens[key] = entries
                else:
                    self.tokens.setdefault(key, []).extend(entries)

    @cached_property
    def calls(self) -> list[ChatCall]:
        return self._calls.calls()

    def text(self, field: str) -> str:
        """All of the `content`, `reasoning` or `refusal`."""
        return "".join(self._texts[field])

    def opaque(self) -> dict[str, Any]:
        """Return the non-standard fields, which the server may require in later requests."""
        calls = {call.id: call.extras for call in self.calls if call.extras}
        fields = {"message": _merge_chunks(self._extras), "calls": calls}
        return {key: value for key, value in fields.items() if value}

    def completion(self) -> dict[str, Any]:
        """The reply as OpenAI would have sent it unstreamed."""
        calls = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in self.calls
        ]
        message = {"content": self.text("content"), "refusal": self.text("refusal"), "tool_calls": calls}
        choice = {
            "message": {"role": "assistant", **message},
            "finish_reason": self._finish_reason or "stop",
            "logprobs": dict(self._logprobs) or None,
        }
        return {**self._head, "choices": [choice], "usage": _standard_usage(self._usage)}


def _text_of(content: Any) -> str:
    if isinstance(content, list):
        return "".join(block.get("text") or "" for block in content if block.get("type") == "text")
    return content if isinstance(content, str) else ""


def _reasoning_of(part: dict[str, Any]) -> str:
    """Return a chunk's reasoning from the first field that has it. Servers may repeat it in several."""
    for key in ("reasoning_content", "reasoning", "reasoning_text"):
        text = _text_of(part.get(key))
        if text:
            return text
    blocks = part.get("reasoning_details") or part.get("content")
    return "".join(
        _text_of(block.get("thinking") or block.get("summary") or block.get("text"))
        for block in (blocks if isinstance(blocks, list) else ())
        if block.get("type") != "text"
    )


def _merge_chunks(parts: list[dict[str, Any]]) -> dict[str, Any]:
    """Merge the fields of chunks. Texts and lists are concatenated, and otherwise the last value wins."""
    joined: dict[str, Any] = {}
    for key in dict.fromkeys(key for part in parts for key in part):
        given = [part[key] for part in parts if key in part]
        values = [value for value in given if value] or given[-1:]
        kinds = set(map(type, values))
        if len(values) == 1:
            joined[key] = values[0]
        elif kinds == {str} and key in _TEXT_FIELDS:
            joined[key] = "".join(values)
        elif kinds == {dict}:
            joined[key] = _merge_chunks(values)
        elif kinds == {list}:
            joined[key] = _merge_blocks([item for value in values for item in value])
        else:
            joined[key] = values[-1]
    return joined


def _merge_blocks(items: list[Any]) -> list[Any]:
    """Merge the consecutive pieces of each reasoning block. Encrypted blocks arrive whole."""

    def block_of(item: Any) -> object:
        is_piece = isinstance(item, dict) and any(key in item for key in (*_TEXT_FIELDS, "signature"))
        return (item.get("type"), item.get("index")) if is_piece else object()

    runs = (list(run) for _, run in groupby(items, block_of))
    return [run[0] if len(run) == 1 else _merge_chunks(run) for run in runs]


def _standard_usage(usage: dict[str, Any]) -> dict[str, Any] | None:
    """Convert a server's usage to OpenAI's format, with integer counts."""
    if not usage:
        return None
    details = usage.get("prompt_tokens_details") or {}
    sent = _first_count(usage.get("prompt_tokens"))
    received = _first_count(usage.get("completion_tokens"))
    total = _first_count(usage.get("total_tokens"))
    # Some servers count reasoning, which is paid for as output, only in the total.
    if sent:
        received = max(received, total - sent)
    read = _first_count(
        details.get("cached_tokens"), usage.get("prompt_cache_hit_tokens"), usage.get("cached_tokens")
    )
    written = _first_count(
        details.get("cache_write_tokens"),
        details.get("cache_creation_input_tokens"),
        usage.get("cache_creation_input_tokens"),
    )
    counts = {
        "prompt_tokens": sent,
        "completion_tokens": received,
        "total_tokens": max(total, sent + received),
    }
    if read or written or details:
        cache = {"cached_tokens": read, "cache_write_tokens": written}
        return {**usage, **counts, "prompt_tokens_details": {**details, **cache}}
    return {**usage, **counts}


def _first_count(*places: object) -> int:
    """The first of these that holds a count."""
    return int(next(filter(None, map(amount_of, places)), 0))


def without_tokens(metadata: dict[str, Any]) -> dict[str, Any]:
    """Remove token ids and log probabilities, which would reveal a secret that was redacted."""
    return {key: value for key, value in metadata.items() if key not in ("logprobs", *TOKEN_FIELDS)}
