"""What a real project needs of a sandbox: a setup command, its own path, writable folders and a git author."""

import os
import subprocess
import sys

import pytest

from deephost import FabricError
from deephost.resolve.checks.environment import check_environment
from deephost_adapter.agent.failures import TurnFailure
from deephost_adapter.environments import open_environment
from tests.environments.support import STATE, need_bubblewrap, plan_for, spec_for, write
from tests.environments.test_bubblewrap import outputs
from tests.support.configs import tool_results
from tests.support.model_server import call


def bubblewrap(base, **settings):
    need_bubblewrap()
    return spec_for(base, "bubblewrap", settings=settings)


def problems(base, **settings):
    need_bubblewrap()
    checks = check_environment(plan_for(base, "bubblewrap", settings=settings))
    return "\n".join(str(check) for check in checks if check.status != "pass")


async def test_setup_runs_once_in_the_workspace_with_the_commands_variables(provider, tmp_path):
    spec = spec_for(tmp_path, provider, env={"WORD": "ready"}, settings={"setup": "echo $WORD >> log"})
    async with open_environment(spec) as environment:
        await environment.begin_turn()
        assert (await environment.backend.aexecute("cat log")).output == "ready\n"


async def test_a_failed_setup_fails_the_start_with_its_output_and_no_secret(fabric, config):
    setup = "echo no such package, $PIP_TOKEN; exit 3"
    config["environment"].update(
        provider="shell", env={"PIP_TOKEN": "t0ken-12345"}, settings={"setup": setup}
    )
    with pytest.raises(
        FabricError, match=r"setup ended with exit code 3:\sno such package, \[redacted]"
    ) as e:
        await fabric.start_runtime(config)
    assert e.value.code == "sandbox_unavailable"


async def test_a_replacement_is_set_up_too_and_is_not_used_until_that_succeeds(tmp_path):
    spec = bubblewrap(tmp_path, setup="test ! -e broken && echo ready > /tmp/state")
    async with open_environment(spec) as environment:
        (spec.workspace / "broken").touch()
        environment._machine._process.kill()
        with pytest.raises(TurnFailure):
            while True:
                await environment.backend.aexecute("true")
        for _ in range(2):
            with pytest.raises(TurnFailure, match="setup ended with exit code 1"):
                await environment.begin_turn()
        (spec.workspace / "broken").unlink()
        await environment.begin_turn()
        assert (await environment.backend.aexecute("cat /tmp/state")).output == "ready\n"


async def test_a_projects_own_virtual_environment_works_at_its_real_path(fabric, config, model, workspace):
    need_bubblewrap()
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", workspace / ".venv"], check=True)
    write(workspace, {".venv/bin/tool": f"#!{workspace}/.venv/bin/python\nimport sys\nprint(sys.prefix)\n"})
    (workspace / ".venv/bin/tool").chmod(0o755)
    config["environment"].update(provider="bubblewrap", settings={"real_path": True})
    model.will(
        call("execute", command=f".venv/bin/tool; ls {workspace.parent}"),
        call("write_file", file_path="a.txt", content="x"),
    )
    result = await fabric.run(config, input="go")
    assert tool_results(result)[0].startswith(f"{workspace}/.venv\nworkspace\n")
    assert (workspace / "a.txt").read_text() == "x"
    assert f"Your workspace is {workspace}." in model.requests[0].system


async def test_state_stays_hidden_at_the_real_path_and_in_a_writable_folder(tmp_path):
    spec = bubblewrap(tmp_path, real_path=True, writable_paths=["."])
    (seen,) = await outputs(spec, f"grep -r 'private stat[e]' {tmp_path}; mv var moved; touch ../made")
    assert STATE not in seen
    assert (spec.workspace / "var").exists() and (tmp_path / "made").exists()


async def test_a_scratch_path_is_writable_and_not_on_this_machine(tmp_path):
    spec = bubblewrap(tmp_path, scratch_paths=["/scratch-of-test"])
    assert await outputs(spec, "cd /scratch-of-test && touch a && ls") == ["a\n"]
    assert not (tmp_path / "/scratch-of-test").exists()


async def test_the_setting_of_the_inner_path_holds(tmp_path):
    write(tmp_path, {"cache/kept/a": "", "tools/scratch/a": ""})
    spec = bubblewrap(
        tmp_path, writable_paths=["cache", "tools/scratch"], read_only_paths=["cache/kept", "tools"]
    )
    await outputs(spec, f"cd {tmp_path}; touch cache/new cache/kept/new tools/new tools/scratch/new")
    made = {str(path.parent.relative_to(tmp_path)) for path in tmp_path.rglob("new")}
    assert made == {"cache", "tools/scratch"}


def test_paths_that_would_undo_the_sandbox_are_refused(tmp_path):
    write(tmp_path, {"work/var/state/a": "", "cache/a": "", "private/a": ""})
    (tmp_path / "cache/link").symlink_to(tmp_path / "private")
    assert problems(tmp_path, writable_paths=["cache"]) == ""
    assert "does not exist" in problems(tmp_path, writable_paths=["missing"])
    assert "cannot be shown" in problems(tmp_path, writable_paths=["work/var/state"])
    assert "cannot be made writable" in problems(tmp_path, writable_paths=["/etc"])
    assert "by a symlink" in problems(tmp_path, writable_paths=["cache"], read_only_paths=["cache/link"])


def test_an_interpreter_that_is_not_shown_is_named(tmp_path):
    write(tmp_path, {"pythons/3.13/bin/python": "", "work/.venv/bin/activate": ""})
    os.symlink(tmp_path / "pythons/3.13/bin/python", tmp_path / "work/.venv/bin/python")
    assert f"Add {tmp_path}/pythons/3.13 to read_only_paths" in problems(tmp_path, real_path=True)
    assert problems(tmp_path, real_path=True, read_only_paths=["pythons"]) == ""


@pytest.mark.parametrize("provider", ["bubblewrap", "b3os"], indirect=True)
async def test_git_has_an_author_unless_the_repository_names_one(spec):
    commit = "git commit -q --allow-empty -m x && git log -1 --format=%ae"
    own = "git config user.name Ada && git config user.email ada@example.com"
    assert await outputs(spec, f"git init -q -b main && {commit}", f"{own} && {commit}") == [
        "agent@deephost.invalid\n",
        "ada@example.com\n",
    ]
