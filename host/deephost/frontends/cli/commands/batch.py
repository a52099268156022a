"""`deephost batch`: run a file of tasks."""

import asyncio
import signal
import sys
from contextlib import redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from deephost import Fabric
from deephost.frontends.cli import options
from deephost.frontends.cli.config.loader import load_agent
from deephost.frontends.cli.errors import ExitCode
from deephost.frontends.cli.output.terminal import print_json, print_message

if TYPE_CHECKING:
    from deephost import Batch


class Engine(StrEnum):
    LOCAL = "local"
    RAY = "ray"


def batch(
    config: options.Config,
    tasks: Annotated[
        Path, typer.Argument(metavar="TASKS", help="JSON Lines or a JSON array, gzipped or not.")
    ],
    out: Annotated[
        Path,
        typer.Option("--out", metavar="FILE", help="Append results here. Tasks scored in it are skipped."),
    ],
    concurrency: Annotated[int, typer.Option(metavar="N", min=1, help="How many tasks run at once.")] = 8,
    max_retries: Annotated[
        int, typer.Option(metavar="N", min=0, help="Further attempts after a retryable error.")
    ] = 2,
    retry_failed: Annotated[
        bool, typer.Option("--retry-failed", help="Redo the tasks in FILE that did not pass.")
    ] = False,
    samples: Annotated[int, typer.Option(metavar="N", min=1, help="Run each task N times, for pass@k.")] = 1,
    scorer: Annotated[
        str | None, typer.Option(metavar="MODULE:NAME", help="A Python function that gives each reward.")
    ] = None,
    regrade: Annotated[
        bool, typer.Option("--regrade", help="Grade the results in FILE again, with no model call.")
    ] = False,
    max_cost_usd: Annotated[
        float | None, typer.Option(metavar="USD", help="Start no model call once the batch has spent this.")
    ] = None,
    requests_per_minute: Annotated[
        float | None, typer.Option(metavar="N", help="The most model requests a minute, over all tasks.")
    ] = None,
    engine: Annotated[Engine | None, typer.Option(help="Where tasks run.  [default: local]")] = None,
    ray_address: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Join this Ray cluster. Implies --engine ray.")
    ] = None,
    model: options.Model = None,
    workspace: options.Workspace = None,
    env_file: options.EnvFile = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")] = False,
) -> None:
    """Run many tasks, each in its own copy of the workspace."""
    from deephost.frontends.cli.results.progress import describe

    uses_ray = engine == Engine.RAY or (ray_address and not engine)
    running = Fabric().batch(
        load_agent(config, env_file=env_file, model=model, workspace=workspace),
        tasks,
        out=out,
        concurrency=concurrency,
        max_retries=max_retries,
        retry_failed=retry_failed,
        samples=samples,
        scorer=scorer,
        regrade=regrade,
        max_cost_usd=max_cost_usd,
        requests_per_minute=requests_per_minute,
        engine="ray" if uses_ray else "local",
        ray_address=ray_address,
    )
    try:
        with redirect_stdout(sys.stderr):  # Ray prints its notices to stdout.
            asyncio.run(_watch(running))
    except (KeyboardInterrupt, asyncio.CancelledError):
        print_message("Interrupted. Run the same command to go on.")
        raise typer.Exit(ExitCode.INTERRUPTED) from None
    finally:
        summary = running.summary
        if summary.finished or summary.warnings:
            if as_json:
                print_json(summary.to_mapping())
            else:
                print(describe(summary))
    if summary.unscored:
        print_message("The unscored count in no mean. To redo only them, run the batch again.")
    has_failures = summary.passed + summary.unscored < summary.finished
    if summary.skipped and has_failures and not (retry_failed or regrade):
        print_message(
            "Tasks that failed in an earlier run were not run again. To redo them, add --retry-failed."
        )
    raise typer.Exit(ExitCode.DONE if summary.passed == summary.total > 0 else ExitCode.FAILED)


async def _watch(running: "Batch") -> None:
    """Run the batch to its end, showing its progress."""
    from deephost.frontends.cli.results.progress import BatchProgress

    task = asyncio.current_task()
    if task:  # Job schedulers ask for a stop with SIGTERM.
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    with BatchProgress(running) as progress:
        async with running:
            async for result in running:
                progress.show(result)
