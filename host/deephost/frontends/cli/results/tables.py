"""Prints a report on the terminal."""

from collections.abc import Sequence

from rich.table import Table as Grid
from rich.text import Text

from deephost.frontends.cli.output.formats import one_line
from deephost.frontends.cli.output.terminal import print_unpadded, stdout, styled
from deephost.frontends.cli.results.comparison import Comparison
from deephost.frontends.cli.results.scores import Cell, Estimate, Run, Table

_MAX_CHANGED_ROWS = 40


def print_report(runs: Sequence[Run], tables: Sequence[Table], comparisons: Sequence[Comparison]) -> None:
    for table in tables:
        stdout.print(styled((one_line(table.title), "bold")))
        _print_rows(table.headings, table.rows)
    for comparison in comparisons:
        stdout.print(styled((comparison.title, "bold")))
        stdout.print(styled("\n".join(comparison.findings), "\n"))
        rows = comparison.changed.rows
        half = _MAX_CHANGED_ROWS // 2
        if len(rows) > _MAX_CHANGED_ROWS:
            rows = [*rows[:half], [f"… {len(rows) - _MAX_CHANGED_ROWS:,} more, with --html"], *rows[-half:]]
        if rows:
            _print_rows(comparison.changed.headings, rows)
    stdout.print(styled(("Ranges are 95% intervals over tasks.", "dim")))
    for run in runs:
        for warning in run.warnings:
            stdout.print(styled(("warning: ", "bold yellow"), f"{run.name}: {warning}"))


def _print_rows(headings: Sequence[str], rows: Sequence[Sequence[Cell]]) -> None:
    grid = Grid(box=None, pad_edge=False, header_style="dim")
    for heading in headings:
        grid.add_column(_text(heading), overflow="fold")
    for row in rows:
        grid.add_row(*map(_text, row))
    print_unpadded(grid)
    stdout.print()


def _text(cell: Cell) -> Text:
    if isinstance(cell, Estimate):
        return styled((cell.figure, "bold"), (f" ({cell.range})" if cell.interval else "", "dim"))
    return styled(one_line(cell))
