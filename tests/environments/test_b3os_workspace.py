"""A runtime's B3OS sandbox: its life, and the files that go up and come back."""

import asyncio
import os
import random
import shlex
from dataclasses import replace

import pytest

from deephost import FabricError
from deephost_adapter.agent.failures import TurnFailure
from deephost_adapter.environments import open_environment
from deephost_adapter.environments.guest import archive
from tests.environments.support import STATE, spec_for, write
from tests.support.programs import git


@pytest.fixture
def spec(standin, tmp_path):
    spec = spec_for(tmp_path, "b3os", settings={"template": "tools", "lifetime_seconds": 500})
    write(spec.workspace, {"a.txt": "a\n", "b.txt": "b\n", "src/c.txt": "c\n", ".git/config": ""})
    return spec


@pytest.fixture
def turn(environment, tmp_path):
    async def run(command, meanwhile=lambda: None):
        await environment.begin_turn()
        await environment.before_tool("execute")
        result = await environment.backend.aexecute(f"set -e; {command}")
        assert result.exit_code == 0, result.output
        meanwhile()
        return result.output, await environment.end_turn(tmp_path / "turn")

    return run


async def test_start_sends_few_transfers_and_stop_kills(spec, standin):
    write(spec.workspace, {f"many/{number}": "x" for number in range(200)} | {"old/.deephost/log": STATE})
    async with open_environment(spec) as environment:
        assert len(standin.calls("write")) == 4
        found = await environment.backend.aexecute(f"ls many | wc -l; grep -r '{STATE}' .; ls var")
        assert found.output == "200\n"
        calls = len(standin.calls())
        await environment.begin_turn()
        await environment.end_turn(spec.offload / "unused")
        assert len(standin.calls()) == calls
    assert standin.calls("create") == [
        {"call": "create", "on_loop": False, "template": "tools", "timeout_s": 500}
    ]
    assert len(standin.calls("kill")) == 1
    assert not any(call["on_loop"] for call in standin.calls())


async def test_a_large_workspace_is_uploaded_in_parts(spec, standin, monkeypatch):
    assert archive.PART_BYTES < 64 << 20
    monkeypatch.setattr(archive, "PART_BYTES", 100_000)
    content = random.randbytes(250_000)
    write(spec.workspace, {"large": content})
    async with open_environment(spec) as environment:
        assert max(call["bytes"] for call in standin.calls("write")) == 100_000
        assert (await environment.backend.adownload_files(["/workspace/large"]))[0].content == content


async def test_changes_are_synced_both_ways(turn, spec):
    work, odd = spec.workspace, "-odd $(x) 'é'\n"
    _, changes = await turn(
        f"echo new > a.txt; chmod +x a.txt; rm -r b.txt src; mkdir b.txt empty; echo d > b.txt/d;"
        f"ln -s a.txt src; ln a.txt hard; mkfifo pipe; touch ./{shlex.quote(odd)} $'\\xff'"
    )
    assert changes.warnings == []
    expected = {".git", "var", "a.txt", "b.txt", "empty", "src", "hard", odd, os.fsdecode(b"\xff")}
    assert set(os.listdir(work)) == expected
    assert [(work / name).read_text() for name in ("src", "hard", "b.txt/d")] == ["new\n", "new\n", "d\n"]
    assert os.access(work / "a.txt", os.X_OK)

    write(work, {"a.txt": "the user's\n", "added/e": "e\n"})
    (work / "hard").unlink()
    output, changes = await turn("cat a.txt added/e; test ! -e hard")
    assert (output, changes.warnings) == ("the user's\ne\n", [])


async def test_what_the_user_changed_meanwhile_is_never_overwritten(turn, spec, tmp_path):
    mine = {
        "a.txt": "mine\n",
        "b.txt": "mine\n",
        "new.txt": "mine\n",
        "src/added": "mine\n",
        "same": "same\n",
    }
    _, changes = await turn(
        "echo agent | tee a.txt new.txt free.txt; echo same > same; rm -r b.txt src",
        meanwhile=lambda: write(spec.workspace, mine),
    )
    assert {name: (spec.workspace / name).read_text() for name in mine} == mine
    assert (
        (spec.workspace / "free.txt").read_text()
        == (tmp_path / "turn/conflicts/a.txt").read_text()
        == "agent\n"
    )
    assert sorted(warning.split("'")[1] for warning in changes.warnings) == ["a.txt", "b.txt", "new.txt"]
    output, changes = await turn("cat a.txt b.txt new.txt src/added")
    assert (output, changes.warnings) == ("mine\n" * 4, [])


async def test_a_pull_never_writes_outside_the_workspace_or_into_state_or_git(turn, spec, tmp_path):
    outside = tmp_path / "outside"
    write(outside, {"c.txt": "kept"})

    def swap_folder_for_link():
        (spec.workspace / "src").rename(tmp_path / "src")
        (spec.workspace / "src").symlink_to(outside)

    await turn(f"ln -s {outside} link; ln -s {outside}/c.txt file")
    _, changes = await turn(
        "rm link file src/c.txt; mkdir -p link var/state/runtime-1 .deephost .git/hooks;"
        "echo x | tee link/new file src/new var/state/runtime-1/record.json .deephost/x .git/hooks/x",
        meanwhile=swap_folder_for_link,
    )
    assert any("src/new" in warning for warning in changes.warnings)
    await turn("rm -r var; ln -s / var")
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"c.txt": "kept"}
    assert (spec.workspace / "link/new").read_text() == "x\n"
    assert (spec.plan.artifacts / "runtime-1/record.json").read_text() == STATE
    assert not (spec.workspace / ".deephost").exists()
    assert not (spec.workspace / ".git/hooks").exists()


@pytest.mark.parametrize("name", ["../up", "/absolute", "a/../../up", "a//b", "", "nul\0"])
def test_a_name_from_a_tampered_archive_is_refused(tmp_path, name):
    with pytest.raises(PermissionError):
        archive.safe_join(str(tmp_path), name)


async def test_changes_that_could_not_be_fetched_come_with_the_next_turn(turn, spec, standin):
    standin.fail("read", "connection_error", path="/result", times=3)
    _, changes = await turn("echo new > a.txt")
    assert "still only in the sandbox" in changes.warnings[0]
    standin.fail("read", "connection_error", path="/result")
    _, changes = await turn("true")
    assert (changes.warnings, (spec.workspace / "a.txt").read_text()) == ([], "new\n")


async def test_a_lost_sandbox_is_replaced_from_the_local_workspace(turn, environment, standin):
    await turn("echo kept > kept.txt")
    _, changes = await turn("touch lost.txt", meanwhile=lambda: standin.fail("exec", "sandbox_not_found"))
    assert changes.error.code == "sandbox_lost"
    standin.fail("create", "connection_error")
    with pytest.raises(TurnFailure, match="could not be replaced: connection_error"):
        await environment.begin_turn()
    output, changes = await turn("cat kept.txt; test ! -e lost.txt; /skills/greet/hello.sh")
    assert (output, changes.error) == ("kept\nhello from the skill\n", None)


async def test_a_start_that_fails_halfway_kills_its_sandbox(spec, standin):
    standin.fail("write", "file_too_large", detail="the disk is full")
    with pytest.raises(FabricError, match="the disk is full") as failure:
        await open_environment(spec).__aenter__()
    assert failure.value.code == "sandbox_unavailable"
    assert len(standin.calls("kill")) == 1


async def test_a_start_that_is_cancelled_kills_its_sandbox(spec, standin):
    starting = asyncio.ensure_future(open_environment(spec).__aenter__())
    await asyncio.sleep(0)
    starting.cancel()
    with pytest.raises(asyncio.CancelledError):
        await starting
    assert [call["call"] for call in standin.calls()] == ["create", "kill"]


async def test_commands_run_as_the_configured_user(standin, tmp_path):
    spec = spec_for(tmp_path, "b3os", settings={"user": "user"})
    async with open_environment(spec) as environment:
        await environment.backend.aexecute("true")
        await environment.backend.aupload_files([("/workspace/new", b"")])
    assert [(call["program"], call["user"]) for call in standin.calls("exec")[-2:]] == [
        ("python3", "user"),
        ("chown", "root"),
    ]


async def test_a_skill_swapped_for_a_symlink_is_not_sent_to_the_next_sandbox(spec, standin, tmp_path):
    write(tmp_path, {"private/key": STATE})
    async with open_environment(replace(spec, skills={"own": spec.workspace / "src"})) as environment:
        await environment.before_tool()
        await environment.backend.aexecute(f"rm -r src; ln -s {tmp_path}/private src")
        await environment.end_turn(tmp_path / "turn")
        standin.fail("read", "sandbox_not_found")
        await environment.backend.adownload_files(["/any"])
        with pytest.raises(TurnFailure, match="src no longer leads to"):
            await environment.begin_turn()
    assert len(standin.calls("create")) == 1


async def test_making_a_patch_does_not_send_the_repository_again(spec, standin, tmp_path):
    write(spec.workspace, {"large": random.randbytes(100_000)})
    git(spec.workspace, "init")
    git(spec.workspace, "add", "large")
    async with open_environment(spec) as environment:
        writes = len(standin.calls("write"))
        for _ in range(2):
            await environment.before_tool()
            await environment.end_turn(tmp_path / "turn")
    assert standin.calls("write")[writes:] == []
