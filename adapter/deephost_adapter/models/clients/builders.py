"""Build the LangChain model for each kind of client that the providers' table names."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel

from deephost.resolve.redaction.credentials import looks_secret
from deephost_config.models import ModelConfig

NO_KEY = "none"


def common_arguments(config: ModelConfig) -> dict[str, Any]:
    """Retries are ours, so that they keep to the turn's deadline."""
    arguments = config.model_dump(include={"temperature", "top_p", "max_tokens"}, exclude_none=True)
    arguments["model"] = config.model.removeprefix(config.traits.name_prefix)
    if config.endpoint:
        arguments["base_url"] = config.endpoint
    return {**arguments, "max_retries": 0, "timeout": config.timeout_seconds, **config.settings}


def _initialized(config: ModelConfig, arguments: dict[str, Any], hide_keys: bool) -> BaseChatModel:
    with _other_keys_hidden(config, hide_keys):
        chat: BaseChatModel = init_chat_model(model_provider=config.provider, **arguments)
    if "stream_chunk_timeout" in type(chat).model_fields:  # It would overrule timeout_seconds.
        chat = chat.model_copy(update={"stream_chunk_timeout": config.settings.get("stream_chunk_timeout")})
    return chat


def _keyed_arguments(config: ModelConfig, key: str | None) -> dict[str, Any]:
    arguments = common_arguments(config)
    if key or (config.base_url and not config.traits.own_variables):
        arguments["api_key"] = key or NO_KEY
    return arguments


def _langchain(config: ModelConfig, key: str | None) -> BaseChatModel:
    return _initialized(config, _keyed_arguments(config, key), hide_keys=bool(config.base_url))


def _azure(config: ModelConfig, key: str | None) -> BaseChatModel:
    with _other_keys_hidden(config, hide=bool(config.base_url)):
        from deephost_adapter.models.clients.azure import azure_chat

        return azure_chat(_keyed_arguments(config, key))


def _gemini(config: ModelConfig, key: str | None) -> BaseChatModel:
    with _other_keys_hidden(config, hide=bool(config.base_url)):
        from deephost_adapter.compat.gemini import GeminiChat

        return GeminiChat(**_keyed_arguments(config, key))


def _ollama(config: ModelConfig, key: str | None) -> BaseChatModel:
    # Unless it is told the window, Ollama uses a small one and silently drops what does not fit.
    arguments = {
        "num_predict": config.max_tokens,
        "num_ctx": config.context_window,
        **common_arguments(config),
    }
    if key:
        client = arguments.get("client_kwargs", {})
        headers = {**client.get("headers", {}), "Authorization": f"Bearer {key}"}
        arguments["client_kwargs"] = {**client, "headers": headers}
    return _initialized(config, arguments, hide_keys=True)


def _gigachat(config: ModelConfig, key: str | None) -> BaseChatModel:
    # It silently ignores `api_key`, and it cannot be made to call some tool, as typed output asks.
    credential = {config.traits.credentials[config.auth]: key} if key else {}
    arguments = {"allow_any_tool_choice_fallback": True, **common_arguments(config), **credential}
    # Its harness profile heeds this only for a model whose window is unknown.
    if window := os.environ.get("DEEPAGENTS_GIGACHAT_CONTEXT_WINDOW"):
        arguments.setdefault("profile", {"max_input_tokens": int(window)})
    with _other_keys_hidden(config, hide=True):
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
def _other_keys_hidden(config: ModelConfig, hide: bool) -> Iterator[None]:
    """Clients take keys from the environment unasked, and would send them to this role's endpoint."""
    own = config.traits.own_variables
    names = [name for name in os.environ if hide and looks_secret(name) and not name.startswith(own)]
    hidden = {name: os.environ.pop(name) for name in names}
    try:
        yield
    finally:
        os.environ.update(hidden)
