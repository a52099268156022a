"""Tasks on real hosts: isolation, turns, checks and what comes back."""

import asyncio
import threading

import pytest

from deephost import RunResult
from tests.batch.support import by_id, numbered, patch_of, write_lines
from tests.support.configs import KEY, deepagents, subagent, write_skill
from tests.support.model_server import Reply, call, hang
from tests.support.programs import git
from tests.support.waiting import is_running, until


async def test_each_task_has_its_own_runtime_and_copy(fabric, config, workspace, tmp_path, temporary):
    (workspace / "notes").write_text("start\n")
    (tmp_path / "other").mkdir()
    (tmp_path / "other/notes").write_text("other\n")
    tasks = [
        {"id": "../../up", "input": ["$ echo a >> notes", "$ echo b >> notes"], "metadata": {"k": [1]}},
        {"id": "/own", "input": "$ cat notes", "workspace": "other"},
        {"id": 3, "input": "$ cat notes"},
    ]
    results = await by_id(fabric.batch(config, tasks, base_dir=tmp_path, concurrency=2))

    talk = results["../../up"]
    assert isinstance(talk, RunResult)
    assert (talk.passed, talk.check, talk.attempts, talk.task_metadata) == (True, None, 1, {"k": [1]})
    assert (talk.usage.model_calls, talk.output.usage["total_tokens"], len(talk.output.calls)) == (4, 60, 6)
    assert patch_of(talk).endswith(b" start\n+a\n+b\n")
    assert results["/own"].output.response.startswith("other\n")
    assert results[3].output.response.startswith("start\n\n")
    assert (workspace / "notes").read_text() == "start\n"
    assert len({result.runtime_id for result in results.values()}) == 3
    assert not any(is_running(result.metadata["host_pid"]) for result in results.values())
    assert not list(temporary.iterdir())
    kept = [path for path in (tmp_path / "artifacts/tasks").rglob("*") if path.is_file()]
    assert kept == [tmp_path / "artifacts/tasks" / talk.runtime_id / "workspace.patch"]


async def test_a_copy_holds_no_state_tasks_or_enclosing_repository(fabric, config, workspace, tmp_path):
    git(tmp_path, "init")
    config["runtime"]["artifacts"] = str(workspace / "state")
    for name in ("state", ".deephost", "source"):
        (workspace / name).mkdir()
    tasks = write_lines(workspace / "tasks.jsonl", [{"id": 1, "input": "$ ls -A; git status -s 2>&1"}])
    results = await by_id(fabric.batch(config, tasks, out=workspace / "results.jsonl"))
    assert results[1].output.response.startswith("source\nfatal: not a git repository")


async def test_skills_and_memory_follow_the_copy(fabric, config, model, workspace, tmp_path):
    write_skill(tmp_path / "skills/review", "Reviews with care.")
    (workspace / "AGENTS.md").write_text("Prefer tabs.")
    write_skill(tmp_path / "more/count", "Counts the lines.")
    harness = deepagents(memory=["workspace/AGENTS.md"], subagents=[subagent("helper", skills=["more"])])
    config |= {"skills": {"paths": ["skills"]}, "harness": harness}
    model.will(call("task", description="Count.", subagent_type="helper"))
    await by_id(fabric.batch(config, numbered(1), base_dir=tmp_path))
    assert "Reviews with care." in model.requests[0].system
    assert "Prefer tabs." in model.requests[0].system
    assert "Counts the lines." in model.requests[1].system


async def test_checks_run_in_a_new_sandbox(fabric, config, workspace):
    config["environment"] |= {"provider": "bubblewrap", "settings": {"command_timeout_seconds": 1}}
    (workspace / "leak").write_text(KEY)
    tasks = [
        {
            "id": "pass",
            "input": "$ touch /tmp/private made",
            "check": "test -e made -a ! -e /tmp/private && touch litter",
        },
        {"id": "fail", "input": "hello", "check": "seq 20000; cat leak; exit 3"},
        {"id": "hang", "input": "hello", "check": "sleep 600"},
    ]
    batch = fabric.batch(config, tasks)
    results = await by_id(batch)
    assert {
        name: (result.passed, result.status, result.check.exit_code) for name, result in results.items()
    } == {
        "pass": (True, "succeeded", 0),
        "fail": (False, "succeeded", 3),
        "hang": (False, "succeeded", 124),
    }
    assert b"made" in patch_of(results["pass"])
    assert b"litter" not in patch_of(results["pass"])
    assert results["fail"].check.output.endswith("20000\n[redacted]")
    assert len(results["fail"].check.output) < 17_000
    assert (batch.summary.passed, batch.summary.failures) == (1, {"check_failed": 2})


async def test_tasks_run_at_once_up_to_the_limit(fabric, config, model):
    gate = threading.Event()
    model.otherwise = lambda request: Reply("done", gate=gate)
    running = asyncio.create_task(by_id(fabric.batch(config, numbered(4), concurrency=3)))
    await until(lambda: len(model.requests) == 3)
    assert sorted(request.last for request in model.requests) == ["task 0", "task 1", "task 2"]
    gate.set()
    assert sorted(await running) == [0, 1, 2, 3]


async def test_leaving_the_loop_stops_turns_and_checks(fabric, config, model, tmp_path, temporary):
    gate, pid_file = threading.Event(), tmp_path / "pid"
    replies = {"quick": Reply("done", gate=gate), "slow": hang(), "checked": "done"}
    model.otherwise = lambda request: replies[request.last]
    tasks = [{"id": name, "input": name, "check": "true"} for name in [*replies, "never"]]
    tasks[2]["check"] = f"echo $$ > {pid_file}; sleep 600"

    async def take_one():
        async for result in fabric.batch(config, tasks, concurrency=3):
            return result
        return None

    taking = asyncio.create_task(take_one())
    pid = int(await until(lambda: len(model.requests) == 3 and pid_file.exists() and pid_file.read_text()))
    gate.set()
    assert (await taking).id == "quick"
    await until(lambda: not is_running(pid) and not list(temporary.iterdir()))
    assert len(model.requests) == 3


def test_a_program_that_ends_mid_batch_leaves_nothing(fabric, config, model, temporary, caplog):
    model.otherwise = lambda request: "done" if request.last == "task 0" else hang()
    batch = fabric.batch(config, numbered(5), concurrency=3)

    async def fail_at_the_first_result():
        async for result in batch:
            raise LookupError(result.id)

    with pytest.raises(LookupError, match="0"):
        asyncio.run(fail_at_the_first_result())
    assert not caplog.records
    assert not list(temporary.iterdir())
