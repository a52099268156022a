"""Prompts the user to decide on the tool calls that wait for approval, and to answer a graph's questions."""

import json
from collections.abc import Sequence
from typing import Any

from deephost import RunPlan
from deephost.frontends.cli.conversation.preview import preview
from deephost.frontends.cli.conversation.prompts import Prompt
from deephost.frontends.cli.output.terminal import print_message, print_note, stderr
from deephost.sdk import ApprovalRules
from deephost.types.interrupts import read_answer
from deephost.types.results import Approval

_WORDS = {"approve": "yes", "reject": "no", "edit": "edit", "respond": "reply"}


async def ask_decisions(
    approvals: Sequence[Approval], plan: RunPlan, always: ApprovalRules
) -> dict[str, dict[str, Any]]:
    """Return a decision for each approval, by its id.

    Calls that `always` covers need no prompt, and the user can add to it.
    """
    prompt = Prompt()
    decisions = {}
    for number, approval in enumerate(approvals, 1):
        if always.covers(approval):
            decisions[approval.id] = {"type": "approve"}
            continue
        prompt.discard_typeahead()
        stderr.print(preview(approval, plan))
        place = f" {number} of {len(approvals)}" if len(approvals) > 1 else ""
        if approval.is_interrupt:
            decisions[approval.id] = read_answer(await prompt.read(f"Answer{place}: "))
        else:
            decisions[approval.id] = await _decide(approval, prompt, f"Allow{place}?", always)
        stderr.print()
    return decisions


async def _decide(approval: Approval, prompt: Prompt, question: str, always: ApprovalRules) -> dict[str, Any]:
    offered = {word: kind for kind, word in _WORDS.items() if kind in approval.allowed_decisions}
    if "yes" in offered:
        offered = {"yes": "approve", "always": "always", **offered}
    choices = " ".join(f"[{word[0]}]{word[1:]}" for word in offered)
    if "always" in offered:
        print_note(f"Always allows {always.describe(approval)}, for the rest of this conversation.")
    while True:
        answer = (await prompt.read(f"{question} {choices}: ")).strip().lower()
        match next((kind for word, kind in offered.items() if answer in (word, word[0])), None):
            case "approve":
                return {"type": "approve"}
            case "always":
                always.add(approval)
                return {"type": "approve"}
            case "reject":
                reason = (await prompt.read("Why? (optional) ")).strip()
                return {"type": "reject", "message": reason} if reason else {"type": "reject"}
            case "edit":
                args = await _edit(approval, prompt)
                if args is not None:
                    return {"type": "edit", "args": args}
            case "respond":
                message = await prompt.read("The tool's result: ")
                if message:
                    return {"type": "respond", "message": message}
            case _:
                print_note("Type a letter, then Enter.")
                print_note("Ctrl-C cancels the turn; Ctrl-D leaves it waiting.")


async def _edit(approval: Approval, prompt: Prompt) -> dict[str, Any] | None:
    """Let the user edit a call's arguments. Return None if they clear the line."""
    command = approval.args.get("command")
    if approval.tool == "execute" and isinstance(command, str):
        command = await prompt.read("$ ", command)
        return {**approval.args, "command": command} if command.strip() else None
    text = json.dumps(approval.args, ensure_ascii=False)
    while (text := await prompt.read("Arguments: ", text)).strip():
        try:
            args = json.loads(text)
            if isinstance(args, dict):
                return args
            print_message(("The arguments must be a JSON object.", "red"))
        except json.JSONDecodeError as error:
            print_message((f"That is not JSON: {error}. Clear the line to go back.", "red"))
    return None
