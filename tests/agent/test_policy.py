import pytest

from deephost import FabricConfigError
from tests.support.configs import deepagents, stdio_server, subagent, tool_results
from tests.support.endpoints import aim
from tests.support.model_server import call

FILE_TOOLS = {"ls", "read_file", "write_file", "edit_file", "delete", "glob", "grep"}
WRITE = call("write_file", file_path="/a.txt", content="x")


@pytest.mark.parametrize(
    ("tools", "offered"),
    [
        ({}, {*FILE_TOOLS, "task"}),
        ({"blocked": ["task"]}, FILE_TOOLS),
        ({"enabled": ["ls", "grep"], "blocked": ["grep"]}, {"ls"}),
        ({"enabled": []}, set()),
    ],
)
async def test_the_model_sees_only_allowed_tools(fabric, config, model, tools, offered):
    await fabric.run({**config, "tools": tools}, input="go")
    assert model.requests[0].tools == offered


@pytest.mark.parametrize("name", ["general-purpose", "helper"])
async def test_a_blocked_tool_is_hidden_and_refused_in_every_agent(fabric, config, model, workspace, name):
    config.update(tools={"blocked": ["write_file"]}, harness=deepagents(subagents=[subagent("helper")]))
    model.will(
        WRITE, call("task", description="Write.", subagent_type=name), WRITE, "could not", call("nope")
    )
    result = await fabric.run(config, input="go")
    assert result.status == "succeeded"
    assert not any("write_file" in request.tools for request in model.requests)
    assert "not allowed" in model.requests[1].last
    assert "not allowed" in model.requests[3].last
    assert tool_results(result)[-1] == "Error: there is no tool 'nope'."
    assert list(workspace.iterdir()) == []


async def test_the_policy_covers_mcp_tools(fabric, config, model, tmp_path):
    config.update(
        mcp={"servers": {"a": stdio_server(blocked_tools=["about"])}}, tools={"blocked": ["record"]}
    )
    model.will(call("record", path=str(tmp_path / "log"), line="x"))
    await fabric.run(config, input="go")
    assert model.requests[0].tools == {*FILE_TOOLS, "task", "count"}
    assert not (tmp_path / "log").exists()


async def test_a_subagent_can_narrow_but_not_widen(fabric, config, model):
    narrow = subagent("reader", tools={"enabled": ["read_file", "delete"]})
    config.update(tools={"blocked": ["delete"]}, harness=deepagents(subagents=[narrow]))
    model.will(call("task", description="Read.", subagent_type="reader"))
    result = await fabric.run(config, input="go")
    assert model.requests[1].tools == {"read_file"}
    assert "delete stays barred" in result.warnings[0]


@pytest.mark.parametrize(
    ("slip", "meant"), [("write_fiel", "write_file"), ("Execute", "execute"), ("tsak", "task")]
)
async def test_a_misspelled_tool_name_fails_the_start(fabric, config, slip, meant):
    with pytest.raises(FabricConfigError, match=f"{slip}.*did you mean '{meant}'"):
        await fabric.start_runtime({**config, "tools": {"blocked": [slip]}})


async def test_an_unknown_enabled_tool_is_a_warning(fabric, config):
    result = await fabric.run({**config, "tools": {"enabled": ["web_search", "ls"]}}, input="go")
    assert (result.status, len(result.warnings)) == ("succeeded", 1)
    assert "'web_search', which matches no tool" in result.warnings[0]


async def test_the_final_guard_does_the_prompt_caching_that_it_replaces(fabric, config, model):
    aim(config, model, "claude")
    await fabric.run({**config, "tools": {"blocked": ["delete"]}}, input="go")
    assert "cache_control" in str(model.requests[0].body)
    assert "delete" not in model.requests[0].tools
