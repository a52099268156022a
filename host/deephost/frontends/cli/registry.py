"""The table of commands.

Only the command that is called is imported: all of them would slow a start by a fifth.
"""

from pkgutil import resolve_name
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from deephost.frontends.cli.config.default_path import (
    insert_default_config,
    make_config_optional,
    with_graph_option,
)

COMMANDS = {
    "init": ("init", "Write an agent for a git repository, or a small example."),
    "run": ("run", "Run one turn and print the answer."),
    "chat": ("chat", "Talk with the agent."),
    "doctor": ("doctor", "Check a config, and say how to mend each fault."),
    "trust": ("trust", "Accept the changes to a config in an agent's workspace."),
    "mcp": ("mcp", "Sign in to an MCP server, or out of it."),
    "list": ("list_runtimes", "List the stored runtimes."),
    "show": ("show", "Print a transcript, or write it as a page."),
    "diff": ("diff", "Print what a runtime changed in its workspace."),
    "rewind": ("rewind", "Take a conversation and its files back to an earlier turn."),
    "fork": ("fork", "Copy a conversation into a new runtime."),
    "rm": ("remove", "Remove stored runtimes."),
    "memory": ("memory", "List or remove what is kept for users across conversations."),
    "migrate": ("migrate", "Copy a folder's runtimes into Postgres."),
    "batch": ("batch", "Run many tasks, each in its own copy of the workspace."),
    "report": ("report", "Print a batch's scores, or compare runs."),
    "export": ("export", "Write conversations as training data."),
    "acp": ("acp", "Be an editor's agent, over the Agent Client Protocol."),
    "serve": ("serve", "Serve agents to LangGraph and OpenAI clients."),
    "schema": ("schema", "Print the JSON Schema of a config."),
    "resident": ("resident", "Show or stop the templates kept for fast starts."),
}
"""Each command's function in `commands/NAME.py`, and its summary. Its full help is the function's docstring."""

# Plain help fits any width, and loads in half the time.
PLAIN_HELP: dict[str, Any] = {"pretty_exceptions_enable": False, "rich_markup_mode": None}


def load_command(name: str) -> Any:
    """Import a command's module and build its parser."""
    single = typer.Typer(add_completion=False, **PLAIN_HELP)
    function = resolve_name(f"{__package__}.commands.{name}:{COMMANDS[name][0]}")
    single.command(name)(with_graph_option(function))
    command = typer.main.get_command(single)
    make_config_optional(command)
    return command


class LazyGroup(TyperGroup):
    """A command group that lists placeholders, and loads the real command when it is called."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        for name, (_, summary) in COMMANDS.items():
            self.add_command(TyperCommand(name, short_help=summary))

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, _, words = super().resolve_command(ctx, args)
        if name is None:  # A shell is completing it.
            return None, None, words
        command = load_command(name)
        if not ctx.resilient_parsing:
            words = insert_default_config(command, ctx, words)
        return name, command, words
