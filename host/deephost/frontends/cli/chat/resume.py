"""Lets the user pick an earlier conversation, and shows where it left off."""

import time

from deephost import Fabric, Transcript
from deephost.frontends.cli.chat.session import ChatSession
from deephost.frontends.cli.conversation.prompts import Prompt
from deephost.frontends.cli.errors import CommandError
from deephost.frontends.cli.output.formats import format_age, one_line, pluralize, short_id
from deephost.frontends.cli.output.markdown import TerminalMarkdown
from deephost.frontends.cli.output.terminal import Clipped, print_note, stderr
from deephost.frontends.cli.stored.outline import outline
from deephost.types.stored import RuntimeInfo

_MAX_LISTED = 20


async def pick_conversation(session: ChatSession) -> RuntimeInfo | None:
    """List this agent's latest conversations that are not open, and return the one that the user picks."""
    earlier = [
        info
        for info in await Fabric().list_runtimes(session.agent)
        if info.turns and info.agent_name == session.agent.metadata.name and info.state != "open"
    ]
    if not earlier:
        raise CommandError("There is no earlier conversation.")
    listed = {str(number): info for number, info in enumerate(earlier[:_MAX_LISTED], 1)}
    for number, info in listed.items():
        age = format_age(time.time() - info.last_used_at)
        details = f"  {short_id(info.runtime_id)}  {age:8}  {pluralize(info.turns, 'turn'):9}  "
        stderr.print(Clipped((number.rjust(2), "cyan"), (details, "dim"), one_line(info.first_input)))
    if len(earlier) > len(listed):
        print_note("For an older one, see deephost list, and type /resume ID.")
    while True:
        try:
            answer = (await Prompt().read("Which number? (Enter for none) ")).strip()
        except (KeyboardInterrupt, EOFError):
            return None
        if not answer or answer in listed:
            return listed.get(answer)


def print_last_exchange(transcript: Transcript) -> None:
    """Show where the conversation left off."""
    inputs = [step.text for turn in transcript.turns for step in outline(turn) if step.kind == "input"]
    if inputs:
        stderr.print(Clipped((f"> {one_line(inputs[-1])}", "dim")))
        stderr.print()
        response = transcript.turns[-1].response
        if response:
            stderr.print(TerminalMarkdown(response), style="dim")
            stderr.print()
