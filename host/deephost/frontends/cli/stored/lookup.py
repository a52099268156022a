"""Finds a stored runtime from what the user types."""

import re
from collections.abc import Callable, Sequence
from typing import Annotated, TypeVar

import typer

from deephost import Fabric, FabricConfig
from deephost.frontends.cli.errors import CommandError
from deephost.frontends.cli.options import complete_runtime_id
from deephost.types.stored import RuntimeInfo

T = TypeVar("T")

_MAX_IDS_SHOWN = 5
_THREAD_PREFIX = re.compile("[0-9a-f]{8}(-[0-9a-f-]*)?")
_THREAD_ID_LENGTH = 36

RuntimeId = Annotated[
    str,
    typer.Argument(
        metavar="ID", autocompletion=complete_runtime_id, help="A runtime's or a thread's id, or its start."
    ),
]


def thread_id_of(info: RuntimeInfo) -> str:
    """Return the id of the server's thread that a runtime holds, or "" if it holds none."""
    thread_id = info.labels.get("thread_id", "")
    return thread_id if (info.name or "").startswith(f"thread/{thread_id}/") else ""


def user_of(info: RuntimeInfo) -> str:
    """Return a runtime's user, or "". A 0.2.0 server gave it only as a label."""
    return info.user or (info.labels.get("user", "") if thread_id_of(info) else "")


def thread_prefix(typed: str) -> str:
    """Return what was typed if it could start a thread's id, or "". A shorter start means a runtime."""
    prefix = typed.strip().lower()
    return prefix if _THREAD_PREFIX.fullmatch(prefix) else ""


async def matching_runtimes(config: FabricConfig, prefix: str) -> list[RuntimeInfo]:
    """Return the runtimes whose id starts with `prefix`, or else those whose thread's id does."""
    digits = prefix.strip().lower().removeprefix("runtime-")
    matches = await Fabric().list_runtimes(config, prefix=f"runtime-{digits}") if digits else []
    start = thread_prefix(prefix)
    if matches or not start:
        return matches
    labels = {"thread_id": start} if len(start) == _THREAD_ID_LENGTH else None
    runtimes = await Fabric().list_runtimes(config, labels=labels)
    return [info for info in runtimes if thread_id_of(info).startswith(start)]


def only_match(matches: Sequence[T], prefix: str, name_of: Callable[[T], str]) -> T:
    if not matches:
        raise CommandError(
            f"No stored runtime has an id that starts with {prefix!r}. See: deephost list CONFIG"
        )
    if len(matches) > 1:
        named = ", ".join(map(name_of, matches[:_MAX_IDS_SHOWN]))
        raise CommandError(f"{prefix!r} fits {len(matches)} runtimes, such as {named}. Give more of the id.")
    return matches[0]


async def find_runtime(config: FabricConfig, prefix: str) -> RuntimeInfo:
    """Return the one runtime whose id, or whose thread's id, starts with `prefix`."""
    return only_match(await matching_runtimes(config, prefix), prefix, lambda info: info.runtime_id)


async def latest_runtime(config: FabricConfig) -> RuntimeInfo:
    """Return this agent's latest runtime that has a turn. Other agents may share its artifacts folder."""
    for info in await Fabric().list_runtimes(config):
        if info.turns and info.agent_name == config.metadata.name:
            return info
    raise CommandError(f"The agent {config.metadata.name!r} has no conversation yet. Leave out --continue.")
