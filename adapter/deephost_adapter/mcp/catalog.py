"""Answer the caller's queries about a runtime's MCP servers: their state, and their prompts."""

import asyncio
from contextlib import suppress
from functools import partial

from deephost.process.wire import Failed, McpAnswer, McpQuery
from deephost.types.mcp import McpPrompt, McpServerState
from deephost.types.results import ErrorInfo
from deephost_adapter.agent.tool_registry import ToolRegistry
from deephost_adapter.mcp.content import content_blocks
from deephost_adapter.mcp.failures import SignInRequired
from deephost_adapter.mcp.requests import get_prompt, list_prompts
from deephost_adapter.mcp.servers import Server


async def answer_query(registry: ToolRegistry, query: McpQuery) -> McpAnswer | Failed:
    if query.prompt is not None:
        return await _fill_prompt(registry, query)
    states = await asyncio.gather(*(_state_of(server, registry) for server in registry.servers))
    for check in registry.problems:
        if "server" in check.metadata:
            needs_sign_in = check.metadata["code"] == "mcp_sign_in_required"
            states.append(
                McpServerState(
                    name=check.metadata["server"],
                    status="needs_sign_in" if needs_sign_in else "failed",
                    error=f"{check.message} {check.fix}",
                )
            )
    return McpAnswer(servers=states)


async def _state_of(server: Server, registry: ToolRegistry) -> McpServerState:
    tools = [name for name in registry.served if registry.server_of[name] == server.name]
    try:
        listed = await server.connection.run(list_prompts)
    except Exception as error:
        needs_sign_in = isinstance(error, SignInRequired)
        cause = server.connection.explain(error)
        return McpServerState(
            name=server.name, status="needs_sign_in" if needs_sign_in else "failed", error=cause, tools=tools
        )
    prompts = []
    for prompt in listed:
        with suppress(ValueError, AttributeError):  # A malformed prompt costs only itself.
            given = {key: value for key, value in prompt.items() if value is not None}
            prompts.append(McpPrompt.model_validate(given, extra="ignore"))
    return McpServerState(name=server.name, status="connected", tools=tools, prompts=prompts)


async def _fill_prompt(registry: ToolRegistry, query: McpQuery) -> McpAnswer | Failed:
    """Fetch a prompt as one text. The adapters' `load_mcp_prompt` raises for one that embeds a resource."""
    server = next((server for server in registry.servers if server.name == query.server), None)
    if not server:
        return Failed(error=ErrorInfo.of("config_invalid", f"No MCP server {query.server!r} is connected."))
    try:
        messages = await server.connection.run(partial(get_prompt, query.prompt, query.arguments))
        parts = [
            ("Assistant: " if message.get("role") == "assistant" else "")
            + "".join(block.get("text", f"[Left out: {block['type']}]") for block in content_blocks(message))
            for message in messages
        ]
    except Exception as error:
        cause = server.connection.explain(error).removesuffix(".")
        message = f"MCP server {server.name!r} did not give the prompt {query.prompt!r}: {cause}."
        return Failed(error=ErrorInfo.of("mcp_unavailable", message))
    return McpAnswer(text="\n\n".join(parts))
