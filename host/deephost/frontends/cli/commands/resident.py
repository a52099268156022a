"""`deephost resident`."""

import time
from typing import Annotated

import typer
from rich.filesize import decimal

from deephost.frontends.cli import options
from deephost.frontends.cli.output.formats import format_age
from deephost.frontends.cli.output.terminal import print_json, print_message, stdout, styled
from deephost.sdk import resident_templates

_SHOWN = ("pid", "python", "started_at", "memory_bytes")


def resident(
    stop: Annotated[bool, typer.Option("--stop", help="Stop them. Running agents go on.")] = False,
    as_json: options.Json = False,
) -> None:
    """Show or stop the templates kept for fast starts."""
    templates = resident_templates()
    if stop:
        for template in templates:
            template.stop()
    if as_json:
        print_json([{name: getattr(template, name) for name in _SHOWN} for template in templates])
        return
    if not templates:
        print_message(
            "No resident template is running. With DEEPHOST_START_METHOD=resident, a run leaves one."
        )
    for template in templates:
        state = "stopped" if stop else f"started {format_age(time.time() - template.started_at)}"
        details = f"  {state}  {decimal(template.memory_bytes)}  {template.python}"
        stdout.print(styled((f"process {template.pid}", "cyan"), details), soft_wrap=True)
