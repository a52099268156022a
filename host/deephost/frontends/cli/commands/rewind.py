"""`deephost rewind`."""

import asyncio
from typing import Annotated

import typer

from deephost import FabricConfig, RewindResult
from deephost.frontends.cli import options
from deephost.frontends.cli.config.loader import load_agent
from deephost.frontends.cli.conversation.lifecycle import open_runtime
from deephost.frontends.cli.output.formats import pluralize
from deephost.frontends.cli.output.terminal import print_json, print_message, warn
from deephost.frontends.cli.stored.lookup import RuntimeId, find_runtime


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
    print_restored(result)
    undone = pluralize(len(result.undone_turns), "turn")
    redone = pluralize(len(result.redone_turns), "turn")
    if not result.redone_turns:
        turns = f"Undid {undone}"
    elif result.undone_turns:
        turns = f"Undid {undone}, brought back {redone}"
    else:
        turns = f"Brought back {redone}"
    print_message(f"{turns} and restored {pluralize(len(result.restored), 'file')}.")


def print_restored(result: RewindResult) -> None:
    """Print which files a rewind restored, and which it could not."""
    for path in result.restored:
        print_message(("restored ", "green"), path)
    for path, reason in result.not_restored.items():
        warn(f"Did not restore {path}: {reason}.")
    if result.kept_in:
        print_message((f"What was removed or overwritten is kept in {result.kept_in}", "dim"))


async def _rewind(agent: FabricConfig, prefix: str, to_turn: int, files: bool) -> RewindResult:
    async with open_runtime(agent, await find_runtime(agent, prefix)) as runtime:
        return await runtime.rewind(to_turn=to_turn, files=files)
