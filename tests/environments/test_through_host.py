"""Each provider as a user meets it: through the SDK and a real host."""

import asyncio
import json
import os
import signal
import sys

import pytest

from deephost import FabricError
from tests.environments.support import STATE, Sleeper, write
from tests.support.configs import KEY, deepagents, tool_results, write_skill
from tests.support.model_server import call
from tests.support.programs import git
from tests.support.waiting import until


@pytest.fixture
def shell_config(config, provider):
    config["environment"]["provider"] = provider
    return config


async def test_the_shell_file_tools_and_subagents_share_one_workspace(
    fabric, shell_config, model, workspace, provider
):
    root = str(workspace) if provider == "shell" else "/workspace"
    git(workspace, "init")
    model.will(
        call("write_file", file_path="src/a.txt", content="one\n"),
        call(
            "execute",
            command=f"cat src/a.txt {root}/src/a.txt; echo two > b.txt; echo t > ../{root.split('/')[-1]}/c",
        ),
        call("read_file", file_path="src/../b.txt"),
        call("glob", pattern=f"{root}/**/*.txt"),
        call("grep", pattern="two"),
        call("task", subagent_type="general-purpose", description="Look."),
        call("ls", path="src"),
        lambda request: request.last,
        call("execute", command="env"),
        "Done.",
    )
    result = await fabric.run(shell_config, input="Go.")
    _, both, read, globbed, grepped, listed, variables = tool_results(result)
    assert both.startswith("one\none\n")
    assert "two" in read
    assert f"{root}/b.txt" in globbed and f"{root}/b.txt" in grepped
    assert f"{root}/src/a.txt" in globbed and f"{root}/src/a.txt" in listed
    assert "PATH=" in variables and "TEST_MODEL_KEY" not in variables and KEY not in variables
    assert all(f"Your workspace is {root}." in request.system for request in model.requests)
    [patch] = (artifact for artifact in result.artifacts.artifacts if artifact.name == "workspace_patch")
    git(workspace, "apply", "--reverse", patch.path)
    assert os.listdir(workspace) == [".git"]


@pytest.mark.slow
async def test_b3os_takes_a_login_in_place_of_its_key(fabric, config, model, standin, monkeypatch):
    config["environment"]["provider"] = "b3os"
    monkeypatch.delenv("B3OS_API_KEY")
    with pytest.raises(FabricError, match="no API key"):
        await fabric.start_runtime(config)
    (standin.folder / "login").touch()
    model.will(call("execute", command="echo hello"))
    assert tool_results(await fabric.run(config, input="Go."))[0].startswith("hello\n")


@pytest.mark.parametrize("provider", ["bubblewrap", "b3os"], indirect=True)
async def test_file_tools_cannot_change_a_skill(fabric, shell_config, model, tmp_path):
    shell_config["skills"] = {"paths": [str(write_skill(tmp_path / "greet"))]}
    model.will(
        call("delete", file_path="../skills/greet"),
        call("read_file", file_path="/skills/greet/SKILL.md"),
        "Done.",
    )
    refused, read = tool_results(await fabric.run(shell_config, input="Go."))
    assert "read-only" in refused
    assert "The steps." in read


async def test_leaving_a_local_workspace_is_a_tool_error(fabric, config, model, workspace, tmp_path):
    write(tmp_path, {"outside.txt": STATE})
    (workspace / "link").symlink_to(tmp_path / "outside.txt")
    paths = ["../outside.txt", str(tmp_path / "outside.txt"), "link", "nul\0"]
    model.will([call("read_file", file_path=path) for path in paths], "Done.")
    result = await fabric.run(config, input="Go.")
    assert result.status == "succeeded"
    assert [text[:5] for text in tool_results(result)] == ["Error"] * 4
    assert "execute" not in model.requests[0].tools


async def test_a_large_result_is_offloaded_outside_the_workspace(fabric, config, model, workspace):
    config["environment"]["provider"] = "shell"
    model.will(
        call("execute", command="seq 100000"), call("grep", pattern="54321", path="/.offload"), "Done."
    )
    offloaded, found = tool_results(await fabric.run(config, input="Go."))
    assert found.startswith("/.offload/large_tool_results/") and found in offloaded
    assert os.listdir(workspace) == []


async def test_cancel_kills_the_command_and_stop_kills_the_server(
    fabric, shell_config, model, sleeper, workspace
):
    server = Sleeper()
    async with await fabric.start_runtime(shell_config) as runtime:
        model.will(call("execute", command=f"{server} &"), "Started.")
        await runtime.invoke(input="Serve.")
        model.will(call("execute", command=f"touch early; {sleeper.escaping}"))
        turn = asyncio.ensure_future(runtime.invoke(input="Work."))
        await sleeper.reaches(3)
        await runtime.cancel()
        assert (await turn).status == "cancelled"
        assert (sleeper.count(), server.count()) == (0, 1)
        assert (workspace / "early").exists()

        model.will(call("execute", command=sleeper.escaping))
        turn = asyncio.ensure_future(runtime.invoke(input="Work."))
        await sleeper.reaches(3)
    assert (await turn).status == "cancelled"
    assert (sleeper.count(), server.count()) == (0, 0)


@pytest.mark.parametrize("provider", ["bubblewrap"], indirect=True)
async def test_the_turns_deadline_kills_the_command(fabric, shell_config, model, sleeper):
    shell_config["runtime"]["timeout_seconds"] = 1.5
    model.will(call("execute", command=sleeper.escaping))
    async with await fabric.start_runtime(shell_config) as runtime:
        turn = asyncio.ensure_future(runtime.invoke(input="Work."))
        await sleeper.reaches(3)
        assert (await turn).error.code == "timeout"
        assert sleeper.count() == 0


@pytest.mark.parametrize("provider", ["shell", "bubblewrap"], indirect=True)
async def test_a_killed_host_leaves_no_command_and_the_next_turn_has_a_shell(
    fabric, shell_config, model, sleeper
):
    async with await fabric.start_runtime(shell_config) as runtime:
        host = (await runtime.invoke(input="Hello.")).metadata["host_pid"]
        model.will(call("execute", command=sleeper.escaping), call("execute", command="echo back"), "Done.")
        turn = asyncio.ensure_future(runtime.invoke(input="Work."))
        await sleeper.reaches(3)
        os.kill(host, signal.SIGKILL)
        assert (await turn).error.code == "host_crashed"
        await sleeper.reaches(0)
        assert tool_results(await runtime.invoke(input="Again."))[-1].startswith("back\n")


CALLER = "import asyncio, json, sys, deephost; asyncio.run(deephost.Fabric().run(json.loads(sys.argv[1]), input='Go.'))"


@pytest.mark.parametrize("provider", ["b3os"], indirect=True)
async def test_a_killed_caller_leaves_no_command_and_no_sandbox(shell_config, model, sleeper, tmp_path):
    model.will(call("execute", command=sleeper.escaping))
    caller = await asyncio.create_subprocess_exec(sys.executable, "-c", CALLER, json.dumps(shell_config))
    try:
        await sleeper.reaches(3)
    finally:
        caller.kill()
        await caller.wait()
    await sleeper.reaches(0)
    await until(lambda: '"kill"' in (tmp_path / "b3os/calls.jsonl").read_text())


@pytest.mark.parametrize("first_to_notice", ["exec", "read"])
async def test_a_lost_sandbox_fails_one_turn(fabric, config, model, workspace, standin, first_to_notice):
    config["environment"]["provider"] = "b3os"
    config["harness"] = deepagents(memory=[str(workspace / "AGENTS.md")])
    write(workspace, {"AGENTS.md": "Be brief."})
    model.otherwise = lambda request: (
        call("execute", command="cat AGENTS.md") if request.last == "Go." else "Done."
    )
    async with await fabric.start_runtime(config) as runtime:
        standin.fail(first_to_notice, "sandbox_not_found")
        lost = await runtime.invoke(input="Go.")
        assert (lost.error.code, lost.error.retryable) == ("sandbox_lost", True)
        assert tool_results(await runtime.invoke(input="Go."))[-1].startswith("Be brief.")
        write(workspace, {"AGENTS.md": "Be thorough."})
        await runtime.invoke(input="Hello.")
        assert "Be thorough." in model.requests[-1].system
    assert len(standin.calls("create")) == len(standin.calls("kill")) == 2


async def test_an_edit_keeps_windows_line_endings(fabric, config, model, workspace):
    (workspace / "a.txt").write_bytes(b"one\r\ntwo\r\n")
    model.will(call("edit_file", file_path="/a.txt", old_string="one", new_string="zero\none"))
    await fabric.run(config, input="go")
    assert (workspace / "a.txt").read_bytes() == b"zero\r\none\r\ntwo\r\n"


async def test_an_expression_that_finds_nothing_is_not_called_unsupported(fabric, config, model, workspace):
    (workspace / "a.txt").write_text("alpha\n")
    model.will(call("grep", pattern="beta|gamma"))
    (answer,) = tool_results(await fabric.run(config, input="go"))
    assert answer.endswith("No matches found")
