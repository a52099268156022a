"""Tell the operator, in the server's log, how to sign a user in to an MCP server that has refused them."""

import logging
from contextlib import suppress
from functools import lru_cache

from deephost import FabricError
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


@lru_cache(maxsize=256)
def _accounts(agent: Agent, user: str | None, env: tuple[tuple[str, str], ...]) -> list[McpAccount]:
    """Return the user's accounts. They are cached, as making a plan would slow every run."""
    plan = make_plan(agent.config, env=dict(env))
    accounts = []
    for name in plan.config.mcp.servers:
        with suppress(FabricError):  # This server has no sign-in.
            accounts.append(McpAccount(plan, name, user))
    return accounts
