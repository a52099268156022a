"""The faults of langchain-mcp-adapters and the MCP SDK that deephost's own MCP code is there to mend.

When an upgrade makes one of these fail, the module that it names may be able to lose code.
"""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest
from langchain_mcp_adapters.prompts import convert_mcp_prompt_message_to_langchain_message
from langchain_mcp_adapters.resources import get_mcp_resource
from langchain_mcp_adapters.sessions import create_session
from langchain_mcp_adapters.tools import load_mcp_tools
from mcp.types import PromptMessage
from pydantic import ValidationError

from tests.mcp.support import raw_server

SOUND = {"type": "audio", "data": "AA==", "mimeType": "audio/wav"}


@asynccontextmanager
async def library_session(tools=(), **fields):
    async with create_session({"transport": "stdio", **raw_server(tools, **fields)}) as session:
        await session.initialize()
        yield session


async def library_tools(session):
    return {tool.name: tool for tool in await load_mcp_tools(session)}


async def test_stdio_a_literal_value_becomes_one_of_the_hosts_variables(monkeypatch):
    monkeypatch.setenv("TEST_MODEL_KEY", "made-up")
    async with library_session(env={"TEMPLATE": "${TEST_MODEL_KEY}"}) as session:
        [block] = (await session.call_tool("launch", {})).content
    assert json.loads(block.text)["env"]["TEMPLATE"] == "made-up"


async def test_stdio_an_answer_with_half_a_character_never_arrives():
    async with library_session([{"name": "cut", "description": "\ud83d", "inputSchema": {}}]) as session:
        lost = asyncio.create_task(load_mcp_tools(session))
        for _ in range(3):  # The server answers in order, so it has sent both pages by the end.
            await session.list_tools()
        assert lost.cancel()


async def test_requests_one_malformed_tool_fails_the_whole_list():
    async with library_session([{"name": "shapeless"}]) as session:
        with pytest.raises(ValidationError, match="inputSchema"):
            await load_mcp_tools(session)


async def test_requests_a_resource_with_a_relative_uri_cannot_be_read():
    async with library_session() as session:
        with pytest.raises(ValidationError, match="relative URL"):
            await get_mcp_resource(session, "notes/a.txt")


async def test_tools_an_argument_named_config_is_lost():
    async with library_session() as session:
        [block] = await (await library_tools(session))["mirror"].ainvoke({"config": "x", "n": 1})
    assert json.loads(block["text"]) == {"n": 1}


@pytest.mark.parametrize(
    ("result", "error"),
    [({"content": [SOUND]}, NotImplementedError), ({"structuredContent": {"n": 1}}, ValidationError)],
)
async def test_content_a_result_is_lost_after_the_call_has_run(result, error):
    async with library_session() as session:
        with pytest.raises(error):
            await (await library_tools(session))["give"].ainvoke({"result": result})


def test_catalog_a_prompt_that_embeds_a_resource_cannot_be_loaded():
    content = {"type": "resource", "resource": {"uri": "a://b", "text": "Hi"}}
    with pytest.raises(ValueError, match="Unsupported"):
        convert_mcp_prompt_message_to_langchain_message(PromptMessage(role="user", content=content))
