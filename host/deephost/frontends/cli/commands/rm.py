"""`deephost rm`."""

import asyncio
import re
import time
from typing import Annotated

import typer

from deephost import Fabric, FabricConfig, FabricError
from deephost.frontends.cli import options
from deephost.frontends.cli.config.loader import load_config
from deephost.frontends.cli.errors import CommandError, ExitCode, report
from deephost.frontends.cli.output.terminal import print_message
from deephost.frontends.cli.stored.lookup import find_runtime

_SECONDS = {"m": 60, "h": 3600, "d": 86400, "w": 604800}


def remove(
    config: options.Config,
    ids: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[ID]...", autocompletion=options.complete_runtime_id, help="Ids, or their starts."
        ),
    ] = None,
    older_than: Annotated[
        str | None,
        typer.Option(
            "--older-than", metavar="AGE", help="All that are unused for this long: 30m, 12h, 7d, 2w."
        ),
    ] = None,
) -> None:
    """Remove stored runtimes, but never an open one."""
    if bool(ids) == (older_than is not None):
        raise CommandError("Give either the ids to remove or --older-than AGE.")
    agent = load_config(config)
    if older_than is None:
        chosen = [asyncio.run(find_runtime(agent, prefix)).runtime_id for prefix in ids or ()]
    else:
        runtimes = asyncio.run(Fabric().list_runtimes(agent))
        cutoff = time.time() - _age_in_seconds(older_than)
        chosen = []
        for info in runtimes:
            if info.last_used_at >= cutoff:
                continue
            # An unreadable runtime's age is only a guess, and a newer deephost may be able to read it.
            if info.state in ("open", "unreadable"):
                print_message(f"Kept {info.runtime_id}, which is {info.state}.")
            elif info.agent_name != agent.metadata.name:
                print_message(f"Kept {info.runtime_id}, which is of the agent {info.agent_name!r}.")
            else:
                chosen.append(info.runtime_id)
        if not chosen:
            print_message("Nothing to remove.")
    # 0.2.0 kept one history for all chats. It does not record each line's runtime, so all of it is removed.
    if chosen:
        (Fabric().plan(agent).artifacts / "chat-history").unlink(missing_ok=True)
    raise typer.Exit(asyncio.run(_remove_each(agent, list(dict.fromkeys(chosen)))))


def _age_in_seconds(age: str) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([mhdw])", age)
    if match:
        return float(match[1]) * _SECONDS[match[2]]
    raise CommandError(f"--older-than takes a number and a unit, such as 30m, 12h, 7d or 2w, not {age!r}.")


async def _remove_each(agent: FabricConfig, runtime_ids: list[str]) -> ExitCode:
    """Remove the runtimes one by one, reporting each failure and continuing after it."""
    code = ExitCode.DONE
    for runtime_id in runtime_ids:
        try:
            await Fabric().remove_runtime(agent, runtime_id)
            print_message(f"Removed {runtime_id}.")
        except FabricError as error:
            report(error)
            code = ExitCode.FAILED
    return code
