"""The model class and HTTP clients for every server that speaks OpenAI's chat completions."""

import os
import ssl
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from functools import cache
from typing import Any

import certifi
import openai
from langchain_core.exceptions import IncompleteStreamError
from langchain_core.language_models import LangSmithParams, LanguageModelInput
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_openai import ChatOpenAI

from deephost_adapter.models.profiles import has_profile
from deephost_config.models import ModelConfig


class OpenAIStyleChat(ChatOpenAI):
    """Keeps what compatible servers add to OpenAI's replies: reasoning text and cost."""

    profile_provider: str = "openai"
    """The provider that Deep Agents looks up a harness profile for."""

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        return {**super()._get_ls_params(stop, **kwargs), "ls_provider": self.profile_provider}

    def _get_request_payload(self, input_: LanguageModelInput, **kwargs: Any) -> dict[str, Any]:
        """The OpenAI client walks every message by its type hints, to no effect, but sends `extra_body` as it is."""
        payload = super()._get_request_payload(input_, **kwargs)
        if "messages" in payload and "response_format" not in payload:
            bulk = {key: payload.pop(key) for key in ("messages", "tools") if key in payload}
            payload.update(messages=[], extra_body={**bulk, **(payload.get("extra_body") or {})})
        return payload

    async def _astream(self, *args: Any, **kwargs: Any) -> AsyncIterator[ChatGenerationChunk]:
        finished = False
        async for chunk in super()._astream(*args, **kwargs):
            reason = (chunk.generation_info or {}).get("finish_reason")
            finished = finished or bool(reason or getattr(chunk.message, "usage_metadata", None))
            yield chunk
        if not finished:
            raise IncompleteStreamError("the stream ended before the reply did")

    def _create_chat_result(self, response: Any, generation_info: dict[str, Any] | None = None) -> ChatResult:
        result = super()._create_chat_result(response, generation_info)
        for generation, choice in zip(result.generations, getattr(response, "choices", ()), strict=False):
            generation.message.additional_kwargs.update(_reasoning(choice.message.model_extra or {}))
        return result

    def _convert_chunk_to_generation_chunk(
        self, chunk: dict[str, Any], default_chunk_class: type, base_generation_info: dict[str, Any] | None
    ) -> ChatGenerationChunk | None:
        converted = super()._convert_chunk_to_generation_chunk(
            chunk, default_chunk_class, base_generation_info
        )
        if converted is not None:
            for choice in (chunk.get("choices") or [])[:1]:
                converted.message.additional_kwargs.update(_reasoning(choice["delta"]))
            if (cost := (chunk.get("usage") or {}).get("cost")) is not None:
                converted.message.response_metadata["cost"] = cost
        return converted


def _reasoning(message: dict[str, Any]) -> dict[str, str]:
    text = message.get("reasoning_content") or message.get("reasoning")
    return {"reasoning_content": text} if isinstance(text, str) else {}


@cache
def _tls_context(file: str | None, folder: str | None) -> ssl.SSLContext:
    """Loading certificates takes longer than the rest of a start, so the template does it for every host."""
    return ssl.create_default_context(cafile=file or (None if folder else certifi.where()), capath=folder)


async def open_chat(
    config: ModelConfig, key: str | None, arguments: dict[str, Any], stack: AsyncExitStack
) -> OpenAIStyleChat:
    options: dict[str, Any] = {
        "verify": _tls_context(
            os.environ.get("SSL_CERT_FILE") or None, os.environ.get("SSL_CERT_DIR") or None
        ),
        "proxy": arguments.pop("openai_proxy", None) or os.environ.get("OPENAI_PROXY") or None,
    }

    def drop_placeholder(request: Any) -> None:
        if key is None and request.headers.get("Authorization") == "Bearer none":
            del request.headers["Authorization"]

    async def drop_placeholder_async(request: Any) -> None:
        drop_placeholder(request)

    async def api_key() -> str:
        return key or "none"

    client = openai.DefaultAsyncHttpxClient(**options, event_hooks={"request": [drop_placeholder_async]})
    stack.push_async_callback(client.aclose)
    if config.provider == "openai":
        arguments["model"] = config.model.removeprefix("openai/")
    # Given an async key, LangChain builds no blocking client. Only a profile's middleware could want one.
    arguments.update(http_async_client=client, api_key=api_key, openai_proxy=None)
    profiled = (name for name in (config.provider, "openai") if has_profile(f"{name}:{arguments['model']}"))
    if provider := next(profiled, None):
        blocking = openai.DefaultHttpxClient(**options, event_hooks={"request": [drop_placeholder]})
        stack.callback(blocking.close)
        arguments.update(profile_provider=provider, http_client=blocking, api_key=key or "none")
    return OpenAIStyleChat(**{"stream_usage": True, **arguments})
