"""A running command's output reaches the caller as it is printed."""

import asyncio

from deephost_adapter.environments.commands.progress import CUT
from deephost_adapter.environments.guest.runner import MAX_PROGRESS_BYTES
from tests.environments.support import Sleeper
from tests.support.model_server import call

SECRET = "s3cret-Value-0123456789"


async def progress_until(fabric, config, model, command, end):
    """The events up to the text `end`. The command never ends by itself."""
    model.will(call("execute", command=f"{command}; {Sleeper()}"))
    events = []
    async with await fabric.start_runtime(config) as runtime, asyncio.timeout(60):
        async for event in runtime.stream(input="Go."):
            if event.type == "tool_progress":
                events.append(event)
                if event.text.endswith(end):
                    await runtime.cancel()
    return events


async def test_output_comes_early_with_no_secret_or_character_cut_in_two(fabric, config, model, provider):
    config["environment"] |= {"provider": provider, "env": {"MY_TOKEN": SECRET}}
    pieces = r"printf 'a %s' ${MY_TOKEN:0:12}; sleep 0.4; printf '%s \xc3' ${MY_TOKEN:12}; sleep 0.4; printf '\xa9\n'"
    events = await progress_until(fabric, config, model, f"{pieces}; echo end >&2", "end\n")
    assert "".join(event.text for event in events) == "a [redacted] é\nend\n"
    assert {event.tool for event in events} == {"execute"}


async def test_excessive_output_is_truncated_with_a_note(fabric, config, model):
    config["environment"]["provider"] = "shell"
    events = await progress_until(fabric, config, model, "yes | head -c 3000000", CUT)
    assert "".join(event.text for event in events) == "y\n" * (MAX_PROGRESS_BYTES // 2) + CUT
