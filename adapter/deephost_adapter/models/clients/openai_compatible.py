"""The model class and HTTP clients for every server that speaks one of OpenAI's APIs."""

import os
import ssl
from contextlib import AsyncExitStack
from functools import cache
from typing import Any

import certifi
import openai
from langchain_openai import ChatOpenAI

from deephost.process.templates.freshness import file_stamp
from deephost_adapter.compat.openai_replies import ReplyParserMixin
from deephost_adapter.compat.openai_requests import RequestBuilderMixin
from deephost_adapter.compat.profiles import has_profile
from deephost_adapter.models.clients.arguments import NO_KEY, common_arguments
from deephost_config.models import ModelConfig
from deephost_config.providers import Api, default_api


class OpenAIStyleChat(RequestBuilderMixin, ReplyParserMixin, ChatOpenAI):
    pass


def choose_api(chat: RequestBuilderMixin, config: ModelConfig) -> Api:
    """Set the chat model to Responses or Chat Completions, and return which."""
    if config.api or chat.use_responses_api is None:
        wanted = config.api or default_api(config.traits, config.endpoint)
        chat.use_responses_api = wanted == "responses" if wanted else None
    api = chat.pin_api()
    if api == "responses" and chat.store is None and not chat.use_previous_response_id:
        # Nothing is kept on the server, so the reasoning must come back with the reply.
        chat.store = False
        if (chat.profile or {}).get("reasoning_output") is not False:
            chat.include = list(dict.fromkeys([*(chat.include or ()), "reasoning.encrypted_content"]))
    return api


def _tls_context() -> ssl.SSLContext:
    folder = os.environ.get("SSL_CERT_DIR") or None
    file = os.environ.get("SSL_CERT_FILE") or (None if folder else certifi.where())
    return _load_certificates(file, folder, file and file_stamp(file))


@cache
def _load_certificates(file: str | None, folder: str | None, version: object) -> ssl.SSLContext:
    """Return a cached TLS context. Certificates are slow to load, so the template loads them once."""
    return ssl.create_default_context(cafile=file, capath=folder)


async def open_chat(config: ModelConfig, key: str | None, stack: AsyncExitStack) -> OpenAIStyleChat:
    """Build the chat model and its HTTP clients, which `stack` closes."""
    arguments = common_arguments(config)
    options: dict[str, Any] = {
        "verify": _tls_context(),
        "proxy": arguments.pop("openai_proxy", None) or os.environ.get("OPENAI_PROXY") or None,
    }

    def drop_placeholder(request: Any) -> None:
        if key is None and request.headers.get("Authorization") == f"Bearer {NO_KEY}":
            del request.headers["Authorization"]

    async def drop_placeholder_async(request: Any) -> None:
        drop_placeholder(request)

    async def api_key() -> str:
        return key or NO_KEY

    client = openai.DefaultAsyncHttpxClient(**options, event_hooks={"request": [drop_placeholder_async]})
    stack.push_async_callback(client.aclose)
    # Given an async key, LangChain builds no blocking client. Only a profile's middleware could want one.
    arguments.update(http_async_client=client, api_key=api_key, openai_proxy=None)
    profiled = (name for name in (config.provider, "openai") if has_profile(f"{name}:{arguments['model']}"))
    provider = next(profiled, None)
    if provider:
        blocking = openai.DefaultHttpxClient(**options, event_hooks={"request": [drop_placeholder]})
        stack.callback(blocking.close)
        arguments.update(profile_provider=provider, http_client=blocking, api_key=key or NO_KEY)
    return OpenAIStyleChat(**{"stream_usage": True, **arguments})
