"""Deep Agents' summarization, with a summarizer that retries and that copes with more than a window of text."""

import os
from functools import partial
from typing import Any

from deepagents.backends.protocol import BackendProtocol
from deepagents.middleware.summarization import (
    DEEPAGENTS_DEFAULT_SUMMARY_PROMPT,
    SummarizationMiddleware,
    compute_summarization_defaults,
)
from langchain.agents.middleware import AgentMiddleware, ModelRequest
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AnyMessage, get_buffer_string
from langchain_core.runnables import RunnableLambda

from deephost_adapter.agent.attachments import with_attached_text
from deephost_adapter.agent.failures import ModelFailure
from deephost_adapter.agent.turn import acting, current_scope
from deephost_adapter.compat import stack
from deephost_adapter.middleware.handlers import ModelHandler
from deephost_adapter.models.build import Model
from deephost_adapter.models.endings import ending_of
from deephost_adapter.models.retries import call_with_retries

_SHORTEST_PART = 2000
_MOST_HALVINGS = 6
_TRIES_FOR_TEXT = 3


class _Summarization(SummarizationMiddleware):
    name = stack.SUMMARIZER

    async def awrap_model_call(self, request: ModelRequest[Any], handler: ModelHandler) -> Any:
        return await super().awrap_model_call(
            request.override(messages=with_attached_text(request.messages)), handler
        )


def summarization(model: Model, backend: BackendProtocol, **overrides: Any) -> AgentMiddleware[Any, Any, Any]:
    async def summarize(messages: list[AnyMessage]) -> str:
        with acting(current_scope(), summarizing=True):
            return await _summarize(model, get_buffer_string(model.endpoint.edited(messages), format="xml"))

    settings = compute_summarization_defaults(model.chat)
    if not model.window:
        # The default keeps six messages whatever their size, so a small window could not be compacted.
        settings["keep"] = ("tokens", 1000)
    elif share := os.environ.get(model.config.traits.trigger_variable or ""):
        settings["trigger"] = ("fraction", float(share))
    return _Summarization(
        model.chat,
        backend=backend,
        trim_tokens_to_summarize=None,
        summarizer=RunnableLambda(summarize),
        **{**settings, **overrides},
    )


async def _summarize(model: Model, text: str, halvings: int = 0) -> str:
    """A text that is too long, or that holds something the provider refuses, is summarized in halves."""
    can_halve = len(text) >= _SHORTEST_PART and halvings < _MOST_HALVINGS
    try:
        return await _ask_for_text(model, DEEPAGENTS_DEFAULT_SUMMARY_PROMPT.format(messages=text))
    except ContextOverflowError:
        if not can_halve:
            raise
    except ModelFailure as failure:
        if failure.error.code not in ("model_rejected", "model_refused"):
            raise
        if not halvings:  # Fails too, unless the text is at fault.
            await _ask_for_text(model, "Reply with the one word OK.")
        if not can_halve:
            scope = current_scope()
            scope.turn.warn(
                "The model refused to summarize a part of the history, which was left out.", scope.agent
            )
            return "(A part is left out here, as the model's provider refused it.)"
    middle = len(text) // 2
    return "\n\n".join(
        [await _summarize(model, half, halvings + 1) for half in (text[:middle], text[middle:])]
    )


async def _ask_for_text(model: Model, prompt: str) -> str:
    """A reply may be all reasoning, and must not take the place of the history then."""
    scope = current_scope()
    ask = partial(
        model.endpoint.ask, prompt, partial(scope.turn.warn, agent=scope.agent), scope.turn.redactor
    )
    for _ in range(_TRIES_FOR_TEXT):
        reply = await call_with_retries(model, ask)
        if text := reply.text.strip():
            if ending_of(reply) == "length":
                scope.turn.warn(
                    "A summary was cut off at the model's output limit. Raise max_tokens.", scope.agent
                )
            return scope.turn.redactor.conversation.text(text)
    raise ModelFailure(
        "model_output_invalid",
        f"{model.config.model} gave no summary of the history in {_TRIES_FOR_TEXT} tries, so it was left as it is. "
        "Raise max_tokens, or have the model reason less.",
    )
