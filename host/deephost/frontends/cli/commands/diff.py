"""`deephost diff`."""

import asyncio
import sys
from typing import Annotated

import typer

from deephost import Fabric
from deephost.frontends.cli import options
from deephost.frontends.cli.config.loader import load_config
from deephost.frontends.cli.output.patches import STYLES, parse_patch
from deephost.frontends.cli.output.terminal import print_message, stdout, styled, warn
from deephost.frontends.cli.stored.lookup import RuntimeId, find_runtime


def diff(
    config: options.Config,
    runtime_id: RuntimeId,
    turn: Annotated[int | None, typer.Option("--turn", metavar="N", help="Only this turn's changes.")] = None,
) -> None:
    """Print what a runtime changed in its workspace. In a pipe, it is a patch for git apply."""
    agent = load_config(config)
    info = asyncio.run(find_runtime(agent, runtime_id))
    patch = asyncio.run(Fabric().read_patch(agent, info.runtime_id, turn=turn))
    if sys.stdout.isatty():
        for kind, line in parse_patch(patch.data):
            stdout.print(styled((line, STYLES[kind])), soft_wrap=True)
    else:
        sys.stdout.buffer.write(patch.data)
        sys.stdout.buffer.flush()
    for path, reason in patch.left_out.items():
        warn(f"Left out {path}: {reason}.")
    if not patch.data and not patch.left_out:
        print_message("No file was changed.")
