"""Finds a stored runtime from what the user types."""

from typing import Annotated

import typer

from deephost import Fabric, FabricConfig
from deephost.frontends.cli.errors import CommandError
from deephost.frontends.cli.options import complete_runtime_id
from deephost.types.stored import RuntimeInfo

_MAX_IDS_SHOWN = 5

RuntimeId = Annotated[
    str, typer.Argument(metavar="ID", autocompletion=complete_runtime_id, help="An id, or its start.")
]


async def find_runtime(config: FabricConfig, prefix: str) -> RuntimeInfo:
    """Return the one runtime whose id starts with `prefix`."""
    digits = prefix.strip().lower().removeprefix("runtime-")
    matches = await Fabric().list_runtimes(config, prefix=f"runtime-{digits}") if digits else []
    if not matches:
        raise CommandError(
            f"No stored runtime has an id that starts with {prefix!r}. See: deephost list CONFIG"
        )
    if len(matches) > 1:
        named = ", ".join(info.runtime_id for info in matches[:_MAX_IDS_SHOWN])
        raise CommandError(f"{prefix!r} fits {len(matches)} runtimes, such as {named}. Give more of the id.")
    return matches[0]


async def latest_runtime(config: FabricConfig) -> RuntimeInfo:
    """Return this agent's latest runtime that has a turn. Other agents may share its artifacts folder."""
    for info in await Fabric().list_runtimes(config):
        if info.turns and info.agent_name == config.metadata.name:
            return info
    raise CommandError(f"The agent {config.metadata.name!r} has no conversation yet. Leave out --continue.")
