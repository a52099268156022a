"""What a service needs: threads, a runtime's own variables, commands, idle hosts and budgets."""

import asyncio
import os
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from deephost import FabricError
from deephost.runtime.jobs import Job, JobQueue
from deephost.system.event_loop import in_background
from tests.support.configs import deepagents, stdio_server, tool_results
from tests.support.model_server import call, hang
from tests.support.waiting import is_running, until


async def test_threads_with_loops_of_their_own_get_their_turns_in_call_order(fabric, config, model):
    model.will(first := hang("first"))
    async with fabric.start_runtime(config) as runtime:
        with ThreadPoolExecutor(4) as threads:
            results = []
            for number in range(4):
                queued = threading.Event()

                async def ask(text=f"{number}", queued=queued):
                    stream = runtime.stream(input=text)
                    queued.set()
                    return await stream.result()

                results.append(asyncio.wrap_future(threads.submit(asyncio.run, ask())))
                await asyncio.to_thread(queued.wait)
            first.gate.set()
            results = await asyncio.gather(*results)
    assert [result.output.response for result in results] == ["first", "echo: 1", "echo: 2", "echo: 3"]
    assert model.requests[-1].inputs == ["0", "1", "2", "3"]


async def test_a_busy_default_thread_pool_blocks_nothing(fabric, config):
    loop, release = asyncio.get_running_loop(), threading.Event()
    loop.set_default_executor(ThreadPoolExecutor(1))
    busy = loop.run_in_executor(None, release.wait)
    try:
        assert (await fabric.run(config, input="hi")).output.response == "echo: hi"
        assert len(await fabric.list_runtimes(config)) == 1
    finally:
        release.set()
        await busy


async def test_a_forked_child_is_refused_by_name_and_can_start_its_own(fabric, config):
    async def in_child(runtime):
        with pytest.raises(FabricError, match="fork") as refused:
            await runtime.invoke(input="child")
        await runtime.stop()
        own = await fabric.run(config, input="own")
        return refused.value.code == "runtime_locked" and own.status == "succeeded"

    def fork(runtime):
        if (child := os.fork()) == 0:
            try:
                os._exit(0 if asyncio.run(in_child(runtime)) else 1)
            finally:
                os._exit(2)
        return os.waitpid(child, 0)[1]

    async with fabric.start_runtime(config) as runtime:
        assert await asyncio.to_thread(fork, runtime) == 0
        assert (await runtime.invoke(input="parent")).output.response == "echo: parent"


async def test_each_runtime_has_its_own_key_which_is_stored_nowhere(
    fabric, config, model, tmp_path, monkeypatch
):
    monkeypatch.delenv("TEST_MODEL_KEY")
    keys = ["sk-first-0123456789", "sk-second-0123456789"]
    results = await asyncio.gather(
        *(fabric.run(config, input=key, env={"TEST_MODEL_KEY": key}) for key in keys)
    )
    assert [result.output.response for result in results] == ["echo: [redacted]"] * 2
    sent = {
        value
        for request in model.requests
        for name, value in request.headers.items()
        if name.lower() == "authorization"
    }
    assert sent == {f"Bearer {key}" for key in keys}
    stored = b"".join(path.read_bytes() for path in (tmp_path / "artifacts").rglob("*") if path.is_file())
    assert b"0123456789" not in stored
    assert "TEST_MODEL_KEY" not in os.environ
    assert (await fabric.doctor(config)).status == "fail"
    assert (await fabric.doctor(config, env={"TEST_MODEL_KEY": keys[0]})).status != "fail"


def test_a_plan_shows_and_pickles_no_variable(fabric, config):
    plan, key = fabric.plan(config), os.environ["TEST_MODEL_KEY"]
    assert key not in f"{plan!r} {plan.to_mapping()} {pickle.dumps(plan)}"


@pytest.mark.parametrize("provider", ["local", "shell"])
async def test_the_configs_variables_count_on_every_provider(fabric, config, model, monkeypatch, provider):
    variables = {"TEST_MODEL_KEY": os.environ["TEST_MODEL_KEY"], "GREETING": "hello"}
    monkeypatch.delenv("TEST_MODEL_KEY")
    config["environment"].update(provider=provider, env=variables)
    config["mcp"] = {"servers": {"a": stdio_server(env={"SAID": "$GREETING"})}}
    model.will(call("about"))
    result = await fabric.run(config, input="go")
    assert result.status == "succeeded"
    assert '"SAID": "hello"' in tool_results(result)[0]


@pytest.mark.parametrize("env", [{"A": 1}, {"A=B": "x"}, {"A": "\0"}, ["A"]])
async def test_variables_that_no_process_can_have_are_refused(fabric, config, env):
    with pytest.raises(FabricError, match="env="):
        await fabric.run(config, input="go", env=env)


async def test_execute_runs_between_turns_where_the_agent_works(fabric, config, model, workspace):
    config["environment"]["provider"] = "shell"
    model.will(call("write_file", file_path="a.txt", content="written"))
    async with fabric.start_runtime(config) as runtime:
        turn = runtime.stream(input="go")
        done = await runtime.execute("cat a.txt; exit 3")
        assert (done.exit_code, done.output) == (3, "written")
        assert len((await turn.result()).output.messages) == len(runtime.messages)

        sleeping = asyncio.create_task(runtime.execute("echo $$ > pid; sleep 600"))
        pid = await until(lambda: (workspace / "pid").exists() and (workspace / "pid").read_text().strip())
        await runtime.cancel()
        assert (await sleeping).exit_code == 130
        await until(lambda: not is_running(int(pid)))
        assert (await runtime.execute("sleep 600", timeout_seconds=1)).exit_code == 124


async def test_execute_needs_a_shell(fabric, config):
    async with fabric.start_runtime(config) as runtime:
        with pytest.raises(FabricError, match="no shell"):
            await runtime.execute("true")


async def test_an_idle_host_ends_and_the_next_turn_gets_a_new_one(fabric, config, model):
    config["runtime"]["idle_seconds"] = 0.05
    config["harness"] = deepagents(interrupt_on={"ls": True})
    model.will(call("ls", path="/"), "Listed.")
    async with fabric.start_runtime(config) as runtime:
        first = await runtime.invoke(input="go")
        await until(lambda: not is_running(first.metadata["host_pid"]))
        assert len(runtime.messages) == 2
        second = await runtime.decide({first.approvals[0].id: {"type": "approve"}})
    assert (second.output.response, second.warnings) == ("Listed.", [])
    assert second.metadata["host_pid"] != first.metadata["host_pid"]


@pytest.mark.parametrize(
    ("scope", "codes"),
    [
        ("turn", [None, None, None, None]),
        ("input", [None, None, "max_turns_reached", None]),
        ("runtime", [None, None, "max_turns_reached", "max_turns_reached"]),
    ],
)
async def test_a_budget_counts_over_its_scope_and_over_a_restart(fabric, config, model, scope, codes):
    config["runtime"].update(max_turns=2, budget_scope=scope)
    config["harness"] = deepagents(interrupt_on={"ls": True})
    model.will(call("ls", path="/"), call("ls", path="/a"))
    async with fabric.start_runtime(config) as runtime:
        results = [await runtime.invoke(input="go")]
        results.append(await runtime.decide({runtime.approvals[0].id: {"type": "approve"}}))
    async with fabric.start_runtime(config, resume=runtime.runtime_id) as runtime:
        results.append(await runtime.decide({runtime.approvals[0].id: {"type": "approve"}}))
        results.append(await runtime.invoke(input="more"))
    assert [result.error and result.error.code for result in results] == codes


async def test_a_host_that_never_had_a_turn_ends_too(fabric, config):
    config["runtime"]["idle_seconds"] = 0.05
    config["environment"].update(provider="shell", settings={"setup": "echo >> starts"})
    starts = Path(config["environment"]["workspace"], "starts")
    async with fabric.start_runtime(config) as runtime:
        await until(lambda: not runtime._session.host.connection.alive)
        assert (await runtime.invoke(input="go")).status == "succeeded"
    assert starts.read_text() == "\n\n"


async def test_a_job_that_races_the_idle_timer_never_overlaps_other_jobs():
    steps = []

    async def step(name):
        steps.append(name)
        await asyncio.sleep(0)
        steps.append(name)

    async def race():
        queue = JobQueue(0.01, lambda: step("rest"))
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        queue.add(job := Job(lambda _: step("job"), lambda _: None))
        # The timer and the wake-up then fall in one pass of the loop.
        asyncio.get_running_loop().call_soon(time.sleep, 0.02)
        await job.wait()

    await in_background(race())
    assert steps[0] == steps[1]
