"""`tools=`: functions that run in the caller."""

import asyncio
import contextvars
import os
import signal
import subprocess
import sys
import threading
from contextlib import closing

import pytest

from deephost import FabricConfigError, ToolRuntime
from tests.support.configs import KEY, deepagents, stdio_server, tool_results
from tests.support.model_server import Reply, call
from tests.telemetry.configs import agent, calls, collector, traced
from tests.telemetry.receiver import Receiver

DELEGATE = call("task", description="Help.", subagent_type="general-purpose")
user = contextvars.ContextVar("user")


def get_weather(city: str, days: int = 1) -> dict:
    """Look up the weather.

    Args:
        city: Its English name.
    """
    return {"city": city, "days": days, "pid": os.getpid()}


class Waiting:
    """An async tool that waits until it is cancelled."""

    def __init__(self):
        self.started, self.runs, self.cleaned_up = asyncio.Event(), 0, 0

    async def wait(self):
        self.runs += 1
        self.started.set()
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0)
            self.cleaned_up += 1


def test_a_function_is_described_and_called(fabric, config, model):
    model.will(call("get_weather", city="Oslo"), call("get_weather", days="many"), "Sunny.")
    result = fabric.run_sync(config, input="Weather?", tools=[get_weather])
    offered = next(
        tool["function"] for tool in model.requests[0].body["tools"] if "weather" in tool["function"]["name"]
    )
    assert offered["description"] == "Look up the weather."
    assert offered["parameters"]["properties"]["city"] == {
        "type": "string",
        "description": "Its English name.",
    }
    good, bad = tool_results(result)
    assert good == f'{{"city":"Oslo","days":1,"pid":{os.getpid()}}}'
    assert "was not run" in bad and "city: Missing" in bad and "days: Input should be a valid integer" in bad
    assert [each.status for each in result.output.calls if each.kind == "tool"] == ["succeeded", "failed"]


async def test_a_function_runs_where_its_turn_was_asked_for(fabric, config, model, tmp_path):
    seen, pool = [], object()

    async def on_loop(runtime: ToolRuntime):
        seen.append((asyncio.get_running_loop(), user.get(), runtime.context))

    def in_thread(runtime):
        seen.append((threading.current_thread() is threading.main_thread(), user.get(), runtime.context))

    async def ask(name, **arguments):
        user.set(name)
        model.will(call("on_loop"), DELEGATE, call("in_thread"), "helped", "done")
        await runtime.invoke(input="x", **arguments)
        return asyncio.get_running_loop()

    async with fabric.start_runtime(config, tools=[on_loop, in_thread]) as runtime:
        context = {"pool": pool, "tenant": "tenant-4711"}
        here = await ask("ann", context=context)
        there = await asyncio.to_thread(asyncio.run, ask("bob"))
    assert seen == [
        (here, "ann", context),
        (False, "ann", context),
        (there, "bob", None),
        (False, "bob", None),
    ]
    assert not [
        path for path in tmp_path.rglob("*") if path.is_file() and b"tenant-4711" in path.read_bytes()
    ]


async def test_calls_run_side_by_side_and_faults_go_to_the_model(fabric, config, model, tmp_path):
    both = threading.Barrier(2, timeout=30)

    def meet():
        both.wait()
        return f"met, with {KEY} \ud800"

    async def fail(how: str):
        raise {"key": KeyError(KEY), "exit": SystemExit(2), "cancel": asyncio.CancelledError()}[how]

    def stop():
        raise StopIteration

    failing = [call("fail", how=how) for how in ("key", "exit", "cancel")]
    model.will(Reply(calls=[call("meet"), call("meet"), *failing, call("stop")]), "done")
    result = await fabric.run(config, input="x", tools=[meet, fail, stop])
    assert tool_results(result) == [
        *["met, with [redacted] \ufffd"] * 2,
        "Error: KeyError: '[redacted]'",
        "Error: SystemExit: 2",
        "Error: CancelledError",
        "Error: StopIteration",
    ]
    log = next(tmp_path.rglob("host.log")).read_text()
    assert "in fail" in log and KEY not in log


@pytest.mark.parametrize("ending", ["cancelled", "timeout", "host_crashed"])
async def test_the_end_of_a_turn_reaches_an_async_function(fabric, config, model, ending):
    config["runtime"]["timeout_seconds"] = 3 if ending == "timeout" else 60
    waiting = Waiting()
    model.will("hello", call("wait"), "next")
    async with fabric.start_runtime(config, tools=[waiting.wait]) as runtime:
        pid = (await runtime.invoke(input="x")).metadata["host_pid"]
        turn = asyncio.create_task(runtime.invoke(input="x"))
        await waiting.started.wait()
        if ending == "cancelled":
            await runtime.cancel()
        elif ending == "host_crashed":
            os.kill(pid, signal.SIGKILL)
        result = await turn
        assert (result.error.code if result.error else result.status, waiting.cleaned_up) == (ending, 1)
        assert "It may have run in part" in tool_results(await runtime.invoke(input="x"))[0]
    assert waiting.runs == 1


async def test_a_sync_function_that_hangs_holds_up_nothing(fabric, config, model):
    started, release = threading.Event(), threading.Event()

    def hang():
        started.set()
        release.wait()
        return "late"

    model.will(call("hang"), call("get_weather", city="Oslo"), "done")
    async with fabric.start_runtime(config, tools=[hang, get_weather]) as runtime:
        turn = asyncio.create_task(runtime.invoke(input="x"))
        await asyncio.to_thread(started.wait)
        await runtime.cancel()
        assert (await turn).status == "cancelled"
        release.set()
        assert "Oslo" in tool_results(await runtime.invoke(input="x"))[1]


async def test_a_turn_whose_loop_is_gone(fabric, config, model):
    async def ping():
        return "pong"

    async def begin():
        return runtime.stream(input="x")

    closed = threading.Event()
    model.will(Reply(calls=[call("ping")], gate=closed), "done")
    async with fabric.start_runtime(config, tools=[ping]) as runtime:
        stream = await asyncio.to_thread(asyncio.run, begin())
        closed.set()
        assert "has closed, so the function was not run" in tool_results(await stream.result())[0]


async def test_policy_approvals_and_a_resume_without_the_function(fabric, config, model):
    paid = []

    def pay(amount: int):
        paid.append(amount)

    config["tools"] = {"blocked": ["get_weather?"]}
    config["harness"] = deepagents(interrupt_on={"pay?": True})
    model.will(call("get_weather", city="Oslo"), call("pay", amount=9), call("pay", amount=2), "done")
    async with fabric.start_runtime(config, name="shop", tools=[pay, get_weather]) as runtime:
        result = await runtime.invoke(input="x")
        assert "not allowed" in tool_results(result)[0] and "get_weather" not in model.requests[0].tools
        assert (runtime.warnings, paid) == ([], [])
        await runtime.decide({runtime.approvals[0].id: {"type": "edit", "args": {"amount": 1}}})
    async with fabric.start_runtime(config, name="shop") as runtime:
        result = await runtime.decide({runtime.approvals[0].id: {"type": "approve"}})
    assert (result.status, paid) == ("succeeded", [1])
    assert tool_results(result)[-1] == "Error: there is no tool 'pay'."


async def test_a_function_keeps_its_name_beside_a_servers_tool(fabric, config, model):
    def record():
        return "mine"

    config["mcp"] = {"servers": {"log": stdio_server()}}
    model.will(call("record"), "done")
    assert tool_results(await fabric.run(config, input="x", tools=[record])) == ["mine"]
    assert "log_record" in model.requests[0].tools


async def test_doctor_and_a_start_know_the_functions(fabric, config):
    def read_file(path: str): ...

    config["tools"] = {"enabled": ["get_wether"]}
    report = await fabric.doctor(config, tools=[get_weather, read_file])
    faults = " ".join(check.message for check in report.checks if check.status == "fail")
    assert "did you mean 'get_weather'" in faults and "another tool has the name 'read_file'" in faults
    assert "<lambda>" in str((await fabric.doctor(config, tools=[lambda: 1])).checks)
    with pytest.raises(FabricConfigError, match="another tool has the name 'read_file'"):
        await fabric.run(config, input="x", tools=[read_file])


def test_the_caller_loads_no_langchain(tmp_path):
    program = """
import sys
from deephost import Fabric
def add(a: int, b: int): return a + b
script = [{"tool_calls": [{"name": "add", "args": {"a": 1, "b": 2}}]}, "done"]
config = {"models": {"default": {"provider": "scripted", "model": "s", "settings": {"script": script}}}}
print(Fabric().run_sync(config, input="x", tools=[add]).output.messages[2]["content"])
print([name for name in sys.modules if name.startswith(("langchain", "langgraph"))])
"""
    ran = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert ran.stdout.split() == ["3", "[]"], ran.stderr


async def test_both_kinds_of_tool_are_traced_and_held_to_budgets(fabric, code):
    script = [calls(("get_weather", {"city": "Oslo"}), ("count", {}))]
    extensions = {"path": [str(code)], "tools": ["mine:count"], "middleware": ["mine:Faulty"]}
    with closing(Receiver()) as receiver:
        config = traced(
            agent(script, extensions=extensions, runtime={"max_turns": 1}), collector(receiver.url)
        )
        result = await fabric.run(config, base_dir=code.parent, input="x", tools=[get_weather])
        spans = {span.name for span in receiver.trace(result, 0)}
    assert result.error.code == "max_turns_reached"
    assert {"execute_tool get_weather", "execute_tool count"} <= spans
