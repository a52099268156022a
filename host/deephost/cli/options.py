"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Config = Annotated[
    Path, typer.Argument(metavar="CONFIG", help="The agent's JSON file, or a folder that holds agent.json.")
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
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
