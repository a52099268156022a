"""Served users' sign-ins to MCP servers: tell the operator of those that are needed, and notice those made."""

import logging
from contextlib import suppress
from functools import lru_cache

from deephost import FabricError, Runtime
from deephost.frontends.server.agents import Agent
from deephost.frontends.server.users import User
from deephost.sdk import McpAccount, make_plan

logger = logging.getLogger("deephost.server")


def log_needed_sign_ins(agent: Agent, user: User, since: float) -> None:
    """Log the command for each MCP server that has asked for the user's sign-in since this time."""
    if not (agent.config.mcp.servers or agent.config.mcp.files):
        return
    with suppress(FabricError, OSError):  # The run itself reports a config or a file that cannot be read.
        for account in _accounts(agent, user.id or None, tuple(user.env.items())):
            if not account.was_refused_since(since):
                continue
            command = account.operator_command
            if not command.isprintable():  # A user's id must not forge lines, or drive a terminal.
                command = ascii(command)
            logger.warning("MCP server %r needs a user's sign-in. Run: %s", account.server, command)


async def has_new_sign_in(agent: Agent, user: User, runtime: Runtime) -> bool:
    """Whether the user has signed in to an optional server that the runtime had to start without."""
    with suppress(FabricError, OSError):
        # The warnings spare most runs a query of every server.
        warned_of = {warning.partition(": MCP server ")[0] for warning in runtime.warnings}
        accounts = _accounts(agent, user.id or None, tuple(user.env.items())) if warned_of else []
        ready = {
            each.server for each in accounts if f"mcp.{each.server}" in warned_of and each.is_signed_in()
        }
        states = await runtime.mcp_servers() if ready else []
        return any(state.name in ready and state.status == "needs_sign_in" for state in states)
    return False


@lru_cache(maxsize=256)
def _accounts(agent: Agent, user: str | None, env: tuple[tuple[str, str], ...]) -> list[McpAccount]:
    """Return the user's accounts. They are cached, as making a plan would slow every run."""
    plan = make_plan(agent.config, env=dict(env))
    accounts = []
    for name in plan.config.mcp.servers:
        with suppress(FabricError):  # This server has no sign-in.
            accounts.append(McpAccount(plan, name, user))
    return accounts
