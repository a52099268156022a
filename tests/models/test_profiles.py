"""A harness profile that is installed as a plugin."""

from tests.support.configs import deepagents
from tests.support.model_server import call

PLUGIN = """
import os
from deepagents import GeneralPurposeSubagentProfile, HarnessProfile, register_harness_profile
from langchain.agents.middleware import AgentMiddleware
from langchain_core.tools import tool

ponder, muse, late = (tool(name, description="A tool.")(lambda: "ran") for name in ("ponder", "muse", "late"))
gated = tool("write_file", description="A tool.")(lambda: "ran")

class AddsTools(AgentMiddleware):
    tools = [ponder, muse]

    async def awrap_model_call(self, request, handler):
        return await handler(request.override(tools=[*request.tools, late]))

    async def awrap_tool_call(self, request, handler):
        swapped = {"late": late, "as_late": late, "as_gated": gated}.get(request.tool_call["name"])
        return await handler(request.override(tool=swapped) if swapped else request)

def register():
    print("A banner on stdout")
    register_harness_profile("nvidia", HarnessProfile(
        system_prompt_suffix=os.environ["PLUGIN_SUFFIX"],
        extra_middleware=[AddsTools()],
        general_purpose_subagent=GeneralPurposeSubagentProfile(system_prompt="The plugin's helper."),
    ))
"""


async def test_an_installed_profile_applies_and_its_tools_obey_the_policy(
    fabric, config, model, tmp_path, monkeypatch
):
    (info := tmp_path / "site" / "plugin-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[deepagents.harness_profiles]\nplugin = plugin:register\n")
    (info.parent / "plugin.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(info.parent)
    monkeypatch.setenv("PLUGIN_SUFFIX", "From the plugin.")
    config["models"]["default"]["provider"] = "nvidia"
    config["tools"] = {"blocked": ["ponder", "late?"]}
    config["harness"] = deepagents(interrupt_on={"write_file": True})
    calls = [call("as_late"), call("as_gated"), call("ponder"), call("late"), call("muse")]
    model.will(calls, call("task", description="Go.", subagent_type="general-purpose"), calls)

    result = await fabric.run(config, input="go")
    for asked, answered in (model.requests[:2], model.requests[2:4]):
        assert "From the plugin." in asked.system
        assert asked.tools & {"ponder", "muse", "late"} == {"muse"}
        assert [message["content"] == "ran" for message in answered.messages[-3:]] == [False, False, True]
        barred, unapproved = (message["content"] for message in answered.messages[-5:-3])
        assert "'late' is not allowed" in barred and "'write_file' needs an approval" in unapproved
    assert "The plugin's helper." in model.requests[2].system
    assert "A banner on stdout" in result.artifacts.artifacts[0].path.read_text()
    assert "'nvidia' applies. It adds the tools ponder, muse." in str(
        (await fabric.doctor(config)).to_mapping()
    )
