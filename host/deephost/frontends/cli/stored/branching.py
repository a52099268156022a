"""`deephost rewind` and `deephost fork`: two ways to go on from an earlier turn."""

import asyncio
from typing import Annotated

import typer

from deephost import Fabric, FabricConfig, RewindResult
from deephost.frontends.cli import options
from deephost.frontends.cli.configs import command_line, load_agent
from deephost.frontends.cli.conversation.opening import opened
from deephost.frontends.cli.stored.lookup import RuntimeId, find_runtime
from deephost.frontends.cli.terminal import print_json, say, waiting, warn
from deephost.frontends.cli.wording import counted, short_id


def rewind(
    config: options.Config,
    runtime_id: RuntimeId,
    to_turn: Annotated[
        int,
        typer.Option("--to-turn", metavar="N", help="The turn to go on from, undone or not. 0 is the start."),
    ],
    keep_files: Annotated[
        bool, typer.Option("--keep-files", help="Take back only the conversation.")
    ] = False,
    as_json: options.Json = False,
    model: options.Model = None,
    workspace: options.Workspace = None,
    env_file: options.EnvFile = None,
) -> None:
    """Take a runtime's conversation and its files back to the end of a turn."""
    agent = load_agent(config, env_file=env_file, model=model, workspace=workspace)
    result = asyncio.run(_rewind(agent, runtime_id, to_turn, files=not keep_files))
    if as_json:
        print_json(result.to_mapping())
        return
    tell_restored(result)
    turns = counted(len(result.undone_turns), "turn")
    if result.redone_turns:
        turns += f", brought back {counted(len(result.redone_turns), 'turn')}"
    say(f"Undid {turns} and restored {counted(len(result.restored), 'file')}.")


def tell_restored(result: RewindResult) -> None:
    for path in result.restored:
        say(("restored ", "green"), path)
    for path, reason in result.not_restored.items():
        warn(f"Did not restore {path}: {reason}.")
    if result.kept_in:
        say((f"What was removed or overwritten is kept in {result.kept_in}", "dim"))


async def _rewind(agent: FabricConfig, prefix: str, to_turn: int, files: bool) -> RewindResult:
    async with opened(agent, await find_runtime(agent, prefix)) as runtime:
        return await runtime.rewind(to_turn=to_turn, files=files)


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
    print(forked := asyncio.run(_fork(agent, runtime_id, at_turn)))
    chat = command_line(
        "chat", config, resume=short_id(forked), model=model, workspace=workspace, env_file=env_file
    )
    say(f"To go on with it: {chat}")


async def _fork(agent: FabricConfig, prefix: str, at_turn: int | None) -> str:
    source = await find_runtime(agent, prefix)
    with waiting("copying the conversation"):
        async with Fabric().start_runtime(agent, fork=source.runtime_id, at_turn=at_turn) as runtime:
            return runtime.runtime_id
