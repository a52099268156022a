"""`deephost migrate`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from deephost import Fabric, FabricError
from deephost.frontends.cli import options
from deephost.frontends.cli.config.loader import load_config
from deephost.frontends.cli.errors import CommandError, ExitCode
from deephost.frontends.cli.output.formats import pluralize
from deephost.frontends.cli.output.terminal import print_message, warn
from deephost.sdk import database_for, import_items, import_runtimes
from deephost.types.errors import install_extra

if TYPE_CHECKING:
    from deephost.postgres.database import Database


def migrate(
    config: options.Config,
    source: Annotated[
        Path | None,
        typer.Option("--from", metavar="FOLDER", help="The artifacts folder. Default: the config's."),
    ] = None,
    state: Annotated[
        Path | None, typer.Option("--state", metavar="FOLDER", help="As a server was given it, if it was.")
    ] = None,
) -> None:
    """Copy a folder's runtimes and memory, and a stopped server's threads, into the config's Postgres."""
    plan = Fabric().plan(load_config(config))
    database = database_for(plan)
    if database is None:
        raise CommandError(
            f"{config} has no runtime.store. Set that to the URL of the Postgres to copy into."
        )
    folder = (source or plan.artifacts).expanduser().resolve()
    if not folder.is_dir():
        raise CommandError(f"{folder} is not a folder. Name the one that holds the runtimes with --from.")
    if state and not state.expanduser().is_dir():
        raise CommandError(f"--state {state} is not a folder.")
    counts = Counter[str]()
    for runtime_id, outcome, warnings in import_runtimes(database, folder):
        if isinstance(outcome, FabricError):
            warn(f"Did not copy {runtime_id}. {outcome.message}")
        for warning in warnings:
            warn(f"{runtime_id}: {warning}")
        counts["failed" if isinstance(outcome, FabricError) else outcome] += 1
    print_message(
        f"Copied {pluralize(counts['copied'], 'runtime')} from {folder} to {database.where}. "
        f"Copied before: {counts['present']:,}. Not copied: {counts['failed']:,}."
    )
    _copy_memory(folder, database)
    server_folder = state.expanduser() if state else folder / "server"
    if counts["failed"]:
        if server_folder.is_dir():
            warn("The server's threads are copied only once all runtimes are.")
        raise typer.Exit(ExitCode.FAILED)
    if server_folder.is_dir():
        _copy_threads(server_folder, database)


def _copy_memory(folder: Path, database: "Database") -> None:
    counts = import_items(database, folder)
    if counts:
        print_message(
            f"Copied {pluralize(counts['copied'], 'item')} of users' memory. Copied before: {counts['present']:,}."
        )
    if counts["older"]:
        warn(f"Did not copy {pluralize(counts['older'], 'item')} of which the database has a later value.")


def _copy_threads(folder: Path, database: "Database") -> None:
    try:
        from deephost.frontends.server.state.postgres.migration import copy_server_state
    except ImportError:
        raise CommandError(f"{folder} holds a server's threads. {install_extra('serve')}") from None
    copied = copy_server_state(folder, database)
    print_message(
        f"Copied {pluralize(copied.threads, 'thread')} of the server, with {pluralize(copied.runs, 'run')}. "
        f"Copied before: {copied.skipped:,}."
    )
