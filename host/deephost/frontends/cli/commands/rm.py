"""`deephost rm`."""

import asyncio
import time
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from deephost import Fabric, FabricConfig, FabricError
from deephost.frontends.cli import options
from deephost.frontends.cli.ages import age_in_seconds
from deephost.frontends.cli.config.loader import load_config
from deephost.frontends.cli.errors import CommandError, ExitCode, report
from deephost.frontends.cli.output.terminal import print_message
from deephost.frontends.cli.stored.lookup import matching_runtimes, only_match, thread_id_of, thread_prefix
from deephost.frontends.server.state.records import Thread
from deephost.sdk import id_for
from deephost.types.errors import install_extra
from deephost.types.stored import RuntimeInfo

if TYPE_CHECKING:
    from deephost.frontends.server.catalog import ThreadCatalog

_CLOSE_SECONDS = 20
"""How long servers get to close the runtimes of deleted threads."""


class _Target(NamedTuple):
    """A runtime to remove, with its thread if it is a server's. A thread's runtime may not exist yet."""

    runtime_id: str
    thread: Thread | None = None

    def __str__(self) -> str:
        return f"the thread {self.thread.thread_id}" if self.thread else self.runtime_id


def remove(
    config: options.Config,
    ids: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[ID]...",
            autocompletion=options.complete_runtime_id,
            help="Ids of runtimes or of a server's threads, or their starts.",
        ),
    ] = None,
    older_than: Annotated[
        str | None,
        typer.Option(
            "--older-than", metavar="AGE", help="All that are unused for this long: 30m, 12h, 7d, 2w."
        ),
    ] = None,
) -> None:
    """Remove stored runtimes and a server's threads, but never one that is in use."""
    if bool(ids) == (older_than is not None):
        raise CommandError("Give either the ids to remove or --older-than AGE.")
    agent = load_config(config)
    catalog = _open_catalog(agent)
    if older_than is None:
        chosen = [_find(agent, catalog, prefix) for prefix in ids or ()]
    else:
        chosen = _unused_since(agent, catalog, time.time() - age_in_seconds(older_than, "--older-than"))
        if not chosen:
            print_message("Nothing to remove.")
    # 0.2.0 kept one history for all chats. It does not record each line's runtime, so all of it is removed.
    if chosen:
        (Fabric().plan(agent).artifacts / "chat-history").unlink(missing_ok=True)
    # All threads go before any runtime, so that a running server closes their hosts together.
    code = ExitCode.DONE
    freed = []
    for target in {target.runtime_id: target for target in chosen}.values():
        if catalog and target.thread and not catalog.delete(target.thread):
            print_message(f"Kept {target}, which is busy.")
            code = ExitCode.FAILED if ids else code
        else:
            freed.append(target)
    raise typer.Exit(max(code, asyncio.run(_remove_each(agent, freed))))


def _open_catalog(agent: FabricConfig) -> "ThreadCatalog | None":
    """Return the server's threads, or None if the server is not installed."""
    if not find_spec("starlette"):
        return None
    from deephost.frontends.server.catalog import ThreadCatalog

    return ThreadCatalog(Fabric().plan(agent))


def _target_of(thread: Thread) -> _Target:
    return _Target(id_for(thread.runtime_name), thread)


def _check_reachable(info: RuntimeInfo, catalog: "ThreadCatalog | None") -> None:
    if catalog is None and thread_id_of(info):
        raise CommandError(f"{info.runtime_id} is a server's thread. {install_extra('serve')}")


def _find(agent: FabricConfig, catalog: "ThreadCatalog | None", prefix: str) -> _Target:
    """Find the one runtime or thread that an id names."""
    targets = {}
    for info in asyncio.run(matching_runtimes(agent, prefix)):
        _check_reachable(info, catalog)
        targets[info.runtime_id] = _Target(info.runtime_id)
        # An unreadable runtime does not say whose it is.
        if catalog and (thread_id_of(info) or info.state == "unreadable"):
            for target in map(_target_of, catalog.starting_with(thread_id_of(info))):
                if target.runtime_id == info.runtime_id:
                    targets[info.runtime_id] = target
    if catalog and thread_prefix(prefix):
        for thread in catalog.starting_with(thread_prefix(prefix)):
            if thread.agent in (None, agent.metadata.name):
                targets[id_for(thread.runtime_name)] = _target_of(thread)
    return only_match(list(targets.values()), prefix, str)


def _unused_since(agent: FabricConfig, catalog: "ThreadCatalog | None", cutoff: float) -> list[_Target]:
    """Choose the agent's runtimes and threads that were last used before `cutoff`."""
    name = agent.metadata.name
    # The runtimes are read first, so that none of a thread that begins meanwhile looks as if it had no thread.
    runtimes = asyncio.run(Fabric().list_runtimes(agent))
    threads = {
        id_for(thread.runtime_name): thread for thread in (catalog.starting_with("") if catalog else ())
    }
    chosen = []
    for info in runtimes:
        thread = threads.pop(info.runtime_id, None)
        if info.last_used_at >= cutoff or (thread and thread.updated_at >= cutoff):
            continue
        _check_reachable(info, catalog)
        # An unreadable runtime's age is only a guess, and a newer deephost may be able to read it.
        if info.state == "unreadable" or (info.state == "open" and not thread):
            print_message(f"Kept {info.runtime_id}, which is {info.state}.")
        elif info.agent_name != name:
            print_message(f"Kept {info.runtime_id}, which is of the agent {info.agent_name!r}.")
        else:
            chosen.append(_Target(info.runtime_id, thread))
    for thread in threads.values():  # These have no runtime.
        if (thread.agent or thread.metadata.get("graph_id")) == name and thread.updated_at < cutoff:
            chosen.append(_target_of(thread))
    return chosen


async def _remove_each(agent: FabricConfig, targets: list[_Target]) -> ExitCode:
    """Remove the runtimes one by one, reporting each failure and continuing after it."""
    code = ExitCode.DONE
    deadline = time.monotonic() + _CLOSE_SECONDS
    for target in targets:
        try:
            await _remove(agent, target, deadline)
            print_message(f"Removed {target}.")
        except FabricError as error:
            report(error)
            if target.thread:
                print_message(f"Deleted {target}. The server will remove {target.runtime_id} when it can.")
            code = ExitCode.FAILED
    return code


async def _remove(agent: FabricConfig, target: _Target, deadline: float) -> None:
    """Remove a runtime. A thread's may be open in a server for a moment more, or gone already."""
    while True:
        try:
            return await Fabric().remove_runtime(agent, target.runtime_id)
        except FabricError as error:
            if target.thread and error.code == "runtime_not_found":
                return None
            if not (target.thread and error.code == "runtime_locked" and time.monotonic() < deadline):
                raise
        await asyncio.sleep(0.1)
