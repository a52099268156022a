"""Real Ray clusters. Ray asks cloud metadata addresses, so it runs only in a network that has just loopback."""

import json
import os
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import pytest

from deephost import TaskResult
from tests.batch.support import by_id, patch_of, read_lines, write_lines
from tests.support.configs import write_skill
from tests.support.programs import NAMESPACES, skip_except_in_ci

pytestmark = pytest.mark.slow


@pytest.fixture
def project(config, tmp_path):
    folder = tmp_path / "project"
    write_skill(folder / "skills/review", "Reviews with care.")
    for name in ("shared", "own"):
        (folder / name).mkdir()
        (folder / name / "notes").write_text(f"{name}\n")
    config["environment"]["workspace"] = "shared"
    config |= {"skills": {"paths": ["skills"]}, "runtime": {}}
    (folder / "agent.json").write_text(json.dumps(config))
    return folder


@pytest.fixture
def run_scenario(project, tmp_path):
    path = f"{os.environ['PATH']}:/usr/sbin:/sbin"
    trial = subprocess.run(["env", f"PATH={path}", *NAMESPACES, "true"], capture_output=True, text=True)
    if trial.returncode or not find_spec("ray"):
        skip_except_in_ci(
            f"These tests need ray, unshare, ip and the right to make namespaces. {trial.stderr}"
        )
    (tmp_path / "home").mkdir()
    (tmp_path / "home/ray_bootstrap_config.yaml").write_text("{}\n")

    def run(name, seconds=110):
        with tempfile.TemporaryDirectory(dir="/tmp") as short:  # Ray's sockets need a short path.
            environ = {
                "PATH": path,
                "HOME": str(tmp_path / "home"),
                "TMPDIR": short,
                "PYTHONUNBUFFERED": "1",
                "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
                "RAY_USAGE_STATS_ENABLED": "0",
            }
            command = [*NAMESPACES, sys.executable, "-m", "tests.batch.ray_scenarios", name, project]
            subprocess.run(command, env=environ, cwd=Path(__file__).parents[2], check=True, timeout=seconds)
        return json.loads((project / "report").read_text())

    return run


def essence(result):
    messages = [(message["role"], message["content"]) for message in result.output.messages]
    check = result.check and (result.check.exit_code, result.check.output)
    artifacts = [artifact.name for artifact in result.artifacts.artifacts]
    return (
        result.status,
        result.passed,
        result.rewards,
        messages,
        check,
        result.usage,
        result.task_metadata,
        artifacts,
        result.recording and [len(thread.prompts) for thread in result.recording.threads.values()],
        patch_of(result),
    )


async def test_two_nodes_lose_one_and_still_match_the_local_engine(fabric, project, run_scenario):
    tasks = [
        {
            "id": 0,
            "input": ["$ echo a >> notes", "$ cat notes"],
            "check": "grep a notes",
            "metadata": {"k": 1},
        },
        {"id": 1, "input": "$ printf '\\0\\377' > binary", "workspace": "own", "check": "cat notes; false"},
        {"id": 2, "input": "$ rm notes", "workspace": "own"},
        {"id": 3, "input": "hello"},
    ]
    write_lines(project / "tasks", tasks)
    local = await by_id(fabric.batch(project / "agent.json", project / "tasks"))

    report = run_scenario("two_nodes")

    remote = [TaskResult.from_mapping(row) for row in read_lines(project / "ray")]
    assert sorted(result.id for result in remote) == [0, 1, 2, 3]
    assert {result.id: essence(result) for result in remote} == {key: essence(local[key]) for key in local}
    assert [local[key].passed for key in range(4)] == [True, False, True, True]
    (again,) = [result for result in remote if result.attempts > 1]
    assert [again.output.messages[0]["content"]] == report["held"]
    assert "worker_lost" in again.warnings[0]


@pytest.mark.timeout(300)  # Three batches, each of which loads the libraries anew.
async def test_checks_and_scorers_match_the_local_engine(fabric, project, run_scenario):
    (project / "shared/hidden").mkdir()
    (project / "shared/hidden/grade").write_text('echo "$(wc -l < notes)" > "$DEEPHOST_REWARD"')
    (project / "ray_judge.py").write_text(
        "def score(task, result, workspace):\n"
        "    return {'reward': result.reward / task.metadata['of'], 'files': len([*workspace.iterdir()])}\n"
    )
    check = {"command": "bash $DEEPHOST_TESTS/grade", "files": "shared/hidden", "reward": True}
    tasks = [
        {"id": 0, "input": "$ echo a >> notes", "check": check, "metadata": {"of": 2}},
        {
            "id": 1,
            "input": "hi",
            "check": check,
            "metadata": {"of": 4},
            "files": {"a": ""},
            "setup": "touch b",
        },
        {"id": 2, "input": "hi", "check": check, "metadata": {"of": 0}, "attachments": ["own/notes"]},
    ]
    write_lines(project / "tasks", tasks)
    local = await by_id(fabric.batch(project / "agent.json", project / "tasks", scorer="ray_judge:score"))
    assert [local[key].rewards for key in range(3)] == [
        {"reward": 1, "files": 1},
        {"reward": 0.25, "files": 3},
        {},
    ]

    report = run_scenario("scoring", seconds=200)

    remote = [TaskResult.from_mapping(row) for row in read_lines(project / "ray")]
    assert {result.id: essence(result) for result in remote} == {key: essence(local[key]) for key in local}
    (attached,) = [ref for result in remote for ref in result.artifacts.artifacts if ref.name == "attachment"]
    assert attached.path.read_text() == "own\n"
    assert all(result.recording.texts for result in remote)
    assert report["regraded"] == {"0": 2, "1": 1, "2": 1}


def test_workers_share_the_batchs_limits(run_scenario):
    report = run_scenario("limits")
    times, summary = report["times"], report["summary"]
    assert len(times) == summary["passed"] in (3, 4)  # The other worker's may be under way.
    assert times[-1] - times[0] > 3
    assert set(summary["failures"]) <= {"budget_exceeded"}
    assert "max_cost_usd is 2.5" in summary["warnings"][0]


def test_a_cluster_started_by_the_batch_is_shut_down_and_faults_stop_the_batch(run_scenario):
    no_key, no_cluster = run_scenario("own_cluster")["errors"]
    assert no_key[0] == "credential_missing"
    assert no_key[1].startswith("On a Ray worker: models.default: The variable TEST_MODEL_KEY is not set.")
    assert "The Ray cluster at 127.0.0.1:6379 cannot be joined" in no_cluster[1]


@pytest.mark.timeout(300)
def test_extensions_reach_workers_that_lack_their_files(project, run_scenario):
    (project / "shop.py").write_text("import rates\ndef price(): return rates.VAT")
    (project / "rates.py").write_text("VAT = 19")
    assert run_scenario("extended", seconds=200) == {"response": "19"}
