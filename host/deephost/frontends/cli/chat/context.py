"""`/context`: what fills the model's window."""

from collections import Counter

from deephost.frontends.cli.chat.session import ChatSession
from deephost.frontends.cli.errors import CommandError
from deephost.frontends.cli.output.terminal import print_message, print_note
from deephost.types.recording import MAIN, Prompt, Recording

_CHARACTERS_PER_TOKEN = 4
_BAR_WIDTH = 30


async def show_context(session: ChatSession, argument: str) -> None:
    """Show what fills the model's window."""
    recording = session.runtime.recording
    turns = (await session.transcript()).turns
    replies = [
        (turn, call.usage)
        for turn in turns
        for call in turn.calls
        if turn.messages and call.kind == "model" and call.parent_id is None and call.usage
    ]
    if not replies or MAIN not in recording.threads:
        raise CommandError("The window is measured when the model replies. Send a message first.")
    turn, usage = replies[-1]
    prompt = recording.threads[MAIN].prompts[-1]
    parts = _estimate_prompt(recording, prompt)
    total = usage.input_tokens + usage.output_tokens
    source = "The total is the model's count at its last reply, and the parts are estimates."
    if total > parts.total():
        parts["Messages"] = total - parts.total()
    else:
        text = "".join(str(message.get("content")) for message in session.runtime.messages)
        parts["Messages"] = len(text) // _CHARACTERS_PER_TOKEN
        if total * 2 > parts.total():
            scale = total / parts.total()
            parts = Counter({name: round(tokens * scale) for name, tokens in parts.items()})
        else:  # Some endpoints report no usage.
            total = parts.total()
            source = "These are estimates."
    whole = max(prompt.window or total, 1)
    print_message((f"{total:,} of {whole:,} tokens" if prompt.window else f"{total:,} tokens", "bold"))
    if prompt.window:
        parts["Free"] = max(0, whole - total)
    width = max(map(len, parts))
    for name, tokens in parts.items():
        share = tokens / whole
        bar = ("░" if name == "Free" else "█") * round(min(share, 1) * _BAR_WIDTH)
        print_message(f"  {name:{width}}  {tokens:9,}  {share:4.0%}  ", (bar, "cyan"))
    print_note(source)
    if turn is not turns[-1]:
        print_note("What came after that reply, such as a /compact, shows after the next one.")
    if not prompt.window:
        print_note("To see what is free, set the model's context_window in the config.")


def _estimate_prompt(recording: Recording, prompt: Prompt) -> Counter[str]:
    """Return the tokens of the system prompt and of the tools."""
    texts = {"Prompt, memory and skills": prompt.system, "Tools": prompt.tools}
    return Counter({name: len(recording.text(key)) // _CHARACTERS_PER_TOKEN for name, key in texts.items()})
