"""Make LangChain tools of an MCP server's tools and resources, with langchain-mcp-adapters."""

import json
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, cast

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, ToolException
from langchain_core.utils.function_calling import convert_to_openai_tool
from langchain_mcp_adapters.interceptors import MCPToolCallRequest
from langchain_mcp_adapters.tools import convert_mcp_tool_to_langchain_tool
from mcp import ClientSession
from mcp.types import Tool, ToolAnnotations

from deephost_adapter.agent.turn import current_scope
from deephost_adapter.mcp import requests
from deephost_adapter.mcp.connection import Progress, ServerConnection
from deephost_adapter.mcp.content import content_blocks
from deephost_adapter.mcp.schemas import portable_schema
from deephost_adapter.mcp.session import Json, McpSession

Send = Callable[[Json, McpSession, Progress], Awaitable[Json]]


class McpTool(BaseTool):
    """The adapters' tool, mended so that arguments named `self`, `config` or `runtime` reach the server."""

    adapted: Callable[..., Awaitable[Any]]
    """The adapters' function. If it were named `coroutine`, LangGraph would inject its `runtime`."""

    def _run(self, /, **arguments: Any) -> Any:
        raise NotImplementedError("An MCP tool runs only on its session's event loop.")

    async def _arun(self, /, **arguments: Any) -> Any:
        """Call the tool. It names no parameter, as LangChain would inject those whose names it knows."""
        return await self.adapted(arguments=arguments)


def _make_tool(
    connection: ServerConnection, definition: Tool, send: Send, renamed: dict[str, str] | None = None
) -> McpTool:
    """Make a tool. `renamed` has the server's own names of the arguments that the model knows by others."""

    async def call(request: MCPToolCallRequest, handler: object) -> ToolMessage:
        """Stands in for the adapters' own call, which can fail a finished call over another tool's schema."""
        scope = current_scope()
        given = request.args["arguments"]
        arguments = {(renamed or {}).get(name, name): value for name, value in given.items()}
        try:
            result = await connection.call(partial(send, arguments), scope.report_progress)
        except ToolException as error:
            raise ToolException(f"Error: {error}") from None
        structured = result.get("structuredContent")
        notice = connection.take_notice()
        if notice:
            scope.turn.warn(notice, scope.agent)
        assert scope.call
        return ToolMessage(
            list(content_blocks(result, notice)),
            tool_call_id=scope.call["id"],
            name=scope.call["name"],
            status="error" if result.get("isError") else "success",
            artifact=None if structured is None else {"structured_content": structured},
        )

    session = cast(ClientSession, connection)  # Required, but unused as the interceptor makes the call.
    tool = convert_mcp_tool_to_langchain_tool(session, definition, tool_interceptors=[call])
    fields: dict[str, Any] = dict(tool) | {"handle_tool_error": True}
    return McpTool(adapted=fields.pop("coroutine"), **fields)


def server_tool(connection: ServerConnection, listed: Json) -> McpTool:
    """Wrap one listed tool. Raises `ValueError` if it cannot be described to a model."""
    name = listed["name"]
    execution = listed.get("execution")
    hints = listed.get("annotations")
    schema, renamed = portable_schema(listed.get("inputSchema"))
    as_task = isinstance(execution, dict) and execution.get("taskSupport") == "required"
    definition = Tool(
        name=name,
        description=str(listed.get("description") or listed.get("title") or name),  # Bedrock needs one.
        inputSchema=schema,
        annotations=ToolAnnotations.model_construct(**hints) if isinstance(hints, dict) else None,
    )
    send = partial(requests.call_as_task if as_task else requests.call_tool, name)
    tool = _make_tool(connection, definition, send, renamed)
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
    lister = Tool(
        name="list_mcp_resources",
        description=f"List the resources, such as files and records, of {server}.",
        inputSchema={"type": "object", "properties": listing},
    )
    reader = Tool(
        name="read_mcp_resource",
        description=f"Read a resource of {server}, by a URI from its list or from a link.",
        inputSchema={"type": "object", "properties": {"uri": {"type": "string"}}, "required": ["uri"]},
    )
    return [
        _make_tool(connection, lister, requests.list_resources),
        _make_tool(connection, reader, requests.read_resource),
    ]
