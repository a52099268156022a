"""Azure OpenAI, through its current API or one that is chosen by date."""

import os
from typing import Any

from langchain_openai import AzureChatOpenAI
from langchain_openai.chat_models.base import BaseChatOpenAI

from deephost_adapter.compat.openai_replies import ReplyParserMixin
from deephost_adapter.compat.openai_requests import RequestBuilderMixin
from deephost_adapter.models.clients.openai_compatible import OpenAIStyleChat

_CURRENT_API = "/openai/v1"


class _DatedAzureChat(RequestBuilderMixin, ReplyParserMixin, AzureChatOpenAI):
    pass


def azure_chat(arguments: dict[str, Any]) -> BaseChatOpenAI:
    """Build the Azure chat model. `base_url` may be the address of the resource or of its API."""
    arguments = {"stream_usage": True, **arguments}
    url = arguments.pop("base_url", "").rstrip("/")
    dated = {"api_version", "openai_api_version"} & arguments.keys() or os.environ.get("OPENAI_API_VERSION")
    if url.endswith(_CURRENT_API) or (url and not dated):
        return OpenAIStyleChat(**arguments, base_url=url.removesuffix(_CURRENT_API) + _CURRENT_API)
    if url:
        arguments["base_url" if "/openai/" in f"{url}/".partition("//")[2] else "azure_endpoint"] = url
    return _DatedAzureChat(**arguments)
