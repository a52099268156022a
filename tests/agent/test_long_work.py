"""Plans, steering, compacting, and prompts from files."""

import asyncio
import os
import signal

import pytest

from deephost import FabricError
from tests.support.configs import deepagents
from tests.support.endpoints import resumed_turn
from tests.support.model_server import call, hang
from tests.support.waiting import until

PLAN = [{"content": "Read", "status": "completed"}, {"content": "Write", "status": "in_progress"}]


def said(messages):
    return [message["content"] for message in messages if message["role"] == "human"]


async def test_the_plan_is_streamed_returned_and_kept(fabric, config, model):
    await fabric.run(config, input="go")
    assert "write_todos" not in model.requests[-1].tools
    config["harness"] = deepagents(todos=True)
    model.will(call("write_todos", todos=PLAN))
    async with fabric.start_runtime(config) as runtime:
        stream = runtime.stream(input="go")
        assert [event.todos async for event in stream if event.type == "todos"] == [PLAN]
        assert (await stream.result()).output["todos"] == PLAN
    assert (await resumed_turn(fabric, config, runtime.runtime_id, "more")).output.todos == PLAN


@pytest.mark.parametrize("calls", [[call("ls", path="/")], []], ids=["before a tool", "in the last reply"])
async def test_steering_reaches_the_next_model_call_of_the_same_turn(fabric, config, model, calls):
    reply = hang("Working.")
    reply.calls = calls
    model.will(reply)
    async with fabric.start_runtime(config) as runtime:
        stream = runtime.stream(input="go")
        await until(lambda: model.requests)
        assert await runtime.steer("Skip the tests.") is None
        reply.gate.set()
        result = await stream.result()
    assert result.output.response == "echo: Skip the tests."
    (turn,) = (await fabric.read_runtime(config, runtime.runtime_id)).turns
    assert said(turn.messages) == ["go", "Skip the tests."]


async def test_steering_at_any_moment_is_answered_exactly_once(fabric, config, model):
    async with fabric.start_runtime(config) as runtime:
        for step in range(12):
            stream = runtime.stream(input="go")
            await asyncio.sleep(step * 0.004)
            result = await (await runtime.steer(f"also {step}") or stream).result()
            assert result.output.response == f"echo: also {step}"
        assert said(runtime.messages) == [text for step in range(12) for text in ("go", f"also {step}")]


@pytest.mark.parametrize("ending", ["cancel", "crash"])
async def test_steering_survives_an_interrupted_turn(fabric, config, model, ending):
    async with fabric.start_runtime(config) as runtime:
        pid = (await runtime.invoke(input="first")).metadata["host_pid"]
        model.will(hang())
        stream = runtime.stream(input="go")
        await until(lambda: len(model.requests) == 2)
        await runtime.steer("Mind this.")
        await runtime.cancel() if ending == "cancel" else os.kill(pid, signal.SIGKILL)
        await stream.result()
    result = await resumed_turn(fabric, config, runtime.runtime_id, "next")
    assert said(result.output.messages) == ["first", "go", "Mind this.", "next"]


async def test_steering_waits_with_an_approval(fabric, config, model):
    config["harness"] = deepagents(interrupt_on={"ls": True})
    model.will(reply := hang())
    reply.calls = [call("ls", path="/")]
    async with fabric.start_runtime(config) as runtime:
        stream = runtime.stream(input="go")
        await until(lambda: model.requests)
        await runtime.steer("one")
        reply.gate.set()
        await stream.result()
        assert await runtime.steer("two") is None
    async with fabric.start_runtime(config, resume=runtime.runtime_id) as runtime:
        result = await runtime.decide({runtime.approvals[0].id: {"type": "approve"}})
    assert [message["role"] for message in result.output.messages] == [
        "human",
        "ai",
        "tool",
        "human",
        "human",
        "ai",
    ]
    assert (said(result.output.messages), model.refusals) == (["go", "one", "two"], [])


async def test_compact_summarizes_at_once_and_the_summary_persists(fabric, config, model):
    model.will("a", "b", "THE SUMMARY")
    async with fabric.start_runtime(config) as runtime:
        assert (await runtime.compact()).warnings == ["There is nothing to summarize."]
        await runtime.invoke(input="first input")
        await runtime.invoke(input="second input")
        compacted = await runtime.compact()
    assert (compacted.status, compacted.usage.model_calls) == ("succeeded", 1)
    assert "first input" in model.requests[-1].last
    result = await resumed_turn(fabric, config, runtime.runtime_id, "third input")
    summary, latest = model.requests[-1].inputs
    assert ("THE SUMMARY" in summary, latest) == (True, "third input")
    assert said(result.output.messages) == ["first input", "second input", "third input"]


async def test_the_prompt_and_memory_come_from_files_outside_the_workspace(fabric, config, model, tmp_path):
    (tmp_path / "prompt.md").write_text("Sei höflich.\r\n", encoding="utf-16")
    (tmp_path / "AGENTS.md").write_text("Use tabs.")
    config.update(instructions={"system": {"file": "prompt.md"}}, harness=deepagents(memory=["AGENTS.md"]))
    async with fabric.start_runtime(config, base_dir=tmp_path) as runtime:
        await runtime.invoke(input="go")
        assert model.requests[-1].system.startswith("Sei höflich.\n")
        assert "Use tabs." in model.requests[-1].system
        (tmp_path / "AGENTS.md").write_text("Use spaces.")
        await runtime.invoke(input="go")
        assert "Use spaces." in model.requests[-1].system


@pytest.mark.parametrize(
    ("path", "cause"), [("workspace/link.md", "by a symlink"), ("../absent.md", "is not a file")]
)
async def test_a_prompt_file_that_cannot_be_trusted_or_read_is_named(
    fabric, config, workspace, tmp_path, path, cause
):
    (tmp_path / "private").write_text("Not for the agent.")
    (workspace / "link.md").symlink_to(tmp_path / "private")
    for setting in ({"instructions": {"system": {"file": path}}}, {"harness": deepagents(memory=[path])}):
        with pytest.raises(FabricError, match=cause):
            await fabric.run({**config, **setting}, base_dir=tmp_path, input="go")


async def test_steering_is_not_lost_behind_a_queued_turn_that_pauses(fabric, config, model):
    config["harness"] = deepagents(interrupt_on={"ls": True})
    model.will(call("ls", path="/"))
    async with fabric.start_runtime(config) as runtime:
        compacting = asyncio.create_task(runtime.compact())  # Takes no steering, like a turn that is ending.
        await asyncio.sleep(0)
        pausing = runtime.stream(input="go")
        assert await runtime.steer("Mind this.") is None
        await compacting
        result = await runtime.decide({(await pausing.result()).approvals[0].id: {"type": "approve"}})
    assert said(result.output.messages) == ["go", "Mind this."]
