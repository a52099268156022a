"""Failures that stay with their task, and those that stop the batch."""

import asyncio
import os
import signal
import sys
import threading

import psutil
import pytest

from deephost import FabricError, TaskResult
from tests.batch.support import by_id, numbered, obey, patch_of, read_lines
from tests.mcp.support import http_server
from tests.support.configs import MCP_SERVER, deepagents
from tests.support.model_server import Reply, call, hang
from tests.support.ports import free_port
from tests.support.waiting import until


async def test_a_retry_starts_clean_and_its_usage_counts(fabric, config, model):
    append = call("execute", command="echo once >> notes")
    model.will(append, Reply("busy", status=503), append, "done")
    (result,) = (await by_id(fabric.batch(config, numbered(1)))).values()
    assert (result.passed, result.attempts, result.usage.total_tokens) == (True, 2, 45)
    assert patch_of(result).count(b"+once") == 1
    assert result.warnings[0].startswith("Attempt 1 failed with model_unavailable")


async def test_a_failure_does_not_affect_other_tasks(fabric, config, model):
    replies = {"busy": Reply("busy", status=503), "refused": Reply("no", status=400)}
    model.otherwise = lambda request: replies.get(request.last) or obey(request)
    config["harness"] = deepagents(interrupt_on={"execute": True})
    tasks = [{"id": text, "input": [text, "more"]} for text in ("busy", "refused", "$ ls", "fine")]
    batch = fabric.batch(config, tasks, max_retries=1)
    results = await by_id(batch)
    assert [results[task["id"]].attempts for task in tasks] == [2, 1, 1, 1]
    assert batch.summary.failures == {"model_unavailable": 1, "model_rejected": 1, "awaiting_approval": 1}
    assert [request.inputs for request in model.requests if request.last == "more"] == [["fine", "more"]]


async def test_a_hang_ends_at_the_deadline(fabric, config, model):
    model.will(hang())
    config["runtime"]["timeout_seconds"] = 0.3
    assert (await by_id(fabric.batch(config, numbered(1), max_retries=0)))[0].error.code == "timeout"


async def test_a_host_killed_during_its_check_fails_alone(fabric, config, tmp_path):
    pid_file = tmp_path / "pid"
    tasks = [{"id": "killed", "input": "x", "check": f"echo $$ > {pid_file}; sleep 600"}, *numbered(1)]
    running = asyncio.create_task(by_id(fabric.batch(config, tasks, max_retries=0)))
    check = psutil.Process(int(await until(lambda: pid_file.exists() and pid_file.read_text())))
    host = next(parent for parent in check.parents() if "template" in parent.cmdline())
    os.kill(host.pid, signal.SIGKILL)
    results = await running
    assert (results["killed"].error.stage, results["killed"].error.code) == ("check", "host_crashed")
    assert (results["killed"].passed, results[0].passed) == (False, True)


async def test_a_task_that_cannot_start_still_has_a_result(fabric, config, tmp_path):
    (tmp_path / "gone").mkdir()
    batch = fabric.batch(config, [{"id": "gone", "input": "x", "workspace": tmp_path / "gone"}, *numbered(1)])
    (tmp_path / "gone").rmdir()
    results = await by_id(batch)
    assert TaskResult.from_mapping(results["gone"].to_mapping()).error.code == "storage_failed"
    assert (results["gone"].passed, results[0].passed) == (False, True)


@pytest.mark.parametrize("code", ["credential_missing", "config_invalid", "model_auth"])
async def test_a_fault_of_the_setup_stops_the_batch_once(
    fabric, config, model, monkeypatch, tmp_path, temporary, code
):
    if code == "credential_missing":
        monkeypatch.delenv("TEST_MODEL_KEY")
    elif code == "config_invalid":
        config["tools"] = {"enabled": ["raed_file"]}
    model.otherwise = lambda request: Reply("wrong key", status=401)
    with pytest.raises(FabricError) as raised:
        await by_id(fabric.batch(config, numbered(1000), concurrency=2, out=tmp_path / "out"))
    assert raised.value.code == code
    assert len(model.requests) <= 2
    assert read_lines(tmp_path / "out") == list(temporary.iterdir()) == []


async def test_a_model_that_never_answers_stops_the_batch(fabric, config, model):
    config["environment"]["provider"] = "local"
    model.otherwise = lambda request: Reply("no such model", status=404)
    with pytest.raises(FabricError, match=r"10 tasks in a row.*no such model"):
        await by_id(fabric.batch(config, numbered(1000), concurrency=1))
    assert len(model.requests) == 10


@pytest.mark.slow
async def test_an_mcp_server_that_goes_down_leaves_the_task_unscored(fabric, config, model):
    port, asked, is_down = free_port(), threading.Event(), threading.Event()

    def reply(request):
        asked.set()
        is_down.wait(60)
        return "I could not." if request.messages[-1]["role"] == "tool" else call("count")

    model.otherwise = reply
    config["mcp"] = {"servers": {"web": {"url": f"http://127.0.0.1:{port}/mcp"}}}
    async with http_server("streamable-http", port):
        running = asyncio.create_task(by_id(fabric.batch(config, numbered(1), max_retries=0)))
        await asyncio.to_thread(asked.wait, 60)
    is_down.set()
    result = (await running)[0]
    assert (result.reward, result.error.code) == (None, "mcp_unavailable")
    assert model.requests[-1].last.startswith("Error: MCP server 'web' lost its connection")


@pytest.mark.slow
@pytest.mark.parametrize(("then", "reward"), [("die", None), ("fail", 1)])
async def test_an_mcp_program_that_dies_leaves_the_task_unscored(
    fabric, config, model, tmp_path, then, reward
):
    model.will(call("record", path=str(tmp_path / "log"), line="1", then=then), "Done.")
    config["mcp"] = {"servers": {"own": {"command": sys.executable, "args": [MCP_SERVER]}}}
    result = (await by_id(fabric.batch(config, numbered(1), max_retries=0)))[0]
    assert result.reward == reward
    assert reward or result.error.code == "mcp_unavailable"
