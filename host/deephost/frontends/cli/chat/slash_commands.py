"""The chat's `/name` and `!command` inputs. A slash command's docstring is its help."""

import re
import time
from collections.abc import Awaitable, Callable

from deephost import RunUsage, StoredTurn
from deephost.frontends.cli.chat.session import ChatSession
from deephost.frontends.cli.commands.rewind import print_restored
from deephost.frontends.cli.conversation.diffs import patch_lines
from deephost.frontends.cli.conversation.keyboard import no_echo
from deephost.frontends.cli.conversation.lifecycle import model_label
from deephost.frontends.cli.conversation.turns import Outcome
from deephost.frontends.cli.errors import CommandError
from deephost.frontends.cli.output.formats import format_cost, one_line, pluralize
from deephost.frontends.cli.output.terminal import Clipped, print_message, print_note, spinner, stderr, warn
from deephost_config.base import nearest

Command = Callable[[ChatSession, str], Awaitable[None]]

COMMAND_LINE = re.compile(r"/([\w?-]*)(?:\s+(.*))?", re.DOTALL)
"""Matches a slash command, but not a message that begins with a path such as /etc/hosts."""

_OTHER_INPUT = {
    "@FILE": "Attach a file to the message.",
    "!COMMAND": "Run a command in the sandbox.",
    "Tab": "Complete a command or a file.",
    "Alt-Enter": "Add a line.",
    "Enter": "During a turn: steer it with what you have typed.",
    "Ctrl-C": "Cancel the turn, or clear the line.",
}


async def _help(session: ChatSession, argument: str) -> None:
    """List the commands and keys."""
    rows = {f"/{name}": command.__doc__ or "" for name, command in COMMANDS.items()}
    for name, meaning in (rows | _OTHER_INPUT).items():
        print_message((name.ljust(11), "cyan"), meaning)


async def _new(session: ChatSession, argument: str) -> None:
    """Begin a new conversation. This one stays stored."""
    await session.restart()
    print_note("This is a new conversation.")


async def _model(session: ChatSession, argument: str) -> None:
    """Show the model, or go on with another: /model PROVIDER:NAME."""
    if argument:
        await session.change_model(argument)
    print_message("The model is ", (model_label(session.agent), "bold"), ".")
    if not argument:
        roles = ", ".join(role for role in session.agent.models if role != session.agent.main_role)
        print_note("For another: /model PROVIDER:NAME", f", or one of the roles {roles}" if roles else "")


async def _compact(session: ChatSession, argument: str) -> None:
    """Summarize the conversation, to free the model's window."""
    if not session.runtime.messages:
        raise CommandError("There is nothing to summarize yet.")
    with no_echo(), spinner("summarizing"):
        result = await session.runtime.compact()
    outcome = Outcome()
    outcome.add(result)
    print_note("Compacted. " if result.status == "succeeded" else "Not compacted. ", outcome.spending)


async def _diff(session: ChatSession, argument: str) -> None:
    """Show all that this conversation has changed."""
    patch = await session.runtime.patch()
    for line in patch_lines(patch.data):
        print_message(line)
    for path, reason in patch.left_out.items():
        warn(f"Left out {path}: {reason}.")
    print_note(f"{pluralize(len(patch.files), 'file')} changed.")


async def _undo(session: ChatSession, argument: str) -> None:
    """Take back your last message, and the changes to files that followed."""
    turns = (await session.transcript()).turns
    last = next((turn for turn in reversed(turns) if turn.input is not None), None)
    if last is None:
        raise CommandError("There is nothing to undo.")
    with no_echo(), spinner("undoing"):
        result = await session.runtime.rewind(to_turn=last.previous)
    session.undone_at.update(dict.fromkeys(result.undone_turns, time.monotonic()))
    print_restored(result)
    print_note(f"Took back: {one_line(last.input or '')}")


async def _redo(session: ChatSession, argument: str) -> None:
    """Bring back the message that /undo took back, and its changes to files."""
    transcript = await session.transcript()

    def undone_after(number: int) -> StoredTurn | None:
        """Return the undone turn that follows turn `number`. If there are several, the latest to be undone."""
        turns = (turn for turn in transcript.undone if turn.previous == number)
        return max(turns, key=lambda turn: (session.undone_at.get(turn.number, 0), turn.number), default=None)

    first = undone_after(transcript.turns[-1].number if transcript.turns else 0)
    if first is None:
        raise CommandError("There is nothing to redo.")
    last = first
    following = undone_after(first.number)
    while following and following.input is None:  # Decisions belong to the message before them.
        last = following
        following = undone_after(following.number)
    with no_echo(), spinner("redoing"):
        result = await session.runtime.rewind(to_turn=last.number)
    print_restored(result)
    print_note(f"Brought back: {one_line(first.input or f'turn {first.number}')}")


async def _cost(session: ChatSession, argument: str) -> None:
    """Show this conversation's tokens and cost."""
    transcript = await session.transcript()
    usage = RunUsage.total(turn.usage for turn in (*transcript.turns, *transcript.undone) if turn.usage)
    print_message(
        f"{pluralize(usage.total_tokens, 'token')} in {pluralize(usage.model_calls, 'model call')}: ",
        f"{usage.input_tokens:,} in ({usage.cached_input_tokens:,} cached), {usage.output_tokens:,} out",
    )
    if format_cost(usage):
        print_message(format_cost(usage))
    elif usage.model_calls:
        print_note(f"To see the cost, set models.{session.agent.main_role}.price in the config.")


async def _tools(session: ChatSession, argument: str) -> None:
    """List the agent's tools."""
    tools = session.runtime.tools
    for name, description in tools.items():
        always = " (always allowed)" if name in session.always else ""
        stderr.print(
            Clipped((name.ljust(max(map(len, tools)) + 2), "cyan"), one_line(description), end=always)
        )
    if not tools:
        print_note("The agent has no tools.")


async def _exit(session: ChatSession, argument: str) -> None:
    """Leave, as Ctrl-D does."""
    raise EOFError


COMMANDS: dict[str, Command] = {
    "help": _help,
    "new": _new,
    "model": _model,
    "compact": _compact,
    "diff": _diff,
    "undo": _undo,
    "redo": _redo,
    "cost": _cost,
    "tools": _tools,
    "exit": _exit,
}
_ALIASES = {"clear": "new", "quit": "exit", "?": "help", "": "help"}


async def run_command(session: ChatSession, name: str, argument: str) -> None:
    """Run the slash command with this name or alias."""
    command = COMMANDS.get(_ALIASES.get(name.lower(), name.lower()))
    if command is None:
        closest = nearest(name, COMMANDS)
        hint = f" Did you mean /{closest}?" if closest else ""
        raise CommandError(f"There is no /{name}.{hint} See /help. To send it as text, put a space first.")
    if argument and command is not _model:
        raise CommandError(f"/{name} takes nothing after it.")
    await command(session, argument)


async def run_in_sandbox(session: ChatSession, command: str) -> None:
    """Run a `!command`, and attach its output to the next message."""
    if not command:
        raise CommandError("Write the command after the !, as in: !git status")
    with no_echo(), spinner("running · Ctrl-C cancels"):
        done = await session.runtime.execute(command)
    if done.output.strip():
        print_message(done.output.rstrip())
    report = f"I ran: {command}\nExit code: {done.exit_code}\n\n{done.output}".replace("\0", "")
    session.attachments.append({"name": "command-output.txt", "data": report.encode(errors="replace")})
    failure = f"Exit code {done.exit_code}. " if done.exit_code else ""
    print_note((failure, "red not dim"), "The agent gets this with your next message.")
