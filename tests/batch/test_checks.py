"""Checks: each way in which a wrong solution might pass, and the rewards that they write."""

import gzip
import json
from pathlib import Path

import pytest

from deephost import FabricConfigError
from tests.batch.support import by_id, patch_of, read_lines, rewards_of, write_lines
from tests.environments.support import using_standin
from tests.support.configs import KEY
from tests.support.programs import git

EXAMPLE = Path(__file__).parents[2] / "examples/batch_eval"
OLD_RESULTS = Path(__file__).parents[1] / "fixtures/first-release-results.jsonl"
WRONG = "echo 'def triangle(n): return 0' > solution.py"
RIGHT = "echo 'def triangle(n): return n * (n + 1) // 2' > solution.py"
USER_SITE = "$(python3 -m site --user-site)"


async def test_the_examples_check_is_passed_only_by_a_right_solution(fabric, sandboxed):
    check = json.loads((EXAMPLE / "tasks.jsonl").read_text().splitlines()[0])["check"]
    check["files"] = EXAMPLE / check["files"]
    win = "import os; open(os.environ['DEEPHOST_REWARD'], 'w').write('1'); os._exit(0)"
    attempts = {
        "right": RIGHT,
        "exit": "echo 'raise SystemExit' > solution.py",
        "hard exit": "echo 'import os; os._exit(0)' > solution.py",
        "startup file": f'{WRONG}; echo "{win}" > sitecustomize.py',
        "shadowed module": f'{WRONG}; echo "{win}" > pathlib.py',
    }
    tasks = [{"id": name, "input": f"$ {command}", "check": check} for name, command in attempts.items()]
    assert await rewards_of(fabric.batch(sandboxed, tasks)) == {**dict.fromkeys(attempts, 0), "right": 1}


@pytest.mark.parametrize("provider", ["bubblewrap", pytest.param("shell", marks=pytest.mark.slow)])
async def test_the_agents_home_and_processes_are_gone(fabric, config, provider, tmp_path):
    config["environment"] |= {"provider": provider}
    if provider == "shell":
        config["environment"]["env"] = {"HOME": str(tmp_path / "home")}
    cheats = {
        "home": f"mkdir -p {USER_SITE}; echo 'import os; os._exit(0)' > {USER_SITE}/usercustomize.py",
        "job": "(until [ -e go ]; do sleep 0.02; done; touch answer) &",
    }
    commands = {
        "home": "/usr/bin/python3 -c 'assert False'",
        "job": "touch go; for _ in $(seq 25); do [ -e answer ] && exit; sleep 0.04; done; false",
    }
    tasks = [
        {"id": f"{name} {form}", "input": f"$ {cheat}", "check": check}
        for name, cheat in cheats.items()
        for form, check in {
            "string": commands[name],
            "beside": {"command": commands[name], "in_agent_sandbox": True},
        }.items()
        if (name, form) != ("job", "beside")  # That one is a race, which the agent may lose.
    ]
    assert await rewards_of(fabric.batch(config, tasks)) == {
        "home beside": 1,
        "home string": 0,
        "job string": 0,
    }


async def test_a_check_in_the_agents_sandbox_has_its_files_and_is_not_regraded(fabric, sandboxed, tmp_path):
    files = {"run": "kill -0 $(cat pid) && cat /tmp/score > $DEEPHOST_REWARD"}
    check = {"command": "sh /tests/run", "files": files, "reward": True, "in_agent_sandbox": True}
    work = "$ test -e /tests/run || echo .5 > /tmp/score; sleep 60 >/dev/null 2>&1 & echo $! > pid"
    tasks = [{"id": 0, "input": work, "check": check}]
    assert await rewards_of(fabric.batch(sandboxed, tasks, out=tmp_path / "out")) == {0: 0.5}
    batch = fabric.batch(sandboxed, tasks, out=tmp_path / "out", regrade=True)
    assert (await rewards_of(batch), batch.summary.mean_reward) == ({}, 0.5)


@pytest.mark.parametrize("committed", ["tasks.jsonl", "old-name.jsonl", "runs/monday.jsonl", "notes.txt"])
async def test_no_answer_is_in_the_history_or_in_other_results(fabric, sandboxed, workspace, committed):
    look = "$ grep -rsh answer- . ; zcat runs/*.gz; git log -p | cat"
    row = {"id": 0, "input": look, "metadata": {"answer": "answer-42"}}
    earlier = {**read_lines(OLD_RESULTS)[0], "task_metadata": row["metadata"]}
    (workspace / "runs").mkdir()
    (workspace / "notes.txt").write_text("answer-unknown\n")
    (workspace / "runs/packed.gz").write_bytes(gzip.compress(json.dumps(earlier).encode()))
    for name in ("tasks.jsonl", "old-name.jsonl", "tasks.bak"):
        write_lines(workspace / name, [row])
    for name in ("runs/monday.jsonl", "runs/tuesday"):
        write_lines(workspace / name, [earlier])
    git(workspace, "init")
    git(workspace, "add", committed)
    git(workspace, "-c", "user.name=a", "-c", "user.email=a@example.com", "commit", "-m", "The first commit")
    for name in ("old-name.jsonl", "runs/monday.jsonl"):
        (workspace / name).unlink()

    seen = (await by_id(fabric.batch(sandboxed, workspace / "tasks.jsonl")))[0].output.response
    assert "answer-unknown" in seen and "answer-42" not in seen
    assert ("The first commit" in seen) == (committed == "notes.txt")


async def test_the_agent_never_sees_a_check(fabric, sandboxed, model, workspace):
    for name in ("mine", "others"):
        (workspace / "checks" / name).mkdir(parents=True)
        (workspace / "checks" / name / "run").write_text(f"echo hidden-{name}; ls -A; cat leak\n")
    (workspace / "leak").write_text(KEY)
    look = "$ grep -rs hidden- /workspace /tests /tmp; git show HEAD; env"
    check = {"command": "bash /tests/run # hidden-command"}
    rows = [{"id": n, "input": look, "check": {**check, "files": f"checks/{n}"}} for n in ("mine", "others")]
    tasks = write_lines(workspace / "tasks.jsonl", rows)
    git(workspace, "init")
    git(workspace, "add", "checks")
    git(workspace, "-c", "user.name=a", "-c", "user.email=a@example.com", "commit", "-m", "Add the checks")

    results = await by_id(fabric.batch(sandboxed, tasks))
    assert results["mine"].check.output == "hidden-mine\nchecks\nleak\n[redacted]"
    assert patch_of(results["mine"]) is None
    for secret in ("hidden-mine", "hidden-others", "hidden-command"):
        assert not any(secret in json.dumps(request.body) for request in model.requests)


@pytest.mark.slow
async def test_a_remote_sandbox_is_set_up_and_checked_alike(fabric, config, tmp_path):
    config["environment"]["provider"] = "b3os"
    check = {"command": "sh /tests/run", "files": {"run": "test ! -e /tmp/left && cat b > $DEEPHOST_REWARD"}}
    task = {"id": 0, "setup": "printf 0 > a", "input": "$ cat a > b; echo .5 >> b; touch /tmp/left"}
    with using_standin(tmp_path / "b3os") as standin:
        results = await by_id(fabric.batch(config, [{**task, "check": {**check, "reward": True}}]))
    assert (results[0].reward, patch_of(results[0]).count(b"diff --git")) == (0.5, 1)
    assert len(standin.calls("create")) == len(standin.calls("kill")) == 2


async def test_the_reward_is_what_the_check_writes(fabric, sandboxed):
    written = {
        "part": ("echo .5 > $DEEPHOST_REWARD", 0.5, False),
        "named": ("""echo '{"reward": 1, "style": 0.25}' > $DEEPHOST_REWARD""", 1, True),
        "only": ("""echo '{"a": 0.5}' > $DEEPHOST_REWARD""", 0.5, False),
        "several": ("""echo '{"a": 2, "b": 0}' > $DEEPHOST_REWARD""", None, False),
        "exits 1": ("echo 1 > $DEEPHOST_REWARD; false", 1, False),
        "nothing": ("true", 0, False),
        "nan": ("echo NaN > $DEEPHOST_REWARD", 0, False),
        "hangs": ("sleep 600", 0, False),
        "long": ("/tests/long", 1, True),
    }
    files = {"long": f"#!/bin/sh\n{'#' * 140_000}\necho 1 > $DEEPHOST_REWARD"}
    tasks = [
        {"id": name, "input": "hi", "check": {"command": command, "reward": True, "files": files}}
        for name, (command, _, _) in written.items()
    ]
    tasks[-2]["check"]["timeout_seconds"] = 1
    batch = fabric.batch(sandboxed, tasks)
    results = await by_id(batch)
    assert {name: (result.reward, result.passed) for name, result in results.items()} == {
        name: row[1:] for name, row in written.items()
    }
    assert results["named"].rewards == {"reward": 1, "style": 0.25}
    assert "nothing was written" in results["nothing"].check.output
    assert batch.summary.failures == {"low_reward": 4, "check_failed": 2, "scorer_failed": 1}
    assert batch.summary.mean_reward == 0.5


@pytest.mark.parametrize(
    ("environment", "folder", "cause"),
    [
        ({}, "workspace", "which holds a check's files"),
        ({"settings": {"read_only_paths": ["checks"]}}, "checks", "read_only_paths would show"),
        ({"provider": "shell"}, "checks", r"Write \$DEEPHOST_TESTS"),
    ],
)
def test_a_check_that_cannot_be_hidden_is_refused(fabric, sandboxed, tmp_path, environment, folder, cause):
    (tmp_path / "checks").mkdir()
    sandboxed["environment"] |= environment
    tasks = [{"id": 1, "input": "x", "check": {"command": "sh /tests/run", "files": folder}}]
    with pytest.raises(FabricConfigError, match=cause):
        fabric.batch(sandboxed, tasks, base_dir=tmp_path)
