"""`deephost batch`."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pexpect
import psutil
import pytest

from deephost.batch.grading.checks import NO_REWARD
from deephost.batch.results.model import CheckResult, TaskResult
from deephost.frontends.cli import main
from deephost.frontends.cli.results.progress import failure_reason
from tests.batch.support import numbered, read_lines, write_lines
from tests.support.model_server import Reply, hang
from tests.support.waiting import is_running, until

EXAMPLE = Path(__file__).parents[2] / "examples/batch_eval"
DEEPHOST = str(Path(sys.executable).with_name("deephost"))


def arguments(config, tasks, folder):
    (folder / "agent.json").write_text(json.dumps(config))
    return ["batch", str(folder), str(write_lines(folder / "tasks", tasks)), "--out", str(folder / "out")]


def test_the_example_passes_two_of_its_three_checks(tmp_path, capsys):
    folder = shutil.copytree(EXAMPLE, tmp_path / "example")
    command = ["batch", str(folder), str(folder / "tasks.jsonl"), "--out", str(tmp_path / "out")]
    assert main(command) == 1
    printed = capsys.readouterr()
    assert "passed   2 (66.7%)\nfailed   1 check_failed\n" in printed.out
    assert "latency  p50 " in printed.out
    assert "'factorial': its check exited with 1" in printed.err
    assert main([*command, "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["skipped"] == 3


def test_a_bad_row_is_a_usage_error(config, model, tmp_path, capsys):
    assert main(arguments(config, numbered(1) * 2, tmp_path)) == 2
    assert "line 2: the id 0 is already used by line 1" in capsys.readouterr().err
    assert not model.requests
    assert not (tmp_path / "out").exists()


async def test_ctrl_c_stops_cleanly_and_keeps_what_finished(config, model, tmp_path, temporary):
    config["models"]["default"]["price"] = {"input": 1000, "output": 1000}
    replies = {
        "task 0": "fine",
        "task 1": hang(),
        "odd": Reply("maximum context length exceeded", status=400),
    }
    model.otherwise = lambda request: replies[request.last]
    tasks = [*numbered(2), {"id": "\x1b[2J[bold]", "input": "odd"}]
    environ = {**os.environ, "TMPDIR": str(temporary), "TERM": "xterm"}
    with pexpect.spawn(DEEPHOST, arguments(config, tasks, tmp_path), env=environ, timeout=60) as terminal:
        terminal.expect(rb"2/3  [\d.]+/\w+  1 failed  15 tokens, \$0.0150")
        assert rb"\x1b[2J[bold]" in terminal.before
        started = psutil.Process(terminal.pid).children(recursive=True)
        terminal.sendintr()
        assert b"finished 2 of 3" in terminal.read()
        assert terminal.wait() == 130
    await until(lambda: not any(is_running(process.pid) for process in started))
    assert len(read_lines(tmp_path / "out")) == 2
    assert not list(temporary.iterdir())


async def test_a_killed_batch_resumes_and_its_scratch_is_removed(fabric, config, model, tmp_path, temporary):
    model.will("fine", hang())
    command = [DEEPHOST, *arguments(config, numbered(2), tmp_path), "--concurrency", "1"]
    with subprocess.Popen(command, env={**os.environ, "TMPDIR": str(temporary)}) as process:
        await until(lambda: len(model.requests) == 2, 60)
        started = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGKILL)
    await until(lambda: not any(is_running(child.pid) for child in started))
    assert list(temporary.iterdir())

    assert [result.id async for result in fabric.batch(config, numbered(2), out=tmp_path / "out")] == [1]
    assert [row["id"] for row in read_lines(tmp_path / "out")] == [0, 1]
    assert not list(temporary.iterdir())


@pytest.mark.parametrize(
    ("exit_code", "why"),
    [(1, "its check exited with 1: AssertionError"), (0, "its check exited with 0, but gave no reward")],
)
def test_a_failure_is_reported_with_its_cause(exit_code, why):
    output = f"Traceback\nAssertionError\n{NO_REWARD} $DEEPHOST_REWARD: nothing was written to it.]"
    check = CheckResult(passed=not exit_code, exit_code=exit_code, output=output, seconds=0)
    assert failure_reason(TaskResult.model_construct(status="succeeded", check=check, reward=0)) == why
