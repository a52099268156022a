"""Skills, memory, subagent models, typed output and loop detection."""

import pytest

from deephost import FabricConfigError
from tests.support.configs import deepagents, subagent, tool_results, write_skill
from tests.support.model_server import Reply, call

SCHEMA = {"type": "object", "properties": {"score": {"type": "integer"}}, "required": ["score"]}


@pytest.mark.parametrize("inside", [True, False])
@pytest.mark.parametrize("by_parent", [True, False])
async def test_skills_load_and_can_be_read_by_every_agent(
    fabric, config, model, tmp_path, workspace, inside, by_parent
):
    skill = write_skill((workspace if inside else tmp_path) / "shelf" / "review", "Reviews well.")
    (skill / "notes.txt").write_text("the notes")
    config["skills"] = {"paths": [str(skill.parent if by_parent else skill)]}
    read = call("read_file", file_path="/skills/review/notes.txt")
    model.will(read, call("task", description="Go.", subagent_type="general-purpose"), read)
    await fabric.run(config, input="go")
    for asked, answered in (model.requests[:2], model.requests[2:4]):
        assert "Reviews well." in asked.system
        assert "/skills/review/SKILL.md" in asked.system
        assert "the notes" in answered.last


@pytest.mark.parametrize(
    ("text", "cause"), [(None, "holds no skill"), ("# No front matter", "a name and a description")]
)
async def test_a_path_that_holds_no_skill_is_an_error(fabric, config, workspace, text, cause):
    if text:
        (workspace / "SKILL.md").write_text(text)
    with pytest.raises(FabricConfigError, match=cause):
        await fabric.start_runtime({**config, "skills": {"paths": [str(workspace)]}})


async def test_a_resumed_runtime_has_the_current_skills(fabric, config, model, tmp_path):
    old, new = write_skill(tmp_path / "old", "The old way."), write_skill(tmp_path / "new", "The new way.")
    (new / "SKILL.md").write_bytes((new / "SKILL.md").read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    first = await fabric.run({**config, "skills": {"paths": [str(old)]}}, input="one")
    async with fabric.start_runtime(
        {**config, "skills": {"paths": [str(new)]}}, resume=first.runtime_id
    ) as runtime:
        await runtime.invoke(input="two")
    assert "The new way." in model.requests[1].system
    assert "The old way." not in model.requests[1].system


@pytest.mark.parametrize("path", ["AGENTS.md", "/AGENTS.md", "workspace/AGENTS.md"])
async def test_memory_is_read_at_every_turn(fabric, config, model, workspace, tmp_path, path):
    (workspace / "AGENTS.md").write_text("Likes tea.")
    async with fabric.start_runtime(
        {**config, "harness": deepagents(memory=[path])}, base_dir=tmp_path
    ) as runtime:
        await runtime.invoke(input="one")
        (workspace / "AGENTS.md").write_text("Likes coffee.")
        await runtime.invoke(input="two")
    assert "Likes tea." in model.requests[0].system
    assert "Likes coffee." in model.requests[1].system


async def test_a_subagent_has_its_own_model_and_shares_the_workspace(fabric, config, model, workspace):
    config["models"]["fast"] = {**config["models"]["default"], "model": "small"}
    config.update(
        harness=deepagents(subagents=[subagent("helper", model="fast")]), instructions={"system": "Lead."}
    )
    model.will(
        call("task", description="Write.", subagent_type="helper"),
        call("write_file", file_path="/a", content="x"),
    )
    await fabric.run(config, input="go")
    assert [request.body["model"] for request in model.requests] == [
        "test-model",
        "small",
        "small",
        "test-model",
    ]
    assert model.requests[0].system.startswith("Lead.")
    assert model.requests[1].system.startswith("You are the helper.")
    assert (workspace / "a").read_text() == "x"


async def test_typed_output_is_validated_and_never_carried_over(fabric, config, model):
    config.update(harness=deepagents(response_format=SCHEMA), tools={"enabled": []})
    model.will(
        call("final_answer", score="high"),
        call("final_answer", score=7),
        *["Just words."] * 3,
        '{"score": 8}',
    )
    async with fabric.start_runtime(config) as runtime:
        first, second, third = [await runtime.invoke(input="rate") for _ in range(3)]
    assert "'high' is not of type 'integer'" in model.requests[1].last
    assert (first.output.structured, first.output.response) == ({"score": 7}, '{"score": 7}')
    assert (second.error.code, second.output.structured) == ("model_output_invalid", None)
    assert third.output.structured == {"score": 8}


async def test_a_subagents_typed_report_is_not_the_turns_answer(fabric, config, model):
    config["harness"] = deepagents(subagents=[subagent("judge", response_format=SCHEMA)])
    model.will(
        call("task", description="Rate.", subagent_type="judge"), call("final_answer", score=3), "Three."
    )
    result = await fabric.run(config, input="go")
    assert (tool_results(result), result.output.structured) == (['{"score": 3}'], None)


async def test_a_looping_agent_is_warned_and_then_stopped(fabric, config, model):
    model.otherwise = call("ls", path="/")
    async with fabric.start_runtime(config) as runtime:
        result = await runtime.invoke(input="go")
        assert result.error.code == "loop_detected"
        assert ["repeating yourself" in request.last for request in model.requests] == [False] * 3 + [
            True
        ] * 3
        model.will("fine")
        assert (await runtime.invoke(input="stop that")).output.response == "fine"


@pytest.mark.parametrize(
    ("setting", "code", "calls"),
    [({"enabled": False}, "max_turns_reached", 9), ({"warn_after": 2, "stop_after": 3}, "loop_detected", 3)],
)
async def test_loop_detection_can_be_tuned_or_turned_off(fabric, config, model, setting, code, calls):
    model.otherwise = call("ls", path="/")
    config["runtime"].update(loop_detection=setting, max_turns=9)
    assert ((await fabric.run(config, input="go")).error.code, len(model.requests)) == (code, calls)


@pytest.mark.parametrize(
    ("command", "code"), [("sleep 0; echo running", None), ("ls sleep", "loop_detected")]
)
async def test_polling_a_job_is_not_detected_as_a_loop(fabric, config, model, command, code):
    config["environment"]["provider"] = "shell"
    model.will(*[call("execute", command=command)] * 8, "done")
    result = await fabric.run(config, input="go")
    assert (result.error and result.error.code) == code
    assert any("repeating yourself" in request.last for request in model.requests) == bool(code)


@pytest.mark.slow
async def test_waiting_for_ever_is_a_loop(fabric, config, model):
    config["environment"]["provider"] = "shell"
    config["runtime"]["loop_detection"] = {"warn_after": 2, "stop_after": 3}
    model.otherwise = call("execute", command="sleep 0")
    assert ((await fabric.run(config, input="go")).error.code, len(model.requests)) == ("loop_detected", 60)
    assert "wait longer" in model.requests[40].last


async def test_a_report_that_was_cut_off_is_marked_for_the_parent(fabric, config, model):
    task = call("task", description="Look.", subagent_type="general-purpose")
    model.will(task, Reply("The causes: one,", finish_reason="length"))
    model.will(task, Reply("Let me look.", [call("ls", path="/")]), Reply(finish_reason="length"))
    model.will(task, "Whole.", "done")
    cut, _, whole = results = tool_results(await fabric.run(config, input="go"))
    assert (cut.startswith("The causes: one,"), whole) == (True, "Whole.")
    assert ["output limit" in text for text in results] == [True, True, False]
