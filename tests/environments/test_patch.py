"""The `workspace_patch` artifact."""

import asyncio
import shutil

import pytest

from deephost.resolve.redaction.redactor import Redactor
from deephost.workspace import tree
from deephost_adapter.environments import open_environment
from tests.environments.support import STATE, spec_for, write
from tests.support.programs import git

FILES = {
    "a.txt": "a\n",
    "gone.txt": "gone\n",
    "dos.txt": b"x\r\n",
    ".gitignore": "*.log\n",
    "kept.log": "1\n",
}


@pytest.fixture
def spec(tmp_path):
    spec = spec_for(tmp_path / "repo")
    write(spec.workspace, FILES)
    return spec


def commit(folder):
    git(folder, "init")
    git(folder, "add", "--force", "--", ".", ":!*var/state*")
    git(folder, "commit", "-m", "first")


def contents(folder):
    files = {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}
    return {
        name: (path.read_bytes(), path.lstat().st_mode)
        for name, path in files.items()
        if ".git/" not in name and "var/state" not in name
    }


async def changes_of(environment, folder, change):
    environment.record_turn(folder, asyncio.get_running_loop().create_future(), Redactor())
    await environment.begin_turn()
    async with environment.tool_call():
        change()
    return await environment.end_turn(folder)


async def turn(environment, folder, change):
    changes = await changes_of(environment, folder, change)
    assert changes.warnings == []
    return {artifact.name: artifact.path for artifact in changes.artifacts}


@pytest.mark.parametrize("layout", ["root", "subfolder", "no commits", "linked work tree", "no git"])
async def test_git_apply_reproduces_the_turn(spec, tmp_path, layout):
    work = spec.workspace
    top = work.parent if layout == "subfolder" else work
    if layout == "no commits":
        git(top, "init")
        git(top, "add", "--force", "kept.log")
    elif layout != "no git":
        commit(top)
    if layout == "linked work tree":
        git(top, "worktree", "add", tmp_path / "linked")
        shutil.move(top / ".git", tmp_path / "main.git")
        write(top, {".git": f"gitdir: {tmp_path}/main.git/worktrees/linked\n"})
    write(work, {"a.txt": "a\nthe user's own\n", "untracked.txt": "u\n"})
    copy = shutil.copytree(top, tmp_path / "copy")

    def change():
        write(
            work,
            {"a.txt": "A\nthe user's own\n", "dos.txt": b"y\r\n", "kept.log": "2\n", "untracked.txt": "v"},
        )
        write(work, {"new/é $(x)*.bin": b"\0\xff", "new/empty": "", "var/state/runtime-1/log": STATE})
        (work / "gone.txt").unlink()
        write(work, {"gone.txt/now a folder": "x\n"})
        (work / "link").symlink_to("a.txt")
        (work / "a.txt").chmod(0o755)

    async with open_environment(spec) as environment:
        artifacts = await turn(environment, tmp_path / "turn", change)
    git(copy, "apply", artifacts["workspace_patch"])
    assert contents(copy) == contents(top)
    assert STATE not in artifacts["workspace_patch"].read_text()
    assert "gone.txt\n" in artifacts["workspace_status"].read_text()
    assert not spec.scratch.exists()


async def test_each_patch_holds_only_its_own_turn(spec, tmp_path):
    commit(spec.workspace)
    async with open_environment(spec) as environment:
        await turn(environment, tmp_path / "1", lambda: write(spec.workspace, {"first": "1"}))
        write(spec.workspace, {"between": "the user's"})
        second = await turn(environment, tmp_path / "2", lambda: write(spec.workspace, {"second": "2"}))
        assert second["workspace_status"].read_text() == "A\tsecond\n"
        assert (
            await turn(environment, tmp_path / "3", lambda: write(spec.workspace, {"ignored.log": "x"})) == {}
        )
        assert await turn(environment, tmp_path / "4", lambda: None) == {}
    assert not (tmp_path / "4").exists()


async def test_nothing_planted_runs_and_the_index_is_left_alone(spec, tmp_path):
    work, marker = spec.workspace, tmp_path / "ran"
    write(work, {"inner/file": "1\n"})
    commit(work / "inner")
    commit(work)
    index = (work / ".git/index").read_bytes()
    trap = tmp_path / "trap"
    write(tmp_path, {"trap": f"#!/bin/sh\ntouch {marker}\n"})
    trap.chmod(0o755)

    def plant():
        for repository in (work, work / "inner"):
            for key in ("core.fsmonitor", "diff.external", "diff.x.textconv", "filter.x.clean", "core.pager"):
                git(repository, "config", key, trap)
            (repository / ".git/hooks").mkdir(exist_ok=True)
            (repository / ".git/hooks/post-index-change").symlink_to(trap)
            write(repository, {".gitattributes": "* filter=x diff=x\n"})
        write(work, {"inner/file": "2\n"})

    async with open_environment(spec) as environment:
        artifacts = await turn(environment, tmp_path / "turn", plant)
    async with open_environment(spec) as resumed:
        assert await turn(resumed, tmp_path / "later", lambda: write(work, {"a.txt": "b\n"}))
    assert "M\tinner/file\n" in artifacts["workspace_status"].read_text()
    assert not marker.exists()
    assert (work / ".git/index").read_bytes() == index


async def test_a_folder_swapped_for_a_symlink_brings_in_nothing_from_outside(spec, tmp_path):
    write(tmp_path, {"outside/file": STATE, "repo/work/src/file": "mine\n"})
    commit(spec.workspace)

    def swap():
        shutil.rmtree(spec.workspace / "src")
        (spec.workspace / "src").symlink_to(tmp_path / "outside")

    async with open_environment(spec) as environment:
        artifacts = await turn(environment, tmp_path / "turn", swap)
    assert artifacts["workspace_status"].read_text() == "A\tsrc\nD\tsrc/file\n"


async def test_a_patch_that_cannot_be_made_is_a_warning(spec, tmp_path, monkeypatch):
    monkeypatch.setattr(tree, "MAX_ENTRIES", 2)
    async with open_environment(spec) as environment:
        changes = await changes_of(
            environment, tmp_path / "turn", lambda: write(spec.workspace, {"a.txt": "b\n"})
        )
    assert changes.artifacts == []
    assert changes.warnings[0].startswith("No workspace_patch was made")


async def test_no_snapshot_is_taken_for_reading(spec, tmp_path):
    commit(spec.workspace)
    async with open_environment(spec) as environment:
        environment.record_turn(tmp_path / "turn", asyncio.get_running_loop().create_future(), Redactor())
        async with environment.tool_call("read_file"):
            assert not spec.scratch.exists()
