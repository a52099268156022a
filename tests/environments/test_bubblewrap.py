"""What a bubblewrap sandbox keeps from the agent."""

import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from deephost import FabricError
from deephost_adapter.agent.failures import TurnFailure
from deephost_adapter.environments import bubblewrap, open_environment
from deephost_adapter.environments.files.tools import FileTools
from tests.environments.support import STATE, need_bubblewrap, spec_for, write


@pytest.fixture(autouse=True)
def provider():
    need_bubblewrap()
    return "bubblewrap"


async def outputs(spec, *commands):
    async with open_environment(spec) as environment:
        return [(await environment.backend.aexecute(command)).output for command in commands]


@pytest.mark.parametrize("is_subfolder", [False, True])
async def test_versions_of_workspace_and_skill_files_cost_no_process(spec, monkeypatch, is_subfolder):
    write(spec.workspace, {"f": "one\n"})
    if is_subfolder:
        for command in (["init", "-q"], ["add", str(spec.workspace / "f")]):
            subprocess.run(["git", *command], cwd=spec.workspace.parent, check=True)
    async with open_environment(spec) as environment:
        files = environment.backend.default
        await environment.backend.aexecute("echo two > /tmp/g; ln -s /tmp/g link")
        asked = ["/workspace/f", "/workspace/missing", "/skills/greet/SKILL.md"]
        in_sandbox = await FileTools.aversions(files, asked)
        linked = await files.aversions(["/workspace/link"])
        assert linked == await files.aversions(["/tmp/g"]) == {"/tmp/g": "4:96170874"}
        monkeypatch.setattr(files, "execute", lambda *_: pytest.fail("a process was started"))
        assert await files.aversions(list(in_sandbox)) == in_sandbox
        assert [bool(version) for version in in_sandbox.values()] == [True, False, True]


async def test_only_the_workspace_and_temporary_folders_are_writable(spec):
    folders = "/ /usr /usr/bin /etc /dev /run /skills /skills/greet /workspace /tmp /dev/shm $HOME"
    writable, kernel = await outputs(
        spec,
        f"for folder in {folders}; do touch $folder/probe 2>/dev/null && echo $folder; done",
        "test -w /proc/sys/kernel/hostname || echo read-only",
    )
    assert writable.split() == ["/workspace", "/tmp", "/dev/shm", "/tmp/home"]
    assert kernel == "read-only\n"
    assert (spec.workspace / "probe").exists()


async def test_home_other_processes_and_capabilities_are_out_of_reach(spec, tmp_path):
    # Without a system Python, the folders that lead to the host's own are there, though empty.
    homes = f"{Path.home()} /home" if os.path.exists(bubblewrap.SYSTEM_PYTHON) else ""
    seen, processes, capabilities = await outputs(
        spec,
        f"ls -d {homes} {tmp_path} /etc/shadow 2>/dev/null",
        "echo /proc/[0-9]*",
        "grep -E 'Cap(Eff|Prm|Bnd)|NoNewPrivs' /proc/self/status",
    )
    assert seen == ""
    assert len(processes.split()) <= 4
    assert [int(line.split()[1], 16) for line in capabilities.splitlines()] == [0, 0, 0, 1]


async def test_state_in_the_workspace_cannot_be_read_changed_or_moved(spec):
    write(spec.workspace, {".deephost/other/log": STATE})
    async with open_environment(spec) as environment:
        files = environment.backend
        found = await files.aexecute(f"ln -s {spec.plan.artifacts} link; grep -R '{STATE}' . 2>/dev/null")
        assert found.output == ""
        assert (await files.aread("/workspace/var/state/runtime-1/record.json")).error
        assert (await files.awrite("/workspace/var/state/new", "x")).error
        for command in (
            "mv var moved",
            "mv var/state var/moved",
            "rm -rf var",
            "rm -rf .deephost",
            "umount var/state",
        ):
            assert (await files.aexecute(command)).exit_code != 0, command
        assert (await files.awrite("/workspace/var/beside", "x")).error is None
    assert (spec.plan.artifacts / "runtime-1/record.json").read_text() == STATE
    assert (spec.workspace / ".deephost/other/log").read_text() == STATE


async def test_transfers_follow_symlinks_only_inside_the_sandbox(environment, tmp_path):
    write(tmp_path, {"outside.txt": STATE})
    await environment.backend.aexecute(f"ln -s {tmp_path}/outside.txt link; mkfifo pipe")
    link, pipe = await environment.backend.adownload_files(["/workspace/link", "/workspace/pipe"])
    assert (link.error, pipe.content) == ("file_not_found", None)
    results = await environment.backend.aupload_files([("/workspace/link", b"x"), ("/usr/new", b"x")])
    assert [result.error for result in results] == ["file_not_found", "permission_denied"]
    assert (tmp_path / "outside.txt").read_text() == STATE


@pytest.mark.parametrize("network", [False, True])
async def test_the_network_is_off_unless_asked_for(tmp_path, network):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"(: > /dev/tcp/127.0.0.1/{server.getsockname()[1]}) 2>/dev/null && echo reached"
        [output] = await outputs(spec_for(tmp_path, "bubblewrap", settings={"network": network}), connect)
    assert output == ("reached\n" if network else "")


async def test_read_only_paths_are_shown_without_the_state_in_them(tmp_path):
    write(tmp_path, {"data/table.csv": "1,2\n"})
    spec = spec_for(tmp_path, "bubblewrap", artifacts="data/state", settings={"read_only_paths": ["data"]})
    content, refusal = await outputs(spec, f"grep -rh . {tmp_path}/data", f"touch {tmp_path}/data/new")
    assert content == "1,2\n"
    assert "Read-only" in refusal


async def test_the_memory_limit_holds(tmp_path):
    small, large, file = await outputs(
        spec_for(tmp_path, "bubblewrap", settings={"memory_mb": 64}),
        "python -c 'print(len(bytearray(1 << 20)))'",
        "ulimit -d unlimited; python -c 'bytearray(100 << 20)'",
        "head -c 70M /dev/zero > /tmp/big",
    )
    assert small == "1048576\n"
    assert "MemoryError" in large
    assert "No space left" in file


AS_ANOTHER_USER = """
import asyncio, os, pathlib, sys
from deephost_adapter.environments import bubblewrap
from tests.environments.test_bubblewrap import outputs, spec_for

async def main(base):
    # A first run loads every module while this interpreter's own files can still be read.
    await outputs(spec_for(base / "first", "bubblewrap"), "true")
    if os.getuid() == 0:
        os.setgid(65534)
        os.setuid(65534)
    spec = spec_for(base / "second", "bubblewrap", settings={"max_processes": 20})
    spawn = "import subprocess; [subprocess.Popen(['sleep', '9']) for _ in range(40)]"
    print(*await outputs(spec, "id -u; touch made && /skills/greet/hello.sh", f'python -c "{spawn}"'))

asyncio.run(main(pathlib.Path(sys.argv[1])))
"""


def test_it_works_for_a_user_who_is_not_root_and_limits_their_processes():
    with tempfile.TemporaryDirectory() as base:
        os.chmod(base, 0o777)
        command = [sys.executable, "-c", AS_ANOTHER_USER, base]
        done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.stdout.startswith(f"{os.getuid() or 65534}\nhello from the skill\n"), done.stderr
    assert "Resource temporarily unavailable" in done.stdout


async def test_without_a_system_python_the_hosts_own_is_shown(spec, monkeypatch):
    monkeypatch.setattr(bubblewrap, "SYSTEM_PYTHON", "/usr/bin/no-such-python")
    [version] = await outputs(spec, "python -c 'import sys; print(sys.version)'")
    assert version.strip() == sys.version


async def test_a_killed_sandbox_fails_the_turn_and_is_replaced(environment, tmp_path):
    sandbox = psutil.Process(int(environment.backend.default.id.removeprefix("process-")))
    sandbox.children()[0].kill()
    with pytest.raises(TurnFailure) as failure:
        await environment.backend.aexecute("true")
    assert (
        failure.value.error.code
        == (await environment.end_turn(tmp_path / "turn")).error.code
        == "sandbox_lost"
    )
    await environment.begin_turn()
    assert (await environment.backend.aexecute("echo back")).output == "back\n"


async def test_a_sandbox_that_cannot_be_made_never_becomes_a_plain_shell(spec, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    with pytest.raises(FabricError, match="apt install bubblewrap") as missing:
        await outputs(spec, "true")
    write(tmp_path, {"bin/bwrap": "#!/bin/sh\necho 'bwrap: not permitted' >&2; exit 1"})
    (tmp_path / "bin/bwrap").chmod(0o755)
    with pytest.raises(FabricError, match="bwrap: not permitted") as forbidden:
        await outputs(spec, "true")
    assert missing.value.code == forbidden.value.code == "sandbox_unavailable"
