"""Show the user what an agent has changed in a config, and ask before starting from it."""

import sys
import termios
from contextlib import suppress
from pathlib import Path

from deephost import Fabric, FabricConfig
from deephost.frontends.cli.errors import CommandError
from deephost.frontends.cli.output.terminal import is_interactive, print_message, stderr
from deephost.sdk import trust_files, untrusted_files

_LINES_SHOWN = 60


def ask_for_trust(agent: FabricConfig) -> None:
    """On a terminal, show what an agent has changed and ask. Without one, starting the runtime refuses it."""
    if not is_interactive():
        return
    changed = untrusted_files(Fabric().plan(agent))
    if changed:
        show_changes(changed)
        if not confirm("Run the agent with that?"):
            raise CommandError("Nothing was run. Undo the change, or answer y.")
        record_trust(changed)


def confirm(question: str) -> bool:
    """Ask a yes-or-no question. The default is no."""
    with suppress(termios.error):
        termios.tcflush(sys.stdin, termios.TCIFLUSH)  # Discard earlier keystrokes.
    stderr.print(f"{question} [y/N] ", style="bold cyan", end="", markup=False)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def record_trust(changed: list[Path]) -> None:
    try:
        trust_files(changed)
    except OSError as error:
        raise CommandError(f"{error}. Set XDG_STATE_HOME to another folder.") from None


def show_changes(changed: list[Path]) -> None:
    """Print each changed file's name and first lines. An env file's content is not shown."""
    for path in changed:
        print_message((f"An agent has changed {path}", "bold yellow"))
        if path.is_symlink():
            print_message(f"    It is a symlink to {path.readlink()}")
        elif path.is_file() and "env" not in path.name.split("."):
            with suppress(OSError, UnicodeError):
                lines = path.read_text("utf-8").splitlines()
                for line in lines[:_LINES_SHOWN]:
                    print_message(f"    {line}")
                if len(lines) > _LINES_SHOWN:
                    print_message(
                        (
                            f"    and {len(lines) - _LINES_SHOWN:,} more lines, which you should read too",
                            "bold",
                        )
                    )
