"""What holds for every provider that has a shell."""

import ast
import asyncio
import re
import sys
import tracemalloc

import pytest

from deephost_adapter.environments import open_environment
from deephost_adapter.environments.guest import sources
from tests.environments.support import Sleeper, spec_for, write

MIB = 1 << 20


@pytest.fixture
def run(environment):
    return environment.backend.aexecute


async def test_output_and_exit_codes(run):
    for command, output, exit_code in [
        ("echo err >&2; printf out; exit 3", "out\nerr\n", 3),
        ("echo out; echo err >&2", "out\nerr\n", 0),
        (r"printf 'caf\xe9 \xc3\xa9'", r"caf\xe9 é", 0),
        ("cat; read line; echo $?", "1\n", 0),
        ("echo so far; kill -TERM $$", "so far\n", 143),
        ("kill -KILL 0", "", 137),
        ("yes | head -1", "y\n", 0),
        ("exit 124", "", 124),
        ("ls /proc/self/fd | wc -l", "4\n", 0),
        ("kill $PPID; echo still watched", "still watched\n", 0),
    ]:
        result = await run(command)
        assert (result.output, result.exit_code, result.truncated) == (output, exit_code, False), command


async def test_a_command_that_cannot_start_says_why(run):
    for command, cause in [("echo \0", "null byte"), (": " + "x" * 200_000, "too long")]:
        result = await run(command)
        assert result.exit_code == 126
        assert cause in result.output


async def test_output_is_capped_as_it_arrives(run):
    exact = await run(f"head -c {MIB} /dev/zero")
    assert (len(exact.output), exact.truncated) == (MIB, False)
    tracemalloc.start()
    try:
        flood = await run("head -c 500000000 /dev/zero; grep VmHWM /proc/$PPID/status >&2")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    start, note, end, runner_memory = flood.output.splitlines()
    assert note == f"[{500_000_000 - MIB:,} bytes of output are left out here.]"
    assert (len(start + end), flood.truncated, flood.exit_code) == (MIB, True, 0)
    assert int(runner_memory.split()[1]) < 40_000
    assert peak < 8 * MIB


async def test_long_output_keeps_its_start_and_its_end_in_whole_lines(run):
    result = await run("seq -f 'test %g passed' 200000; echo FAILED test_last")
    lines = result.output.splitlines()
    assert (lines[0], lines[-1], result.truncated) == ("test 1 passed", "FAILED test_last", True)
    (note,) = (line for line in lines[:-1] if not re.fullmatch(r"test \d+ passed", line))
    assert "left out" in note


async def test_a_timeout_kills_the_whole_tree_and_keeps_the_output(run, sleeper):
    running = asyncio.ensure_future(run(f"echo so far; {sleeper.escaping}", timeout=1))
    await sleeper.reaches(3)
    result = await running
    assert (result.output, result.exit_code) == ("The command timed out after 1 seconds.\nso far\n", 124)
    assert sleeper.count() == 0


async def test_cancel_kills_the_tree_but_not_an_earlier_server_and_stop_kills_that(spec, sleeper):
    server = Sleeper()
    async with open_environment(spec) as environment:
        assert (await environment.backend.aexecute(f"setsid {server} &")).exit_code == 0
        running = asyncio.ensure_future(environment.backend.aexecute(sleeper.escaping))
        await sleeper.reaches(3)
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running
        assert (sleeper.count(), server.count()) == (0, 1)
    assert server.count() == 0


async def test_a_server_that_prints_a_lot_is_still_there_next_turn(environment, run, tmp_path):
    serve = "while read word < in; do head -c 3000000 /dev/zero && echo $word > out; done"
    await environment.before_tool()
    assert (await run(f"mkfifo in out; {serve} &")).exit_code == 0
    await environment.end_turn(tmp_path / "turn")
    await environment.begin_turn()
    assert (await run("echo ping > in; cat out", timeout=20)).output == "ping\n"


async def test_commands_run_side_by_side(run):
    await run("mkfifo meet")
    results = await asyncio.gather(run("cat meet", timeout=20), run("echo hello > meet", timeout=20))
    assert [result.output for result in results] == ["hello\n", ""]


async def test_commands_get_the_named_variables_and_no_key(provider, tmp_path, monkeypatch):
    for name in ("OPENAI_API_KEY", "AMBIENT"):
        monkeypatch.setenv(name, "withheld-value")
    monkeypatch.setenv("PASSED", "a b")
    names = ["PASSED", "UNSET", "OPENAI_API_KEY"]
    model = {"provider": "openai", "model": "m"}
    spec = spec_for(tmp_path, provider, model=model, env={"GIVEN": "$(x) 'é'"}, env_names=names)
    async with open_environment(spec) as environment:
        run = environment.backend.aexecute
        assert (await run('test -d "$HOME" && echo "$PASSED|$GIVEN"')).output == "a b|$(x) 'é'\n"
        everything = (await run("env; cat /proc/$PPID/environ")).output
    assert "withheld-value" not in everything
    assert "B3OS_API_KEY" not in everything


async def test_skill_scripts_run_and_commands_start_in_the_workspace(environment, run):
    result = await run(f"{environment.skill_path('greet')}/hello.sh; pwd")
    assert result.output == f"hello from the skill\n{environment.workspace_path('.')}\n"
    assert environment.workspace_path(".") in environment.instructions


async def test_workspace_modules_do_not_break_the_file_tools(spec):
    write(spec.workspace, dict.fromkeys(["json.py", "base64.py", "socket.py"], "raise SystemExit(9)\n"))
    async with open_environment(spec) as environment:
        result = await environment.backend.aread(environment.workspace_path("json.py"))
    assert "SystemExit" in result.file_data["content"]


async def test_file_errors_come_back_for_each_file_in_order(environment):
    at = environment.workspace_path
    uploads = [
        (at("new/a"), b"\xff"),
        ("relative", b""),
        (at("\0"), b""),
        ("/" + "x" * 4096, b""),
        (at("new"), b""),
    ]
    errors = [result.error for result in await environment.backend.aupload_files(uploads)]
    assert errors == [None, "invalid_path", "invalid_path", "invalid_path", "is_directory"]
    results = await environment.backend.adownload_files([at("missing"), at("new/a"), at("new")])
    assert [result.error or result.content for result in results] == [
        "file_not_found",
        b"\xff",
        "is_directory",
    ]


async def test_offloaded_results_are_kept_by_the_host(environment, spec):
    path = f"{environment.backend.artifacts_root}/large_tool_results/1"
    assert (await environment.backend.awrite(path, "long")).error is None
    assert (spec.offload / "large_tool_results/1").read_text() == "long"
    assert "long" in (await environment.backend.aread(path)).file_data["content"]


@pytest.mark.parametrize("program", ["archive", "runner", "files.tools"])
def test_programs_for_the_sandbox_are_written_for_python_3_8(program):
    modules = sources(program)
    tree = ast.parse("\n".join(modules.values()), feature_version=(3, 8))
    imported = {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    imported |= {
        alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names
    }
    imported -= {f"deephost_adapter.environments.guest.{name}" for name in modules}
    assert {name.partition(".")[0] for name in imported} <= sys.stdlib_module_names
