"""Learn a model's context window from the list of models that its endpoint serves."""

import asyncio
import logging
from typing import Any

from deephost.types.errors import root_cause
from deephost_adapter.models.build import Model

logger = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 3
_WINDOW_KEYS = ("context_length", "max_model_len", "context_window", "max_context_length")


def can_ask_endpoint(model: Model) -> bool:
    return model.config.traits.client == "openai" and model.config.endpoint is not None


async def ask_endpoint_for_window(model: Model) -> None:
    """Set an unknown window from the endpoint's `/models` list, if that gives one."""
    if model.window or not can_ask_endpoint(model):
        return
    chat: Any = model.chat
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            listing = await chat.root_async_client.get("/models", cast_to=object)
        entries = listing["data"] if isinstance(listing, dict) else listing
        named = [entry for entry in entries if entry.get("id") == chat.model_name]
        windows = [entry.get(key) for entry in named for key in _WINDOW_KEYS]
        # llama.cpp answers with its one model, whatever name is asked for.
        candidates = entries if len(entries) == 1 else named
        windows += [(entry.get("meta") or {}).get("n_ctx") for entry in candidates]
    except Exception as error:
        logger.info("The endpoint of models.%s lists no models: %s", model.role, root_cause(error))
        return
    valid = [window for window in windows if type(window) is int and window > 0]
    if valid:
        model.window = valid[0]
