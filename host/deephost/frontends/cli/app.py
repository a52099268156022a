"""The entry point of the command line, where an error becomes a message and an exit code."""

import gc
import io
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from deephost import FabricError
from deephost.frontends.cli.errors import CommandError, ExitCode, report
from deephost.frontends.cli.registry import PLAIN_HELP, LazyGroup
from deephost.system import early_interrupt

app = typer.Typer(
    cls=LazyGroup,
    no_args_is_help=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    **PLAIN_HELP,
)


def _print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        print(f"deephost {version('deephost')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """A persistent host for LangChain Deep Agents.

    To begin: deephost init in a repository, or deephost init my-agent
    """
    # The command has been imported by now, and runs next.
    gc.freeze()
    early_interrupt.end()


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit code."""
    # Imported objects live until exit. Collecting them then would take a tenth of a short command's time.
    gc.freeze()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Line by line, so that a closed pipe shows inside the command, where typer ends it quietly.
            stream.reconfigure(errors="backslashreplace", line_buffering=True)
    try:
        app(arguments, prog_name="deephost")
    except KeyboardInterrupt:
        return ExitCode.INTERRUPTED
    except SystemExit as exit_request:
        return int(exit_request.code or 0)
    except (CommandError, FabricError, OSError) as error:
        return report(error)
    return ExitCode.DONE
