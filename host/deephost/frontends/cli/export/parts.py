"""Reads what both export formats need from a stored message: its text, its media and its tokens."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from deephost.frontends.cli.export.episode import Episode
from deephost.sdk import Media, MessageError, read_part
from deephost.types.content import Attachment, text_for_model
from deephost.types.results import Message


def parts_of(message: Message, episode: Episode) -> Iterator[str | Media]:
    """Yield a message's text and media. Reasoning and tool calls are skipped, as they have fields of their own."""
    content = message["content"]
    for block in [content] if isinstance(content, str) else content:
        if isinstance(block, str):
            yield block
        elif block.get("type") == "attachment":
            yield _attached(Attachment(**block), episode)
        elif block.get("type") == "text-plain":
            yield block.get("text", "")
        else:
            with suppress(MessageError):
                yield read_part(block)


def _attached(file: Attachment, episode: Episode) -> str | Media:
    data = episode.content_of(file)
    if data is None:
        return f"[The attachment {file} is no longer available.]"
    if file.is_text:
        return text_for_model(file, data)
    return Media.from_bytes(file.media_type, data, file.name)


def plain_text(message: Message, parts: list[str | Media]) -> str | None:
    """Join the parts into one text, or return None if they must stay apart. A reply's blocks are one text."""
    texts = [part for part in parts if isinstance(part, str)]
    if len(texts) == len(parts) and (len(parts) < 2 or message["role"] == "ai"):
        return "".join(texts)
    return None


def tokens_of(message: Message) -> dict[str, Any]:
    """Return the token ids and log probabilities that the model's server gave, under ATIF's names."""
    metadata = message.get("response_metadata", {})
    entries = metadata.get("logprobs") or ()
    if isinstance(entries, dict):
        entries = entries.get("content") or ()
    found = {
        "prompt_token_ids": metadata.get("prompt_token_ids"),
        "completion_token_ids": metadata.get("token_ids") or metadata.get("generation_token_ids"),
        "logprobs": [entry["logprob"] for entry in entries] or metadata.get("generation_log_probs"),
    }
    return {name: values for name, values in found.items() if values}
