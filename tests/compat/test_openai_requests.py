"""The hooks that write OpenAI's requests, and the media in an input, down to what each API is sent."""

import json
from contextlib import AsyncExitStack

import pytest
from deepagents.middleware import FilesystemMiddleware
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_openai import ChatOpenAI

from deephost import ModelConfig
from deephost.resolve.redaction.redactor import Redactor
from deephost_adapter.compat.built_in_tools import built_in_key
from deephost_adapter.models.build import open_model
from deephost_adapter.models.clients.openai_compatible import OpenAIStyleChat
from deephost_adapter.models.requests.render import render
from tests.support.content_server import PDF, PNG, encoded
from tests.support.endpoints import aim

ATTACHMENTS = [
    {"type": "text", "text": "See these."},
    {"type": "image", "base64": encoded(PNG), "mime_type": "image/png"},
    {"type": "file", "base64": encoded(PDF), "mime_type": "application/pdf", "filename": "a.pdf"},
    {
        "type": "file",
        "base64": encoded("año,1".encode("utf-16")),
        "mime_type": "text/csv",
        "filename": "b.csv",
    },
    {"type": "text-plain", "text": "A plain note.", "mime_type": "text/plain"},
    {"type": "audio", "base64": encoded(b"ID3"), "mime_type": "audio/mpeg", "filename": "c.mp3"},
]


@pytest.fixture
async def opened(tmp_path):
    async with AsyncExitStack() as stack:
        yield lambda role: open_model("default", ModelConfig.from_mapping(role), tmp_path, stack)


@pytest.mark.parametrize(("endpoint", "hears"), [("chat", True), ("responses", False), ("claude", False)])
async def test_attachments_reach_each_api_in_a_form_that_it_takes(opened, config, model, endpoint, hears):
    aim(config, model, endpoint)
    role = await opened(config["models"]["default"])
    history = [HumanMessage("Hello."), SystemMessage("Imported."), HumanMessage(ATTACHMENTS)]
    rendered = render(history, role.endpoint.form, role.endpoint.origin)
    await role.chat.ainvoke(rendered.messages)
    body = json.dumps(model.requests[0].body, ensure_ascii=False)
    assert all(text in body for text in (encoded(PNG), encoded(PDF), "año,1", "A plain note.", "Imported."))
    assert (encoded(b"ID3") in body, rendered.unseen) == (hears, [] if hears else ["c.mp3 (audio/mpeg)"])


async def test_fields_are_renamed_and_the_api_is_settled(opened, config, model):
    role = {**config["models"]["default"], "max_tokens": 9}
    await (await opened(role)).endpoint.ask("Hi.", pytest.fail, Redactor())
    await (await opened({**role, "model": "gpt-5-codex"})).endpoint.ask("Hi.", pytest.fail, Redactor())
    through_chat, through_responses = (request.body for request in model.requests)
    assert (through_chat["max_tokens"], "max_completion_tokens" in through_chat) == (9, False)
    assert (through_responses["max_output_tokens"], through_responses["store"]) == (9, False)


def test_cached_built_in_tools_are_bound_as_langchain_binds_them():
    tools = FilesystemMiddleware().tools
    assert all(map(built_in_key, tools))
    ours, theirs = (kind(model="m", api_key="k").bind_tools(tools) for kind in (OpenAIStyleChat, ChatOpenAI))
    assert ours.kwargs == theirs.kwargs
