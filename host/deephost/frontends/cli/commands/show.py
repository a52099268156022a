"""`deephost show`."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from deephost import Fabric
from deephost.frontends.cli import options
from deephost.frontends.cli.config.loader import load_config
from deephost.frontends.cli.errors import CommandError
from deephost.frontends.cli.output.terminal import print_json, print_message
from deephost.frontends.cli.results.reader import is_results_file, open_results
from deephost.frontends.cli.stored.lookup import find_runtime


def show(
    config: options.Source,
    runtime_id: Annotated[
        str,
        typer.Argument(
            metavar="ID",
            autocompletion=options.complete_runtime_id,
            help="A task's id, or a runtime's or a thread's, or its start.",
        ),
    ],
    as_json: options.Json = False,
    html: Annotated[
        Path | None, typer.Option("--html", metavar="FILE", help="Write a page with a timeline and usage.")
    ] = None,
    sample: Annotated[
        int | None, typer.Option("--sample", metavar="N", help="Of a task, only this sample. Default: all.")
    ] = None,
) -> None:
    """Print a runtime's transcript or a task's, or write it as a page."""
    options.check_page_path(html)
    if is_results_file(config):
        _show_task(config, runtime_id, sample, as_json, html)
    elif sample is not None:
        raise CommandError(f"--sample applies only to a results file, and {config} is none.")
    else:
        _show_runtime(config, runtime_id, as_json, html)
    if html:
        print_message(f"Wrote {html}.")


def _show_task(path: Path, task: str, sample: int | None, as_json: bool, html: Path | None) -> None:
    from deephost.frontends.cli.results.task import print_tasks

    with open_results(path) as results:
        samples = list(map(results.read, results.rows_of(task, sample)))
    if html:
        from deephost.frontends.cli.pages.render import render_task

        html.write_text(render_task(samples), encoding="utf-8")
    if as_json:
        for result in samples:
            print_json(result.to_mapping())
    elif not html:
        print_tasks(samples)


def _show_runtime(config: Path, runtime_id: str, as_json: bool, html: Path | None) -> None:
    agent = load_config(config)
    info = asyncio.run(find_runtime(agent, runtime_id))
    transcript = asyncio.run(Fabric().read_runtime(agent, info.runtime_id))
    if html:
        from deephost.frontends.cli.pages.render import render_transcript

        html.write_text(render_transcript(transcript), encoding="utf-8")
    if as_json:
        print_json(transcript.to_mapping())
    elif not html:
        from deephost.frontends.cli.stored.tree import print_transcript

        print_transcript(transcript)
