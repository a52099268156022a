"""The requests that deephost sends to an MCP server: for tools, resources and prompts.

The adapters' loaders fail a whole list for one odd entry, read one page of resources, rewrite URIs, and run no tasks.
"""

import asyncio
import json
from contextlib import suppress
from typing import Any

from mcp import McpError
from mcp.types import METHOD_NOT_FOUND

from deephost_adapter.mcp.connection import Progress
from deephost_adapter.mcp.session import CLOSE_SECONDS, Json, McpSession

_PROGRESS_SECONDS = 1


async def list_tools(session: McpSession, progress: Progress) -> list[Any]:
    return await _list_all(session, "tools")


async def list_prompts(session: McpSession, progress: Progress) -> list[Any]:
    """List the prompts. A server that has none is pinged, so that either way it is known to answer."""
    if (await session.initialize_result()).capabilities.prompts is not None:
        return await _list_all(session, "prompts")
    try:
        await session.request("ping", None)
    except McpError as error:
        if error.error.code != METHOD_NOT_FOUND:
            raise
    return []


async def get_prompt(name: str | None, arguments: Json, session: McpSession, progress: Progress) -> list[Any]:
    answer = await session.request("prompts/get", {"name": name, "arguments": arguments})
    return answer.get("messages") or []


async def _list_all(session: McpSession, kind: str) -> list[Any]:
    items: list[Any] = []
    cursors: list[str] = []
    while True:
        page = await session.request(f"{kind}/list", {"cursor": cursors[-1]} if cursors else None)
        items += page.get(kind) or ()
        if not page.get("nextCursor") or page["nextCursor"] in cursors:
            return items
        cursors.append(page["nextCursor"])


async def call_tool(name: str, arguments: Json, session: McpSession, report: Progress) -> Json:
    async def on_progress(progress: float, total: float | None, message: str | None) -> None:
        report(message or "", progress, total)

    return await session.request("tools/call", {"name": name, "arguments": arguments}, on_progress)


async def call_as_task(name: str, arguments: Json, session: McpSession, progress: Progress) -> Json:
    """Call a tool that answers with a task, and poll that until it has a result."""
    answer = await session.request("tools/call", {"name": name, "arguments": arguments, "task": {}})
    task = answer.get("task")
    if not task:
        return answer
    which = {"taskId": task["taskId"]}
    try:
        while task.get("status") == "working":
            seconds = (task.get("pollInterval") or 1000) / 1000
            while seconds > 0:  # Progress is reported meanwhile, so that a long interval is no timeout.
                progress(task.get("statusMessage") or "", None, None)
                await asyncio.sleep(min(seconds, _PROGRESS_SECONDS))
                seconds -= _PROGRESS_SECONDS
            task = await session.request("tasks/get", which)
        return await session.request("tasks/result", which)
    except asyncio.CancelledError:
        with suppress(Exception):
            async with asyncio.timeout(CLOSE_SECONDS):
                await session.request("tasks/cancel", which)
        raise
    except Exception as error:  # Whatever it was, the call has run and must not be sent again.
        raise ConnectionError(f"its task could not be followed: {error}") from None


async def list_resources(arguments: Json, session: McpSession, progress: Progress) -> Json:
    method = "resources/templates/list" if arguments.get("templates") else "resources/list"
    cursor = arguments.get("cursor")
    page = await session.request(method, {"cursor": cursor} if cursor else None)
    listed = [*(page.get("resources") or ()), *(page.get("resourceTemplates") or ())]
    shown = ("uri", "uriTemplate", "name", "description", "mimeType", "size")
    lines = [
        json.dumps({key: item[key] for key in shown if key in item}, ensure_ascii=False) for item in listed
    ]
    if page.get("nextCursor"):
        lines.append(f"There are more: pass the cursor {json.dumps(page['nextCursor'])}.")
    return {"content": [{"type": "text", "text": "\n".join(lines) or "There are none."}]}


async def read_resource(arguments: Json, session: McpSession, progress: Progress) -> Json:
    answer = await session.request("resources/read", {"uri": arguments.get("uri")})
    return {"content": [{"type": "resource", "resource": item} for item in answer.get("contents") or ()]}
