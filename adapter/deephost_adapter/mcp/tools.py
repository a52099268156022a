"""Wrap an MCP server's tools and resources as LangChain tools."""

import json
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, ToolException
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import Field

from deephost_adapter.agent.turn import current_scope
from deephost_adapter.mcp import requests
from deephost_adapter.mcp.connection import Progress, ServerConnection
from deephost_adapter.mcp.content import content_blocks
from deephost_adapter.mcp.schemas import portable_schema
from deephost_adapter.mcp.session import Json, McpSession


class McpTool(BaseTool):
    connection: ServerConnection = Field(repr=False)
    send: Callable[[Json, McpSession, Progress], Awaitable[Json]] = Field(repr=False)
    renamed: dict[str, str] = Field(default_factory=dict)
    """The server's own names of the arguments that the model knows by others."""
    handle_tool_error: Any = True

    def _run(self, /, **arguments: Any) -> Any:
        raise NotImplementedError("An MCP tool runs only on its session's event loop.")

    async def _arun(self, /, **arguments: Any) -> ToolMessage:
        """Call the tool. It names no parameter, as LangChain would inject those whose names it knows."""
        scope = current_scope()
        arguments = {self.renamed.get(name, name): value for name, value in arguments.items()}
        try:
            result = await self.connection.call(partial(self.send, arguments), scope.report_progress)
        except ToolException as error:
            raise ToolException(f"Error: {error}") from None
        structured = result.get("structuredContent")
        notice = self.connection.take_notice()
        if notice:
            scope.turn.warn(notice, scope.agent)
        assert scope.call
        return ToolMessage(
            list(content_blocks(result, notice)),
            tool_call_id=scope.call["id"],
            name=self.name,
            status="error" if result.get("isError") else "success",
            artifact=None if structured is None else {"structured_content": structured},
        )


def server_tool(connection: ServerConnection, listed: Json) -> McpTool:
    """Wrap one listed tool. Raises `ValueError` if it cannot be described to a model."""
    name = listed["name"]
    execution = listed.get("execution")
    hints = listed.get("annotations")
    schema, renamed = portable_schema(listed.get("inputSchema"))
    as_task = isinstance(execution, dict) and execution.get("taskSupport") == "required"
    tool = McpTool(
        name=name,
        description=str(listed.get("description") or listed.get("title") or name),  # Bedrock needs one.
        args_schema=schema,
        metadata=hints if isinstance(hints, dict) else None,
        connection=connection,
        send=partial(requests.call_as_task if as_task else requests.call_tool, name),
        renamed=renamed,
    )
    try:
        # Every model call does this, so one bad schema would fail them all.
        json.dumps(convert_to_openai_tool(tool), allow_nan=False)
    except Exception as error:
        raise ValueError(f"its inputSchema cannot be read ({error})") from None
    return tool


def resource_tools(connection: ServerConnection) -> list[McpTool]:
    server = f"the MCP server {connection.name!r}"
    listing = {
        "templates": {"type": "boolean", "description": "List URI templates, which you fill in, instead."},
        "cursor": {"type": "string", "description": "For the next page of a long list."},
    }
    return [
        McpTool(
            name="list_mcp_resources",
            description=f"List the resources, such as files and records, of {server}.",
            args_schema={"type": "object", "properties": listing},
            connection=connection,
            send=requests.list_resources,
        ),
        McpTool(
            name="read_mcp_resource",
            description=f"Read a resource of {server}, by a URI from its list or from a link.",
            args_schema={"type": "object", "properties": {"uri": {"type": "string"}}, "required": ["uri"]},
            connection=connection,
            send=requests.read_resource,
        ),
    ]
