"""`deephost fork`."""

import asyncio
from typing import Annotated

import typer

from deephost import Fabric, FabricConfig
from deephost.frontends.cli import options
from deephost.frontends.cli.config.loader import command_line, load_agent
from deephost.frontends.cli.output.formats import short_id
from deephost.frontends.cli.output.terminal import print_message, spinner
from deephost.frontends.cli.stored.lookup import RuntimeId, find_runtime


def fork(
    config: options.Config,
    runtime_id: RuntimeId,
    at_turn: Annotated[
        int | None, typer.Option("--at-turn", metavar="N", help="The last turn to copy. Default: all.")
    ] = None,
    model: options.Model = None,
    workspace: options.Workspace = None,
    env_file: options.EnvFile = None,
) -> None:
    """Copy a runtime's conversation into a new runtime, and print its id. No file changes."""
    agent = load_agent(config, env_file=env_file, model=model, workspace=workspace)
    forked = asyncio.run(_fork(agent, runtime_id, at_turn))
    print(forked)
    chat = command_line(
        "chat", config, resume=short_id(forked), model=model, workspace=workspace, env_file=env_file
    )
    print_message(f"To go on with it: {chat}")


async def _fork(agent: FabricConfig, prefix: str, at_turn: int | None) -> str:
    source = await find_runtime(agent, prefix)
    with spinner("copying the conversation"):
        async with Fabric().start_runtime(agent, fork=source.runtime_id, at_turn=at_turn) as runtime:
            return runtime.runtime_id
