"""`deephost report`."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from deephost.frontends.cli import options
from deephost.frontends.cli.output.terminal import print_message


def report(
    results: Annotated[
        list[Path],
        typer.Argument(metavar="RESULTS...", help="Results files. Each is compared with the first."),
    ],
    by: Annotated[
        list[str] | None,
        typer.Option("--by", metavar="KEY", help="Group by this key of the tasks' metadata."),
    ] = None,
    html: Annotated[
        Path | None,
        typer.Option("--html", metavar="FILE", help="Also write a page with plots and the failures."),
    ] = None,
) -> None:
    """Print the scores in a batch's results, or compare runs task by task."""
    from deephost.frontends.cli.results.comparison import compare
    from deephost.frontends.cli.results.reader import open_results
    from deephost.frontends.cli.results.scores import Run, by_metadata, overview
    from deephost.frontends.cli.results.tables import print_report

    options.check_page_path(html)
    with ExitStack() as stack:
        opened = [stack.enter_context(open_results(path)) for path in results]
        runs = list(map(Run, _names(results), opened))
        tables = [overview(runs), *by_metadata(runs, by or ())]
        comparisons = [compare(runs[0], other) for other in runs[1:]]
        print_report(runs, tables, comparisons)
        if html:
            from deephost.frontends.cli.pages.render import render_report

            html.write_text(render_report(runs, tables, comparisons), encoding="utf-8")
            print_message(f"Wrote {html}.")


def _names(paths: Sequence[Path]) -> list[str]:
    """Name each run by its file's stem, or by its whole path if two stems are the same."""
    stems = [path.stem for path in paths]
    return stems if len(set(stems)) == len(stems) else list(map(str, paths))
