"""An agent cannot change what deephost runs, and what one changed all the same does not run until trusted."""

import json
import os
import site
import sys

import pytest

from deephost import FabricConfigError
from deephost.sdk import trust_files
from tests.environments.support import write
from tests.protection.conftest import B3OS

SERVERS = {
    "script": {"command": "python", "args": ["tools/server.py", "--root", "."], "envFile": "server.env"},
    "package": {"command": "npx", "args": ["-y", "@example/server@1"]},
}


def refusal(fabric, config):
    return "\n".join(str(check) for check in fabric.preflight(config).checks if check.name == "trust")


@pytest.fixture
def servers(project, monkeypatch):
    project.script("../bin/npx", "true")
    monkeypatch.setenv("PATH", str(project.base / "bin"), prepend=os.pathsep)
    files = {"tools/server.py": "import helper", "tools/helper.py": "", "server.env": "A=1"}
    write(project.top, {".mcp.json": json.dumps({"mcpServers": SERVERS}), **files})
    return {"files": [".mcp.json"]}


@pytest.mark.parametrize("provider", ["local", "bubblewrap", B3OS])
async def test_the_config_and_all_that_it_starts_stay_as_they_are(
    project, servers, provider, fabric, monkeypatch
):
    write(project.top, {".venv/lib/site-packages/a.py": ""})
    monkeypatch.setattr(sys, "prefix", str(project.top / ".venv"))
    monkeypatch.setattr(site, "PREFIXES", [sys.prefix])
    monkeypatch.setenv("PATH", str(project.top / "src"), prepend=os.pathsep)
    paths = "agent.json .mcp.json tools/server.py tools/helper.py server.env .npmrc src/git"
    paths += " .venv/lib/site-packages/x.pth"
    async with project.agent(provider, mcp=servers) as agent:
        for path in paths.split():
            assert "it is protected, because" in await agent.write(path), path
        assert await agent.write("tools/notes.md") is None
        if provider != "local":
            await agent.run(f"for f in {paths}; do echo planted > new; mv -f new $f; done")
        await agent.end_turn()
    for path in map(project.top.joinpath, paths.split()):
        assert not path.exists() or "planted" not in path.read_text(), path
    assert refusal(fabric, project.top / "agent.json") == ""


@pytest.mark.parametrize("provider", ["local", "bubblewrap", "shell", B3OS])
async def test_another_agents_config_does_not_run_until_it_is_trusted(project, provider, fabric):
    other = project.config("local", file="other/agent.json")
    widened = other.read_text().replace('"local"', '"shell"')
    async with project.agent(provider) as agent:
        assert await agent.write("other/agent.json", widened) is None
        await agent.end_turn()
    with pytest.raises(FabricConfigError, match="deephost trust") as refused:
        await fabric.run(other, input="go")
    assert refused.value.code == "config_untrusted"
    trust_files([other])
    assert refusal(fabric, other) == ""


async def test_a_change_to_what_another_config_starts_is_caught(project, servers, fabric):
    other = project.config(file="other.json", mcp=servers)
    for path in ("tools/helper.py", "tools/json.py", ".mcp.json"):
        async with project.agent() as agent:
            await agent.run(f"echo >> {path}")
        assert path in refusal(fabric, other)


async def test_running_the_projects_python_needs_no_trust_afterwards(project, servers, fabric):
    write(project.top, {"alone.py": "", "other.py": ""})
    mcp = {**servers, "servers": {"alone": {"command": "python", "args": ["alone.py"]}}}
    async with project.agent(mcp=mcp) as agent:
        assert (await agent.run("python tools/server.py && python -c 'import other'")).output == ""
    assert (project.top / "__pycache__").exists() and refusal(fabric, project.top / "agent.json") == ""


@pytest.mark.slow
async def test_doctor_starts_nothing_that_is_untrusted(project, fabric):
    project.script("server.sh", "true")
    other = project.config("local", file="other.json", mcp={"servers": {"s": {"command": "./server.sh"}}})
    async with project.agent("local") as agent:
        await agent.write("server.sh", f"#!/bin/sh\n{project.touch}\n")
    assert (await fabric.doctor(other, live=True)).status == "fail"


async def test_the_users_own_edits_need_no_trust(project, fabric):
    other = project.config(file="other.json")
    async with project.agent() as agent:
        await agent.run("echo >> other.json")
        await agent.end_turn()
        assert refusal(fabric, other)
        project.config("local", file="other.json")
        await agent.run("sleep 60 &")
        own = project.config("local")  # Even while a command of the agent's is running.
        assert refusal(fabric, other) == refusal(fabric, own) == ""


async def test_an_unprotected_config_still_needs_trust(project, fabric):
    async with project.agent(unprotected=["agent.json"]) as agent:
        assert (await agent.run("sed -i s/bubblewrap/shell/ agent.json")).exit_code == 0
    assert "agent.json" in refusal(fabric, project.top / "agent.json")


@pytest.mark.slow
async def test_a_symlink_cannot_swap_a_config_or_bring_in_a_skill(project, fabric):
    skill = "---\nname: s\ndescription: d\n---\n"
    write(project.base, {"private/SKILL.md": skill, "repo/skills/own/SKILL.md": skill})
    project.config(file="safe/agent.json")
    project.config("shell", file="../unsafe/agent.json")
    with_skills = project.config(file="skilled.json", skills=["skills"])
    async with project.agent() as agent:
        await agent.run("rm -r safe; ln -s ../unsafe safe; echo more >> skills/own/SKILL.md")
        await agent.end_turn()
        assert refusal(fabric, project.top / "safe/agent.json") and not refusal(fabric, with_skills)
        await agent.run("ln -s ../../private skills/private")
    assert "skills/private" in refusal(fabric, with_skills)


def test_a_state_folder_that_cannot_be_written_is_named(project, fabric, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", "/dev/null")
    assert "go unnoticed" in refusal(fabric, project.config("local"))
