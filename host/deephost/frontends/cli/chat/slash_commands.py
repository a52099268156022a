"""The chat's `/name` and `!command` inputs. A slash command's docstring is its help."""

import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from deephost import RunUsage, StoredTurn
from deephost.frontends.cli.chat.context import show_context
from deephost.frontends.cli.chat.resume import pick_conversation, print_last_exchange
from deephost.frontends.cli.chat.servers import show_servers
from deephost.frontends.cli.chat.session import ChatSession
from deephost.frontends.cli.chat.skills import SkillCommand
from deephost.frontends.cli.commands.rewind import print_restored
from deephost.frontends.cli.conversation.diffs import patch_lines, patch_summary
from deephost.frontends.cli.conversation.keyboard import no_echo
from deephost.frontends.cli.conversation.lifecycle import model_label
from deephost.frontends.cli.conversation.turns import Outcome
from deephost.frontends.cli.errors import CommandError
from deephost.frontends.cli.mcp.prompts import PromptCommand
from deephost.frontends.cli.output.formats import format_cost, one_line, pluralize
from deephost.frontends.cli.output.pager import page
from deephost.frontends.cli.output.terminal import Clipped, print_message, print_note, spinner, stderr
from deephost.frontends.cli.stored.lookup import find_runtime
from deephost_config.base import nearest


@dataclass(frozen=True)
class Command:
    """A slash command. `run` gets what was typed after the name, and may return a message for the agent."""

    run: Callable[[ChatSession, str], Awaitable[str | None]]
    help: str
    takes_argument: bool = True


COMMAND_LINE = re.compile(r"/([\w?-]*(?::[\w.-]+)?)(?:\s+(.*))?", re.DOTALL)
"""Matches a slash command, but not a message that begins with a path such as /etc/hosts."""

_OTHER_INPUT = {
    "@FILE": "Attach a file to the message.",
    "!COMMAND": "Run a command in the sandbox.",
    "Tab": "Complete a command or a file.",
    "Alt-Enter": "Add a line.",
    "Enter": "During a turn: steer it with what you have typed.",
    "Esc": "Cancel the turn.",
    "Ctrl-C": "Cancel the turn, or clear the line.",
}


async def _help(session: ChatSession, argument: str) -> None:
    """List the commands and keys."""
    rows = {f"/{name}": command.help for name, command in commands(session).items()}
    for name, meaning in (rows | _OTHER_INPUT).items():
        stderr.print(Clipped((f"{name:10} ", "cyan"), meaning))


async def _new(session: ChatSession, argument: str) -> None:
    """Begin a new conversation. This one stays stored."""
    await session.switch()
    print_note("This is a new conversation.")


async def _resume(session: ChatSession, argument: str) -> None:
    """Pick an earlier conversation to go on with, or name it: /resume ID."""
    stored = await find_runtime(session.agent, argument) if argument else await pick_conversation(session)
    if stored is None:
        return
    if stored.runtime_id == session.runtime.runtime_id:
        raise CommandError("That is this conversation.")
    await session.switch(stored.runtime_id)
    print_note(f"Resumed, with {pluralize(stored.turns, 'turn')} so far.\n")
    print_last_exchange(await session.transcript())


async def _reload(session: ChatSession, argument: str) -> None:
    """Read the config and the skills again, and keep the conversation."""
    await session.reload()
    print_note("Reloaded the config. The sandbox and the MCP servers were restarted.")


async def _model(session: ChatSession, argument: str) -> None:
    """Show the model, or go on with another: /model PROVIDER:NAME."""
    if argument:
        await session.reload(model=argument)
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
    await page([*patch_summary(patch), *patch_lines(patch.data)])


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
    """List the agent's tools, and what is always allowed."""
    tools = session.runtime.tools
    for name, description in tools.items():
        stderr.print(Clipped((name.ljust(max(map(len, tools)) + 2), "cyan"), one_line(description)))
    if not tools:
        print_note("The agent has no tools.")
    for rule in session.always.rules:
        print_note(f"Always allowed: {rule}")


async def _exit(session: ChatSession, argument: str) -> None:
    """Leave, as Ctrl-D does."""
    raise EOFError


async def _skill(skill: SkillCommand, session: ChatSession, argument: str) -> str:
    session.attachments.append({"name": f"{skill.name}.md", "data": skill.instructions(argument).encode()})
    return f"/{skill.name} {argument}".rstrip()


async def _prompt(prompt: PromptCommand, session: ChatSession, argument: str) -> str:
    # As an attachment, so that an @FILE in the server's text does not attach that file.
    text = await prompt.fetch(session.runtime, argument)
    session.attachments.append({"name": "prompt.md", "data": text.encode()})
    return f"/{prompt.name} {argument}".rstrip()


_BUILT_IN = {
    "help": _help,
    "new": _new,
    "resume": _resume,
    "reload": _reload,
    "model": _model,
    "compact": _compact,
    "diff": _diff,
    "undo": _undo,
    "redo": _redo,
    "context": show_context,
    "cost": _cost,
    "tools": _tools,
    "mcp": show_servers,
    "exit": _exit,
}
_WITH_ARGUMENT = ("model", "resume")
_ALIASES = {"clear": "new", "quit": "exit", "?": "help", "": "help"}


def commands(session: ChatSession) -> dict[str, Command]:
    """Return the commands that a session has now, by name. Help and completion use this table too."""
    table = {name: Command(run, run.__doc__ or "", name in _WITH_ARGUMENT) for name, run in _BUILT_IN.items()}
    for skill in session.skills:
        is_taken = skill.name in table or skill.name in _ALIASES
        name = f"skill:{skill.name}" if is_taken else skill.name
        table[name] = Command(partial(_skill, skill), one_line(skill.description))
    for prompt in session.prompts:
        table.setdefault(prompt.name, Command(partial(_prompt, prompt), one_line(prompt.help)))
    return table


async def run_command(session: ChatSession, name: str, argument: str) -> str | None:
    """Run the slash command with this name or alias. Return the message that it has for the agent, if any."""
    table = commands(session)
    command = table.get(name) or table.get(_ALIASES.get(name.lower(), name.lower()))
    if command is None:
        closest = nearest(name, table)
        hint = f" Did you mean /{closest}?" if closest else ""
        raise CommandError(f"There is no /{name}.{hint} See /help. To send it as text, put a space first.")
    if argument and not command.takes_argument:
        raise CommandError(f"/{name} takes nothing after it.")
    return await command.run(session, argument)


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
