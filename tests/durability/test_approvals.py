import pytest

from deephost import FabricConfigError, FabricStateError
from tests.support.configs import deepagents, stdio_server, subagent, tool_results
from tests.support.model_server import call

APPROVE = {"type": "approve"}


def write(name):
    return call("write_file", file_path=f"/{name}", content=name)


def approve_all(result):
    return {approval.id: APPROVE for approval in result.approvals}


@pytest.fixture
def config(config):
    return {**config, "harness": deepagents(interrupt_on={"write_file": True, "ls": False})}


async def test_each_kind_of_decision_works_after_a_restart(fabric, config, model, workspace):
    model.will([write(name) for name in "abcde"])
    paused = await fabric.run(config, input="go")
    by_name = {approval.args["content"]: approval for approval in paused.approvals}
    assert (paused.status, paused.output.completed, list(workspace.iterdir())) == (
        "awaiting_approval",
        False,
        [],
    )
    assert list(by_name) == list("abcde")
    assert (by_name["a"].tool, by_name["a"].agent) == ("write_file", "main")
    assert by_name["a"].allowed_decisions == ["approve", "edit", "reject", "respond"]
    decisions = {
        "a": APPROVE,
        "b": {"type": "edit", "args": {"file_path": "/b2", "content": "edited"}},
        "c": {"type": "reject", "message": "too risky"},
        "d": {"type": "respond", "message": "done by hand"},
        "e": {
            "type": "edit",
            "edited_action": {"name": "write_file", "args": {"file_path": "/e2", "content": ""}},
        },
    }
    async with fabric.start_runtime(config, resume=paused.runtime_id) as runtime:
        assert runtime.approvals == paused.approvals
        result = await runtime.decide({by_name[name].id: decision for name, decision in decisions.items()})
    assert {path.name: path.read_text() for path in workspace.iterdir()} == {
        "a": "a",
        "b2": "edited",
        "e2": "",
    }
    _, edited, rejected, responded, _ = tool_results(result)
    assert ("changed the arguments" in edited, "too risky" in rejected, responded) == (
        True,
        True,
        "done by hand",
    )


async def test_each_call_runs_once_through_parallel_subagents_and_pauses(fabric, config, model, tmp_path):
    log = tmp_path / "log"
    config["mcp"] = {"servers": {"a": stdio_server()}}
    careful = subagent("careful", interrupt_on={"record": True})
    config["harness"] = deepagents(interrupt_on={"task": True}, subagents=[careful])

    def answer(request):
        name, step = request.inputs[0], sum(message["role"] == "assistant" for message in request.messages)
        if name == "go" and step == 0:
            kinds = {"x": "careful", "y": "careful", "z": "general-purpose"}
            tasks = [call("task", description=key, subagent_type=kind) for key, kind in kinds.items()]
            return [*tasks, call("record", path=str(log), line="main")]
        if name != "go" and step < (2 if name == "x" else 1):
            return [call("record", path=str(log), line=f"{name}{step}"), call("count")]
        return "done"

    model.otherwise = answer
    result, asked = await fabric.run(config, input="go"), []
    while result.approvals:
        asked.append(sorted((approval.agent, approval.tool) for approval in result.approvals))
        async with fabric.start_runtime(config, resume=result.runtime_id) as runtime:
            result = await runtime.decide(approve_all(result))
        asked[-1].append(sum(made.name == "count" for made in result.output.calls))
    assert asked == [
        [*[("main", "task")] * 3, 3],
        [*[("careful", "record")] * 2, 1],
        [("careful", "record"), 0],
    ]
    assert sorted(log.read_text().split()) == ["main", "x0", "x1", "y0", "z0"]
    assert (result.status, len(model.requests)) == ("succeeded", 9)


async def test_an_invalid_decision_is_refused_and_the_approval_still_waits(fabric, config, model, workspace):
    schema = {"properties": {"file_path": {"pattern": "^/safe"}}}
    config["harness"] = deepagents(
        interrupt_on={"write_file": {"allowed_decisions": ["approve", "edit"], "args_schema": schema}}
    )
    config["tools"] = {"blocked": ["delete"]}
    model.will([write("a"), write("b")])
    async with fabric.start_runtime(config) as runtime:
        paused = await runtime.invoke(input="go")
        first, good = paused.approvals[0].id, approve_all(paused)
        for attempt, code in [
            (runtime.invoke(input="next"), "approval_pending"),
            (runtime.decide({first: APPROVE}), "approval_pending"),
            (runtime.decide({**good, "other": APPROVE}), "approval_unknown"),
            (runtime.decide({**good, first: {"type": "reject"}}), "approval_unknown"),
            (runtime.decide({**good, first: "approve"}), "approval_unknown"),
            (
                runtime.decide({**good, first: {"type": "edit", "args": {"file_path": "/etc"}}}),
                "approval_unknown",
            ),
            (
                runtime.decide(
                    {**good, first: {"type": "edit", "edited_action": {"name": "delete", "args": {}}}}
                ),
                "approval_unknown",
            ),
        ]:
            with pytest.raises(FabricStateError) as caught:
                await attempt
            assert caught.value.code == code
        assert list(workspace.iterdir()) == []
        assert (await runtime.decide(good)).status == "succeeded"
        with pytest.raises(FabricStateError, match="No tool call is waiting"):
            await runtime.decide(good)


async def test_cancel_drops_the_approvals(fabric, config, model, workspace):
    model.will(write("a"))
    async with fabric.start_runtime(config) as runtime:
        await runtime.invoke(input="go")
        await runtime.cancel()
        assert runtime.approvals == []
        assert (await runtime.invoke(input="next")).output.response == "echo: next"
    assert list(workspace.iterdir()) == []
    assert [turn.status for turn in (await fabric.read_runtime(config, runtime.runtime_id)).turns] == [
        "cancelled",
        "succeeded",
    ]


async def test_the_model_is_told_whether_a_dropped_call_had_begun(fabric, config, model):
    model.will(
        [call("ls", path="/"), write("a")],
        call("task", description="Write.", subagent_type="general-purpose"),
        write("b"),
    )
    async with fabric.start_runtime(config) as runtime:
        for _ in range(2):
            assert (await runtime.invoke(input="go")).approvals
            await runtime.cancel()
        beside, own, delegated = tool_results(await runtime.invoke(input="next"))
    assert beside == "No files found"
    assert "did not run" in own
    assert "may have run in part" in delegated


@pytest.mark.parametrize(
    ("change", "decision"), [({"harness": {}}, "reject"), ({"tools": {"blocked": ["write_file"]}}, "approve")]
)
async def test_a_changed_config_lets_no_call_slip_through(fabric, config, model, workspace, change, decision):
    model.will(write("a"))
    paused = await fabric.run(config, input="go")
    async with fabric.start_runtime({**config, **change}, resume=paused.runtime_id) as runtime:
        result = await runtime.decide({paused.approvals[0].id: {"type": decision}})
    assert "was not run" in tool_results(result)[0]
    assert list(workspace.iterdir()) == []


async def test_a_command_waits_for_approval(fabric, config, model, workspace):
    config["environment"]["provider"] = "shell"
    config["harness"] = deepagents(interrupt_on={"execute": True})
    model.will(call("execute", command="echo ran >> log"))
    async with fabric.start_runtime(config) as runtime:
        stream = runtime.stream(input="go")
        assert (
            [event.approval async for event in stream if event.type == "approval"] == runtime.approvals != []
        )
        assert not (workspace / "log").exists()
        events = [event.type async for event in runtime.stream(decisions=approve_all(await stream.result()))]
    assert (events[:2], (workspace / "log").read_text()) == (["tool_start", "tool_end"], "ran\n")


@pytest.mark.parametrize("change", ["provider", "workspace"])
async def test_a_call_cannot_be_approved_in_another_environment(fabric, config, model, tmp_path, change):
    model.will(write("a"))
    paused = await fabric.run(config, input="go")
    (tmp_path / "other").mkdir()
    config["environment"][change] = "shell" if change == "provider" else str(tmp_path / "other")
    async with fabric.start_runtime(config, resume=paused.runtime_id) as runtime:
        with pytest.raises(FabricConfigError, match="would now run in"):
            await runtime.decide(approve_all(paused))
        assert (await runtime.decide({paused.approvals[0].id: {"type": "reject"}})).status == "succeeded"
