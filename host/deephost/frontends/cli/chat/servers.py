"""`/mcp`: the MCP servers and their state."""

from deephost.frontends.cli.chat.session import ChatSession
from deephost.frontends.cli.output.formats import one_line, pluralize
from deephost.frontends.cli.output.terminal import print_message, print_note

_STATES = {
    "connected": ("connected", "green"),
    "needs_sign_in": ("needs a sign-in", "yellow"),
    "failed": ("failed", "red"),
}


async def show_servers(session: ChatSession, argument: str) -> None:
    """Show the MCP servers and their state."""
    servers = await session.runtime.mcp_servers()
    if not servers:
        print_note("The agent has no MCP servers. Add them under mcp in the config, then /reload.")
    for server in servers:
        print_message((f"{server.name}  ", "bold"), _STATES[server.status])
        if server.error:
            print_note(f"  {one_line(server.error)}")
        if server.tools:
            print_note(f"  {pluralize(len(server.tools), 'tool')}: {', '.join(server.tools)}")
        if server.prompts:
            names = ", ".join(prompt.name for prompt in server.prompts)
            print_note(f"  {pluralize(len(server.prompts), 'prompt')}: {names}")
    if any(server.status != "connected" for server in servers):
        print_note("/reload connects again.")
