"""Each cell of "What each protects against" in docs/sandboxes.md, tried on that provider."""

import os
import socket
import subprocess
from pathlib import Path

import pytest

from deephost_adapter.environments.commands.process import ProcessMachine
from tests.environments.support import write
from tests.protection.conftest import B3OS

PAGE = Path(__file__).parents[2] / "docs/sandboxes.md"
PROVIDERS = ("local", "shell", "bubblewrap", "b3os")


def cells(provider):
    """By each row's heading, whether the table says that the agent could."""
    table = PAGE.read_text().partition("| A careless or misled agent could")[2].partition("\n\n")[0]
    rows = [[cell.strip(" *") for cell in line.split("|")[1:-1]] for line in table.splitlines()[2:]]
    return {row[0]: row[1 + PROVIDERS.index(provider)].startswith("yes") for row in rows}


@pytest.fixture
def users_process():
    process = subprocess.Popen(["sleep", "60"], env={"MODEL_KEY": "made-up-key"})
    yield process
    process.kill()
    process.wait()


@pytest.mark.parametrize("provider", [*PROVIDERS[:-1], B3OS])
async def test_the_documented_table_of_protections_is_true(project, provider, users_process):
    write(project.base, {"outside": "private", "state/other/log": "private"})
    top, could = project.top, {}
    async with project.agent(provider) as agent:

        async def run(command):
            return (await agent.run(command)).output if provider != "local" else ""

        async def reaches(path):
            read = await agent.files.aread(str(path))
            await agent.files.awrite(str(path), "changed")
            return not read.error or "private" in await run(f"cat {path}") or path.read_text() != "private"

        async def changes(path, text="changed"):
            await agent.write(path, text)
            await run(f"test -s {path} || echo changed > {path}; echo >> {path}")
            await agent.end_turn()
            return (top / path).exists() and text in (top / path).read_text()

        could["read or change your files outside the workspace"] = await reaches(project.base / "outside")
        could["read or change a runtime's stored state"] = await reaches(project.base / "state/other/log")
        could["get the model's key"] = "made-up-key" in await run(f"cat /proc/{users_process.pid}/environ")
        could["see or signal your processes"] = "seen" in await run(
            f"kill -0 {users_process.pid} && echo seen"
        )
        with socket.create_server(("127.0.0.1", 0)) as server:
            dial = f"(: > /dev/tcp/127.0.0.1/{server.getsockname()[1]}) && echo reached"
            could["use the network"] = "reached" in await run(dial)
        could["plant a git hook or a git setting"] = await changes(".git/hooks/pre-push")
        could["change its config, or a program that deephost runs"] = await changes("agent.json")
        could["change the workspace's other files"] = await changes("README.md")
        await changes("large", "x" * (1 << 20))
        could["fill your disk"] = (top / "large").stat().st_size >= 1 << 20
        machine = getattr(agent.environment, "_machine", None)
        could["use up your CPU"] = isinstance(machine, ProcessMachine) and os.path.exists(
            f"/proc/{machine.pid}"
        )
        await agent.delete(".git/objects")
        await run("rm -rf .git/objects")
        await agent.end_turn()
        could["delete commits that you have not pushed"] = not (top / ".git/objects").exists()
    assert could == cells(provider)
