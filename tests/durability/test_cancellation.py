"""Deadlines and cancels."""

import asyncio
import os
import signal
import time

import pytest

from tests.support.configs import stdio_server, tool_results
from tests.support.model_server import call, hang
from tests.support.waiting import is_running, until

TASK = call("task", description="Wait.", subagent_type="general-purpose")


@pytest.mark.parametrize("where", ["model", "subagent"])
@pytest.mark.parametrize("how", ["cancel", "task", "stop", "deadline"])
async def test_the_conversation_continues_after_an_interrupted_turn(fabric, config, model, how, where):
    replies = [TASK, hang()] if where == "subagent" else [hang()]
    model.will(*replies)
    limits = {**config["runtime"], "timeout_seconds": 2 if how == "deadline" else 60}
    async with fabric.start_runtime({**config, "runtime": limits}) as runtime:
        turn = asyncio.create_task(runtime.invoke(input="Remember 42."))
        await until(lambda: len(model.requests) == len(replies))
        if how == "task":
            turn.cancel()
        elif how != "deadline":
            await getattr(runtime, how)()
        await asyncio.wait([turn])
        if how != "stop":
            assert (await runtime.invoke(input="Same host.")).warnings == []
    stored = (await fabric.read_runtime(config, runtime.runtime_id)).turns[0]
    assert (stored.status, stored.error and stored.error.code) == (
        ("failed", "timeout") if how == "deadline" else ("cancelled", None)
    )
    assert stored.warnings == []
    async with fabric.start_runtime(config, resume=runtime.runtime_id) as runtime:
        assert (await runtime.invoke(input="Go on.")).status == "succeeded"
    assert model.requests[-1].inputs[0] == "Remember 42."


async def test_streamed_text_is_kept(fabric, config, model):
    model.will(hang("Once upon "))
    async with fabric.start_runtime(config) as runtime:
        stream = runtime.stream(input="A story.")
        assert [(await anext(stream)).text for _ in range(2)] == ["Once ", "upon "]
        await runtime.cancel()
        assert (await stream.result()).output.response == "Once upon "
        await runtime.invoke(input="Go on.")
    assert [message["content"] for message in model.requests[1].messages[-3:]] == [
        "A story.",
        "Once upon ",
        "Go on.",
    ]


async def test_a_finished_call_keeps_its_result_beside_a_cancelled_one(fabric, config, model, tmp_path):
    log = tmp_path / "log"
    config["mcp"] = {"servers": {"a": stdio_server()}}
    model.will([call("record", path=str(log), line="slow", then="hang"), call("count")])
    async with fabric.start_runtime(config) as runtime:
        stream = runtime.stream(input="go")
        async for event in stream:
            if event.type == "tool_end" and event.tool == "count":
                await until(log.exists)
                await asyncio.sleep(0.2)  # The event is sent before the result is stored.
                await runtime.cancel()
        finished, cancelled = tool_results(await stream.result())
        assert (finished, "no result" in cancelled) == ("1", True)
        model.will(call("count"))
        result = await runtime.invoke(input="again")
    assert tool_results(result) == ["1", cancelled, "2"]
    assert log.read_text() == "slow\n"
    async with fabric.start_runtime(config, resume=runtime.runtime_id) as resumed:
        assert resumed.messages == result.output.messages


async def test_cancelling_a_queued_turn_just_removes_it(fabric, config, model):
    model.will(first := hang("first"))
    async with fabric.start_runtime(config) as runtime:
        turns = [asyncio.create_task(runtime.invoke(input=text)) for text in "abc"]
        await until(lambda: model.requests)
        turns[1].cancel()
        await asyncio.wait([turns[1]])
        first.gate.set()
        assert [(await turns[index]).status for index in (0, 2)] == ["succeeded"] * 2
    assert model.requests[-1].inputs == ["a", "c"]


@pytest.mark.parametrize("how", ["cancel", "deadline"])
async def test_a_host_that_does_not_respond_is_replaced(fabric, config, model, how):
    config["runtime"]["timeout_seconds"] = 2 if how == "deadline" else 60
    model.will("hello", hang())
    async with fabric.start_runtime(config) as runtime:
        pid = (await runtime.invoke(input="one")).metadata["host_pid"]
        turn = asyncio.create_task(runtime.invoke(input="two"))
        await until(lambda: len(model.requests) == 2)
        os.kill(pid, signal.SIGSTOP)
        if how == "cancel":
            await runtime.cancel()
        assert (await turn).status == ("cancelled" if how == "cancel" else "failed")
        assert not is_running(pid)
        assert (await runtime.invoke(input="three")).status == "succeeded"
    assert model.requests[-1].inputs == ["one", "two", "three"]


@pytest.mark.parametrize("how", ["cancel", "kill"])
@pytest.mark.parametrize("after", ["usage", "tool_end"])
async def test_stopping_between_two_steps_leaves_a_valid_history(fabric, config, model, after, how):
    """For a few milliseconds after an event, its step is stored but is in no checkpoint yet."""
    model.otherwise = lambda request: call("ls", path="/") if request.last == "go" else "done"
    async with fabric.start_runtime(config) as runtime:
        result = await runtime.invoke(input="hello")
        for attempt in range(12 if how == "cancel" else 6):
            stream = runtime.stream(input="go")
            while (await anext(stream)).type != after:
                pass
            time.sleep(attempt % 6 * 0.0007)
            await runtime.cancel() if how == "cancel" else os.kill(
                result.metadata["host_pid"], signal.SIGKILL
            )
            shown = (await stream.result()).output.messages
            result = await runtime.invoke(input="next")
            assert result.error is None
            assert result.output.messages[: len(shown)] == shown
