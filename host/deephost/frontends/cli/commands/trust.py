"""`deephost trust`."""

from pathlib import Path
from typing import Annotated

import typer

from deephost import Fabric
from deephost.frontends.cli import options
from deephost.frontends.cli.config.loader import load_config
from deephost.frontends.cli.config.trust import record_trust, show_changes
from deephost.frontends.cli.output.terminal import print_message
from deephost.sdk import untrusted_files


def trust(
    config: options.Config,
    files: Annotated[
        list[Path] | None,
        typer.Option(
            "--file", exists=True, help="Trust only this file, whichever config names it. Repeatable."
        ),
    ] = None,
    env_file: options.EnvFile = None,
) -> None:
    """Accept what an agent has changed in a config, or in the files that it names."""
    changed = files or untrusted_files(Fabric().plan(load_config(config, env_file=env_file)))
    show_changes(changed)
    record_trust(changed)
    print_message("Trusted." if changed else "No agent has changed this config, or a file that it names.")
