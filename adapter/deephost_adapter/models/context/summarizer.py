"""Asks a model for a summary of any number of messages, in parts if it does not take them at once."""

from collections.abc import Sequence
from functools import partial

from deepagents.middleware.summarization import DEEPAGENTS_DEFAULT_SUMMARY_PROMPT
from langchain_core.messages import AnyMessage, get_buffer_string

from deephost_adapter.agent.failures import ModelFailure
from deephost_adapter.agent.turn import current_scope, use_scope
from deephost_adapter.models.build import Model
from deephost_adapter.models.replies.finish_reasons import finish_reason_of
from deephost_adapter.models.retries import call_with_retries

_MIN_PART_LENGTH = 2000
_MAX_PARTS_PER_MESSAGE = 64
_MIN_WORDS = 50
_MAX_ATTEMPTS = 3


async def summarize(model: Model, messages: Sequence[AnyMessage], words: int) -> str:
    """Returns a summary of about `words` words at most."""
    texts = [get_buffer_string([message], format="xml") for message in model.endpoint.edited(messages)]
    shortest = max(_MIN_PART_LENGTH, max(map(len, texts)) // _MAX_PARTS_PER_MESSAGE)
    with use_scope(current_scope(), side_call="summary"):
        return await _summarize(model, texts, words, shortest)


async def _summarize(model: Model, texts: list[str], words: int, shortest: int) -> str:
    """Summarize the texts, in halves if they are refused.

    Only a piece of one message is ever left out, and only if its content is shown to be the cause.
    """
    can_halve = len(texts) > 1 or len(texts[0]) > shortest
    prompt = DEEPAGENTS_DEFAULT_SUMMARY_PROMPT.format(messages="\n".join(texts))
    prompt += f"\n\nUse at most {max(words, _MIN_WORDS)} words."
    try:
        return await _ask_for_text(model, prompt, may_probe=not can_halve)
    except ModelFailure as failure:
        code = failure.error.code
        if code not in ("context_overflow", "model_rejected", "model_refused"):
            raise
        if not can_halve:
            if code != "model_refused" and failure.fault != "content":
                raise
            scope = current_scope()
            warning = "The model refused to summarize a part of the history, which was left out."
            scope.turn.warn(warning, scope.agent)
            return "(A part is left out here, as the model's provider refused it.)"
    summaries = [await _summarize(model, half, words // 2, shortest) for half in _halves(texts)]
    return "\n\n".join(summaries)


def _halves(texts: list[str]) -> tuple[list[str], list[str]]:
    if len(texts) > 1:
        return texts[: len(texts) // 2], texts[len(texts) // 2 :]
    (text,) = texts
    return [text[: len(text) // 2]], [text[len(text) // 2 :]]


async def _ask_for_text(model: Model, prompt: str, may_probe: bool) -> str:
    """Ask until a reply has text, since one that holds only reasoning cannot replace the history."""
    scope = current_scope()
    warn = partial(scope.turn.warn, agent=scope.agent)
    ask = partial(model.endpoint.ask, prompt, warn, scope.turn.redactor, may_probe)
    for _ in range(_MAX_ATTEMPTS):
        reply = await call_with_retries(model, ask)
        text = reply.text.strip()
        if text:
            if finish_reason_of(reply) == "length":
                warn("A summary was cut off at the model's output limit. Raise max_tokens.")
            return scope.turn.redactor.conversation.text(text)
    raise ModelFailure(
        "model_output_invalid",
        f"{model.config.model} gave no summary of the history in {_MAX_ATTEMPTS} tries, so it was left as it is. "
        "Raise max_tokens, or have the model reason less.",
    )
