"""Why a reply ended, in one set of words for every provider."""

from langchain_core.messages import AIMessage

CLOSED_EARLY = "closed_early"
"""Stands in for the provider's word when a stream ends without one."""

BAD_CALL = "malformed_tool_use"
"""Stands in for it when the provider answers a call that it cannot read with an error."""

REFUSED = ("refusal", "content_filter")

_PROVIDERS_WORDS = {
    "stop": "stop end_turn stop_sequence eos eos_token complete completed tool_calls tool_call tool_use function_call",
    "length": "length max_tokens model_length model_context_window_exceeded context_exceeded incomplete",
    "refusal": "refusal",
    "content_filter": "content_filter content_filtered guardrail_intervened model_armor sensitive blacklist",
    "malformed": "malformed_function_call malformed_response unexpected_tool_call too_many_tool_calls "
    "malformed_tool_use malformed_model_output",
    "error": f"error failed cancelled abort network_error insufficient_system_resource {CLOSED_EARLY}",
}
_ENDING_OF_WORD = {word: ending for ending, words in _PROVIDERS_WORDS.items() for word in words.split()}


def raw_finish_reason(reply: AIMessage) -> str:
    keys = ("finish_reason", "stop_reason", "stopReason", "done_reason")
    return str(next(filter(None, map(reply.response_metadata.get, keys)), ""))


def finish_reason_of(reply: AIMessage) -> str:
    """A value of `output.finish_reason`, or `malformed` for a reply that the provider itself could not parse."""
    word = raw_finish_reason(reply).lower() or "stop"
    langchains = _ENDING_OF_WORD.get(reply.response_metadata.get("normalized_finish_reason", ""))
    if langchains in REFUSED:
        return langchains
    if refusal_of(reply) is not None:
        return "refusal"
    ending = _ENDING_OF_WORD.get(word) or langchains or "other"
    return "tool_calls" if ending == "stop" and reply.tool_calls else ending


def refusal_of(reply: AIMessage) -> str | None:
    """What the model said in refusing, which may be nothing."""
    refusals = [block["refusal"] for block in reply.content_blocks if block["type"] == "refusal"]
    return "".join(refusals) if refusals else None
