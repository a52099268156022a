"""`deephost export`."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from deephost import Fabric
from deephost.frontends.cli import options
from deephost.frontends.cli.config.loader import load_config
from deephost.frontends.cli.export.episode import MISSING, Episode
from deephost.frontends.cli.output.formats import pluralize
from deephost.frontends.cli.output.terminal import print_json, print_message, warn
from deephost.frontends.cli.results.reader import is_results_file, open_results
from deephost.frontends.cli.stored.lookup import find_runtime


class Format(StrEnum):
    OPENAI = "openai"
    ATIF = "atif"


def export(
    source: options.Source,
    wanted: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="A task's id, or a runtime's. Default: all.")
    ] = None,
    form: Annotated[
        Format, typer.Option("--format", help="OpenAI's messages, or Harbor's ATIF.")
    ] = Format.OPENAI,
) -> None:
    """Write conversations as training data, one JSON object a line."""
    from deephost.frontends.cli.export.atif import as_atif
    from deephost.frontends.cli.export.openai import as_openai

    write = as_atif if form is Format.ATIF else as_openai
    episodes = _tasks(source, wanted) if is_results_file(source) else _runtimes(source, wanted)
    written = 0
    empty = 0
    missing = Counter[str]()
    for episode in episodes:
        if not episode.messages:
            empty += 1
            continue
        print_json(write(episode), indent=None)
        written += 1
        missing.update(episode.missing)
    for name, count in sorted(missing.items()):
        warn(f"Missing from {count:,} of {written:,}: {MISSING[name]}.")
    print_message(
        f"Exported {pluralize(written, 'conversation')}."
        + (f" Left out {empty:,} with no message." if empty else "")
    )


def _tasks(path: Path, task: str | None) -> Iterator[Episode]:
    with open_results(path) as results:
        for row in results.rows if task is None else results.rows_of(task):
            yield Episode.of_task(results.read(row))


def _runtimes(path: Path, prefix: str | None) -> Iterator[Episode]:
    """Yield the stored runtime that `prefix` names, or else all of this agent's."""
    config = load_config(path)
    fabric = Fabric()
    if prefix is not None:
        found = [asyncio.run(find_runtime(config, prefix))]
    else:  # Configs in one folder share their artifacts.
        stored = asyncio.run(fabric.list_runtimes(config))
        for info in stored:
            if info.state == "unreadable":
                warn(f"Left out {info.runtime_id}, which cannot be read.")
        found = [
            info for info in stored if info.state != "unreadable" and info.agent_name == config.metadata.name
        ]
    for info in found:
        yield Episode.of_runtime(config, asyncio.run(fabric.read_runtime(config, info.runtime_id)))
