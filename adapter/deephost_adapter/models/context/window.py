"""Learn a model's context window from the list of models that its endpoint serves."""

import asyncio
import logging
from typing import Any

from deephost.types.errors import root_cause
from deephost_adapter.models.build import Model

logger = logging.getLogger(__name__)

_SECONDS = 3
_KEYS = ("context_length", "max_model_len", "context_window", "max_context_length")


def can_ask_endpoint(model: Model) -> bool:
    return model.config.traits.client == "openai" and model.config.endpoint is not None


async def ask_endpoint_for_window(model: Model) -> None:
    """Only if it is not known. No answer is no fault: many servers list no windows, or no models."""
    if model.window or not can_ask_endpoint(model):
        return
    chat: Any = model.chat
    try:
        async with asyncio.timeout(_SECONDS):
            listing = await chat.root_async_client.get("/models", cast_to=object)
        entries = listing["data"] if isinstance(listing, dict) else listing
        named = [entry for entry in entries if entry.get("id") == chat.model_name]
        windows = [entry.get(key) for entry in named for key in _KEYS]
        # llama.cpp answers with its one model, whatever name is asked for.
        windows += [
            (entry.get("meta") or {}).get("n_ctx") for entry in (entries if len(entries) == 1 else named)
        ]
    except Exception as error:
        logger.info("The endpoint of models.%s lists no models: %s", model.role, root_cause(error))
        return
    if window := next((window for window in windows if type(window) is int and window > 0), None):
        model.window = window
