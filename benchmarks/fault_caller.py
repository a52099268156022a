"""The caller of the fault run. It works through the plan, brings on its faults, and notes each result it gets."""

import asyncio
import json
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from deephost import Fabric

FOLDER = Path(sys.argv[1])
CONFIG = FOLDER / "agent.json"


def note(name, line):
    with (FOLDER / name).open("a") as file:
        file.write(line + "\n")


def host_of(runtime):
    """By the store that it holds open, as a replaced host's id is not known until its first result."""
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if any(
                file.path.endswith(f"{runtime.runtime_id}/checkpoints.sqlite")
                for file in process.open_files()
            ):
                return process
    return None


async def take_turn(runtime, turn):
    host = host_of(runtime) if turn["fault"] in ("kill host", "kill mcp") else None
    running = asyncio.create_task(runtime.invoke(input=json.dumps(turn)))
    if turn["fault"] in ("kill host", "kill mcp", "kill caller", "cancel"):
        await asyncio.sleep(turn["after"])
    with suppress(psutil.Error):
        for victim in {"kill host": [host], "kill mcp": host and host.children()}.get(turn["fault"]) or ():
            if victim:
                victim.kill()
                note("faults", turn["fault"])
    if turn["fault"] in ("kill caller", "cancel"):
        note("faults", turn["fault"])
        await runtime.cancel() if turn["fault"] == "cancel" else os.kill(os.getpid(), signal.SIGKILL)
    result = await running
    outcome = result.error.code if result.error else result.status
    note(
        "results",
        json.dumps({**turn, "outcome": outcome, "status": result.status, "number": result.metadata["turn"]}),
    )


async def converse(runtime_id, turns):
    async with Fabric().start_runtime(CONFIG, resume=runtime_id) as runtime:
        for turn in turns:
            note("begun", turn["id"])
            await take_turn(runtime, turn)


async def main():
    plan, begun = json.loads((FOLDER / "plan").read_text()), set((FOLDER / "begun").read_text().split())
    left = {
        runtime_id: [turn for turn in turns if turn["id"] not in begun] for runtime_id, turns in plan.items()
    }
    await asyncio.gather(*(converse(runtime_id, turns) for runtime_id, turns in left.items() if turns))


asyncio.run(main())
