"""The arguments and options that several commands share."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from deephost import Fabric, FabricError
from deephost.frontends.cli.config.default_path import nearest_config_path
from deephost.frontends.cli.config.loader import config_file
from deephost.frontends.cli.errors import CommandError
from deephost.frontends.cli.output.formats import short_id

Config = Annotated[
    Path,
    typer.Argument(
        metavar="CONFIG",
        help="A config, a langgraph.json, the folder of either, or file.py:name. Default: this folder.",
    ),
]
Source = Annotated[
    Path,
    typer.Argument(metavar="SOURCE", help="A batch's results file, or a config for its stored runtimes."),
]
EnvFile = Annotated[
    Path | None,
    typer.Option("--env-file", metavar="FILE", help="Load NAME=value lines. Variables already set are kept."),
]
Model = Annotated[
    str | None,
    typer.Option("--model", metavar="PROVIDER:NAME", help="Use this model, or a role of the config."),
]
Workspace = Annotated[
    Path | None, typer.Option("--workspace", metavar="DIR", help="Work in this folder, not the config's.")
]
Attach = Annotated[
    list[Path] | None,
    typer.Option(
        "--attach",
        metavar="FILE",
        exists=True,
        dir_okay=False,
        help="Send an image, a PDF or a text file with the first input. May be repeated.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def check_page_path(html: Path | None) -> None:
    """Refuse an `--html` path that would overwrite a file of another kind."""
    if html and html.is_file() and html.suffix.lower() not in (".html", ".htm"):
        raise CommandError(f"--html would replace {html}, which is no .html file. Name another.")


def complete_runtime_id(context: typer.Context, incomplete: str) -> list[str]:
    """Return the ids that a shell can offer. With nothing typed yet, only the short ones."""
    try:
        # While an option still lacks its value, the arguments are left unparsed.
        config = Path(context.params.get("config") or next(iter(context.args), nearest_config_path()))
        runtimes = asyncio.run(Fabric().list_runtimes(config_file(config)))
    except (FabricError, OSError):  # A shell has no place to show an error.
        return []
    ids = (name for info in runtimes for name in (short_id(info.runtime_id), info.runtime_id))
    return [name for name in ids if name.startswith(incomplete) and (incomplete or "-" not in name)]


Resume = Annotated[
    str | None,
    typer.Option(
        "--resume", metavar="ID", autocompletion=complete_runtime_id, help="Go on with this stored runtime."
    ),
]
Continue = Annotated[bool, typer.Option("--continue", help="Go on with this agent's latest runtime.")]
