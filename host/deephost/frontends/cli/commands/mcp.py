"""`deephost mcp login` and `deephost mcp logout`."""

import asyncio
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from deephost import Fabric
from deephost.frontends.cli import options
from deephost.frontends.cli.config.default_path import default_config_path
from deephost.frontends.cli.config.loader import load_agent
from deephost.frontends.cli.errors import CommandError
from deephost.frontends.cli.mcp.login import login
from deephost.frontends.cli.output.terminal import print_message
from deephost.sdk import McpAccount


class Action(StrEnum):
    LOGIN = "login"
    LOGOUT = "logout"


def mcp(
    action: Annotated[Action, typer.Argument(metavar="login|logout", show_default=False)],
    words: Annotated[list[str], typer.Argument(metavar="[CONFIG] SERVER", show_default=False)],
    user: Annotated[
        str | None, typer.Option(help="Whose sign-in, as a runtime or a server names them.")
    ] = None,
    browser: Annotated[bool, typer.Option(help="Open the page, besides printing its address.")] = True,
    env_file: options.EnvFile = None,
) -> None:
    """Sign in to one of a config's MCP servers, or delete the tokens of a sign-in."""
    *configs, server = words
    if len(configs) > 1:
        raise CommandError(f"Write: deephost mcp {action} [CONFIG] SERVER")
    config = Path(configs[0]) if configs else default_config_path(Path())
    account = McpAccount(Fabric().plan(load_agent(config, env_file=env_file)), server, user)
    if action == Action.LOGIN:
        asyncio.run(login(account, use_browser=browser))
    elif asyncio.run(account.logout()):
        print_message(f"Signed out of {server}.")
    else:
        print_message(f"There was no sign-in to {server}.")
