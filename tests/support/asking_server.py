"""An MCP server that asks its client things, and has a prompt."""

import os

from mcp.server.fastmcp import Context, FastMCP
from pydantic import BaseModel

server = FastMCP("asking", log_level="ERROR")


class Booking(BaseModel):
    name: str
    seats: int = 2


@server.tool()
async def book(context: Context) -> str:
    """Ask who is coming."""
    if not context.session.client_params.capabilities.elicitation:
        return "cannot ask"
    answer = await context.session.elicit("Who is coming?", Booking.model_json_schema())
    return f"{answer.action} {sorted((answer.content or {}).items())}"


@server.tool()
async def roots(context: Context) -> str:
    """The client's roots."""
    await context.info(f"Asking for roots\nwith {os.environ.get('API_TOKEN')}")
    if not context.session.client_params.capabilities.roots:
        return "no roots"
    return " ".join(str(root.uri) for root in (await context.session.list_roots()).roots)


@server.prompt()
def review(path: str, tone: str = "kind") -> str:
    """Review a file."""
    return f"Review {path} in a {tone} tone."


server.run()
