"""Overrides how langchain-openai turns messages into a request."""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from langchain_core.language_models import LangSmithParams, LanguageModelInput
from langchain_core.tools import StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langchain_openai.chat_models.base import BaseChatOpenAI

from deephost_adapter.compat.built_in_tools import built_in_key
from deephost_adapter.models.requests.cache_control import add_cache_marks
from deephost_adapter.models.requests.marks import OPAQUE
from deephost_config.providers import Api


class RequestBuilderMixin(BaseChatOpenAI):
    """Builds requests for OpenAI-compatible servers. List it before `ChatOpenAI` or `AzureChatOpenAI`."""

    profile_provider: str | None = None
    """The provider that Deep Agents looks up a harness profile for, if not LangChain's name for it."""

    def pin_api(self) -> Api:
        """Choose the API once, and return it. LangChain would choose for each request, by model, settings and
        tools.
        """
        self.use_responses_api = self._use_responses_api(
            {**self.model_kwargs, "tools": [{"type": "function"}]}
        )
        return "responses" if self.use_responses_api else "chat"

    def bind_tools(self, tools: Sequence[Any], **settings: Any) -> Any:
        """Bind tools, with cached schemas for the built-in ones. LangChain converts every schema for each request."""
        if settings.get("strict") is None and not settings.get("response_format"):
            tools = [_cached_schema(tool) for tool in tools]
        return super().bind_tools(tools, **settings)

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        params = super()._get_ls_params(stop, **kwargs)
        return {**params, "ls_provider": self.profile_provider} if self.profile_provider else params

    def _get_request_payload(
        self,
        input_: LanguageModelInput,
        *,
        fields: Mapping[str, str | None] | None = None,
        cache_marks: bool = False,
        **kwargs: Any,
    ) -> dict[str, Any]:
        """Build the request body. `fields` maps a field to its new name, or to None to leave it out."""
        messages = self._convert_input(input_).to_messages()
        # A Deep Agent with no prompt has an empty system message, which some servers refuse.
        messages = [message for message in messages if message.type != "system" or message.content]
        payload = super()._get_request_payload(messages, **kwargs)
        for name, new_name in (fields or {}).items():
            value = payload.pop(name, None)
            if value is not None and new_name:
                payload[new_name] = value
        if "input" in payload:
            payload["input"] = [_complete_responses_item(item) for item in payload["input"]]
        else:
            for message, sent in zip(messages, payload["messages"], strict=True):
                _complete_chat_message(sent, message.additional_kwargs.get(OPAQUE, {}))
        if cache_marks:
            add_cache_marks(payload)
        return _move_to_extra_body(payload, "input" if "input" in payload else "messages")


def _cached_schema(tool: Any) -> Any:
    key = built_in_key(tool)
    return json.loads(_as_json(*key)) if key else tool


@cache
def _as_json(name: str, description: str, schema: Any) -> str:
    return json.dumps(
        convert_to_openai_tool(StructuredTool(name=name, description=description, args_schema=schema))
    )


def _parts(content: Any) -> list[Any]:
    return content if isinstance(content, list) else []


def _complete_chat_message(message: dict[str, Any], opaque: Mapping[str, Any]) -> None:
    """Restore the provider's own fields to a Chat Completions message, and correct the name of the MP3 format."""
    message.update(opaque.get("message", {}))
    for call in message.get("tool_calls", ()):
        call.update(opaque.get("calls", {}).get(call["id"], {}))
    for part in _parts(message["content"]):
        if part["type"] == "input_audio" and part["input_audio"]["format"] == "mpeg":
            part["input_audio"]["format"] = "mp3"


def _complete_responses_item(item: dict[str, Any]) -> dict[str, Any]:
    """Make a Responses API item match OpenAI's published types, which other servers enforce."""
    if item.get("role") == "assistant" and "id" not in item:
        return {
            **item,
            "content": "".join(part.get("text") or part.get("refusal", "") for part in item["content"]),
        }
    for key in ("content", "output"):
        for part in _parts(item.get(key)):
            if part.get("type") == "input_image":
                part.setdefault("detail", "auto")
    return item


def _move_to_extra_body(payload: dict[str, Any], history: str) -> dict[str, Any]:
    """Move the messages and tools to `extra_body`, which the OpenAI client sends without a slow transformation."""
    if not {"response_format", "text_format"} & payload.keys():
        bulk = {key: payload.pop(key) for key in (history, "tools") if key in payload}
        payload.update({history: [], "extra_body": {**bulk, **(payload.get("extra_body") or {})}})
    return payload
