"""Normalizes the providers' finish reasons."""

from langchain_core.messages import AIMessage

CLOSED_EARLY = "closed_early"
"""The raw finish reason given to a stream that ends without one."""

BAD_CALL = "malformed_tool_use"
"""The raw finish reason given when the provider fails to parse a tool call."""

REFUSED = ("refusal", "content_filter")

_RAW_REASONS = {
    "stop": "stop end_turn stop_sequence eos eos_token complete completed tool_calls tool_call tool_use function_call",
    "length": "length max_tokens model_length model_context_window_exceeded context_exceeded incomplete",
    "refusal": "refusal",
    "content_filter": "content_filter content_filtered guardrail_intervened model_armor sensitive blacklist",
    "malformed": "malformed_function_call malformed_response unexpected_tool_call too_many_tool_calls "
    "malformed_tool_use malformed_model_output",
    "error": f"error failed cancelled abort network_error insufficient_system_resource {CLOSED_EARLY}",
}
_NORMALIZED = {raw: reason for reason, names in _RAW_REASONS.items() for raw in names.split()}


def raw_finish_reason(reply: AIMessage) -> str:
    """Return the provider's own finish reason, or an empty string."""
    keys = ("finish_reason", "stop_reason", "stopReason", "done_reason")
    return str(next(filter(None, map(reply.response_metadata.get, keys)), ""))


def finish_reason_of(reply: AIMessage) -> str:
    """Return a value of `output.finish_reason`, or `malformed` if the provider failed to parse."""
    raw = raw_finish_reason(reply).lower() or "stop"
    from_langchain = _NORMALIZED.get(reply.response_metadata.get("normalized_finish_reason", ""))
    if from_langchain in REFUSED:
        return from_langchain
    if refusal_of(reply) is not None:
        return "refusal"
    reason = _NORMALIZED.get(raw) or from_langchain or "other"
    return "tool_calls" if reason == "stop" and reply.tool_calls else reason


def refusal_of(reply: AIMessage) -> str | None:
    """Return the text of the model's refusal, which may be empty, or None if it did not refuse."""
    refusals = [block["refusal"] for block in reply.content_blocks if block["type"] == "refusal"]
    return "".join(refusals) if refusals else None
