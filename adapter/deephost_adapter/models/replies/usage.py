"""The tokens and the cost of one reply."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.utils import count_tokens_approximately

from deephost.types.results import RunUsage
from deephost_config.models import PriceConfig

_COST_KEYS = ("cost", "cost_usd", "total_cost", "response_cost")


def amount_of(value: object) -> float:
    """Parse a count or a cost from a provider, which may be text. Returns 0 if it is invalid."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return 0
    try:
        amount = float(value)
    except (ValueError, OverflowError):
        return 0
    return amount if 0 < amount < math.inf else 0


def has_token_counts(reply: AIMessage) -> bool:
    """Whether the provider counted the tokens. No request is empty, so 0 means that it did not."""
    sent, received = _reported_tokens(reply)
    return bool(sent and (received or not (reply.text or reply.tool_calls)))


def usage_of(
    reply: AIMessage,
    price: PriceConfig | None,
    request: tuple[Sequence[BaseMessage], list[Any]] | None = None,
) -> RunUsage:
    """Return a reply's usage. Missing counts are estimated from `request`: its messages and tools."""
    sent, received = _reported_tokens(reply)
    if request and not has_token_counts(reply):
        messages, tools = request
        sent = sent or count_tokens_approximately([*messages, str(tools)])
        received = received or count_tokens_approximately([reply])
    tokens: Mapping[str, Any] = reply.usage_metadata or {}
    details = tokens.get("input_token_details") or {}
    # OpenAI's keys start with the service tier, and Anthropic counts writes by how long they are kept.
    read = _count(details, "cache_read")
    written = _count(details, "cache_creation") or _count(details, "_input_tokens")
    by_price = None
    if price and sent:
        read_price = price.input if price.cached_input is None else price.cached_input
        write_price = price.input if price.cache_write is None else price.cache_write
        uncached = max(sent - read - written, 0)
        input_cost = uncached * price.input + read * read_price + written * write_price
        by_price = (input_cost + received * price.output) / 1e6
    return RunUsage(
        input_tokens=sent,
        cached_input_tokens=read,
        output_tokens=received,
        total_tokens=max(tokens.get("total_tokens", 0), sent + received),
        cost_usd=_cost(reply.response_metadata, by_price),
        model_calls=1,
    )


def _reported_tokens(reply: AIMessage) -> tuple[int, int]:
    tokens: Mapping[str, Any] = reply.usage_metadata or {}
    return int(amount_of(tokens.get("input_tokens"))), int(amount_of(tokens.get("output_tokens")))


def _count(details: Mapping[str, int | None], suffix: str) -> int:
    return sum(int(amount_of(count)) for key, count in details.items() if key.endswith(suffix))


def _upstream_cost(details: object) -> float:
    """Return what the provider behind a gateway charged. OpenRouter gives the total, its two parts, or both."""
    if not isinstance(details, dict):
        return 0
    prompt = amount_of(details.get("upstream_inference_prompt_cost"))
    completion = amount_of(details.get("upstream_inference_completions_cost"))
    return amount_of(details.get("upstream_inference_cost")) or prompt + completion


def _cost(metadata: dict[str, Any], by_price: float | None) -> float | None:
    """Return the reported cost, or else `by_price`. Gateways report 0 for what they do not bill."""
    for usage in (metadata.get("token_usage"), metadata.get("usage"), metadata):
        if not isinstance(usage, dict):
            continue
        billed = next(filter(None, (amount_of(usage.get(key)) for key in _COST_KEYS)), 0)
        upstream = _upstream_cost(usage.get("cost_details"))
        # With the user's own key (BYOK), a gateway bills only its fee, and the model's provider the rest.
        # Otherwise the upstream cost is a part of what was billed.
        is_byok = usage.get("is_byok")
        if is_byok is None:
            is_byok = upstream > billed
        if is_byok:
            rest = upstream or by_price
            return None if rest is None else billed + rest
        if billed:
            return billed
    return by_price
