"""Builds the LangChain model for each kind of client in the providers' table."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel

from deephost.resolve.redaction.credentials import looks_secret
from deephost_adapter.models.clients.arguments import NO_KEY, common_arguments
from deephost_config.models import ModelConfig


def _init_chat_model(config: ModelConfig, arguments: dict[str, Any], hide_keys: bool) -> BaseChatModel:
    with _hide_other_keys(config, hide_keys):
        chat: BaseChatModel = init_chat_model(model_provider=config.provider, **arguments)
    if "stream_chunk_timeout" in type(chat).model_fields:  # It would overrule timeout_seconds.
        chat = chat.model_copy(update={"stream_chunk_timeout": config.settings.get("stream_chunk_timeout")})
    return chat


def _arguments_with_key(config: ModelConfig, key: str | None) -> dict[str, Any]:
    arguments = common_arguments(config)
    if key or (config.base_url and not config.traits.own_variables):
        arguments["api_key"] = key or NO_KEY
    return arguments


def _langchain(config: ModelConfig, key: str | None) -> BaseChatModel:
    return _init_chat_model(config, _arguments_with_key(config, key), hide_keys=bool(config.base_url))


def _azure(config: ModelConfig, key: str | None) -> BaseChatModel:
    with _hide_other_keys(config, hide=bool(config.base_url)):
        from deephost_adapter.models.clients.azure import azure_chat

        return azure_chat(_arguments_with_key(config, key))


def _gemini(config: ModelConfig, key: str | None) -> BaseChatModel:
    with _hide_other_keys(config, hide=bool(config.base_url)):
        from deephost_adapter.compat.gemini import GeminiChat

        return GeminiChat(**_arguments_with_key(config, key))


def _ollama(config: ModelConfig, key: str | None) -> BaseChatModel:
    # Unless it is told the window, Ollama uses a small one and silently drops what does not fit.
    arguments = {
        "num_predict": config.max_tokens,
        "num_ctx": config.context_window or config.traits.window,
        **common_arguments(config),
    }
    # `settings.num_ctx` may have replaced it, and summaries must go by the window in use.
    arguments.setdefault("profile", {"max_input_tokens": arguments["num_ctx"]})
    if key:
        client = arguments.get("client_kwargs", {})
        headers = {**client.get("headers", {}), "Authorization": f"Bearer {key}"}
        arguments["client_kwargs"] = {**client, "headers": headers}
    return _init_chat_model(config, arguments, hide_keys=True)


def _gigachat(config: ModelConfig, key: str | None) -> BaseChatModel:
    # It silently ignores `api_key`, and it cannot be made to call some tool, as typed output asks.
    credential = {config.traits.credentials[config.auth]: key} if key else {}
    arguments = {"allow_any_tool_choice_fallback": True, **common_arguments(config), **credential}
    # Its harness profile reads this only for a model whose window is unknown.
    window = os.environ.get("DEEPAGENTS_GIGACHAT_CONTEXT_WINDOW")
    if window:
        arguments.setdefault("profile", {"max_input_tokens": int(window)})
    with _hide_other_keys(config, hide=True):
        from langchain_gigachat import GigaChat

        chat: BaseChatModel = GigaChat(**arguments)
    return chat


BUILDERS: dict[str, Callable[[ModelConfig, str | None], BaseChatModel]] = {
    "langchain": _langchain,
    "azure": _azure,
    "gemini": _gemini,
    "ollama": _ollama,
    "gigachat": _gigachat,
}


@contextmanager
def _hide_other_keys(config: ModelConfig, hide: bool) -> Iterator[None]:
    """Temporarily remove other providers' keys from the environment.

    Clients read keys from the environment implicitly, and would send them to this role's endpoint.
    """
    own = config.traits.own_variables
    names = [name for name in os.environ if hide and looks_secret(name) and not name.startswith(own)]
    hidden = {name: os.environ.pop(name) for name in names}
    try:
        yield
    finally:
        os.environ.update(hidden)
