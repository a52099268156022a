"""Start a chat's runtime, and offer the sign-ins that its MCP servers ask for."""

import time

from deephost import Fabric, FabricConfig, FabricError, Runtime
from deephost.frontends.cli.conversation.lifecycle import start, stop
from deephost.frontends.cli.mcp.login import offer_sign_ins


async def start_signed_in(config: FabricConfig, resume: str | None) -> Runtime:
    plan = Fabric().plan(config)
    started_at = time.time()
    try:
        runtime = await start(config, resume)
    except FabricError as error:
        if error.code == "mcp_sign_in_required" and await offer_sign_ins(plan, started_at):
            return await start(config, resume)
        raise
    if not await offer_sign_ins(plan, started_at):
        return runtime
    await stop(runtime)  # It started without an optional server.
    return await start(config, runtime.runtime_id)
