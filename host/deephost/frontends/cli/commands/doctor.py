"""`deephost doctor`."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer
from rich.table import Table

from deephost import DoctorReport, Fabric, FabricConfig, FabricConfigError
from deephost.frontends.cli import options
from deephost.frontends.cli.config.loader import config_file, load_agent
from deephost.frontends.cli.errors import ExitCode
from deephost.frontends.cli.output.formats import pluralize
from deephost.frontends.cli.output.terminal import print_json, print_unpadded, spinner, stdout, styled

_MARKS = {"pass": ("✓", "green"), "warn": ("!", "yellow"), "fail": ("✗", "red")}
_WIDTH_FOR_COLUMNS = 70


def doctor(
    config: options.Config,
    live: Annotated[
        bool, typer.Option("--live", help="Also start the MCP servers and make a small model call.")
    ] = False,
    as_json: options.Json = False,
    model: options.Model = None,
    workspace: options.Workspace = None,
    env_file: options.EnvFile = None,
) -> None:
    """Check a config, and say how to mend each fault."""
    source: FabricConfig | Path
    try:
        source = load_agent(config, env_file=env_file, model=model, workspace=workspace)
    except FabricConfigError:
        source = config_file(config)  # The report lists its faults, and checks what is left of it.
    with spinner("checking"):
        report = asyncio.run(Fabric().doctor(source, live=live))
    if as_json:
        print_json(report.to_mapping())
    else:
        _print_checklist(report)
    raise typer.Exit(ExitCode.FAILED if report.status == "fail" else ExitCode.DONE)


def _print_checklist(report: DoctorReport) -> None:
    width = max(len(check.name) for check in report.checks) if stdout.width >= _WIDTH_FOR_COLUMNS else 0
    for check in report.checks:
        mark, colour = _MARKS[check.status]
        head = styled((f"{mark} ", colour), (check.name.ljust(width), "bold"), "  ")
        body = styled((check.message, "dim" if check.status == "pass" else ""))
        if check.fix:
            body.append(styled("\n", ("Fix: ", f"bold {colour}"), check.fix))
        if not width:
            print_unpadded(head)
        row = Table.grid()
        row.add_column(no_wrap=True)
        row.add_column(overflow="fold")
        row.add_row(head if width else "  ", body)
        print_unpadded(row)
    statuses = [check.status for check in report.checks]
    found = [
        pluralize(statuses.count(status), noun)
        for status, noun in (("fail", "fault"), ("warn", "warning"))
        if status in statuses
    ]
    stdout.print(styled((f"\n{' and '.join(found) or 'No faults'}.", f"bold {_MARKS[report.status][1]}")))
