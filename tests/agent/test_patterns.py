"""Patterns and the `mcp__SERVER__TOOL` spelling, in the tools lists and in `interrupt_on`."""

import pytest

from deephost.resolve.checks.tools import BUILT_IN_TOOLS, check_names
from deephost_config.agent import ToolsConfig
from deephost_config.tool_names import closest_entries
from tests.support.configs import deepagents, stdio_server, tool_results
from tests.support.model_server import call

RECORD = {"record", "fs_record", "mcp__fs__record"}


@pytest.mark.parametrize(
    "entry",
    [
        "fs_*",
        "mcp__fs__record",
        "mcp__fs__*",
        "mcp__fs",
        "mcp__*",
        "*cord",
        "*",
        "record?",
        "mcp__fs?",
        "rec*?",
    ],
)
def test_an_entry_matches_a_tool_by_any_of_its_names(entry):
    assert not ToolsConfig(blocked=[entry]).allows(*RECORD)
    assert ToolsConfig(enabled=[entry]).allows(*RECORD)
    assert not list(check_names("tools.blocked", [entry], RECORD, is_guard=True))


@pytest.mark.parametrize("entry", ["fs", "mcp__f", "mcp__fsx__*", "rec?r*", "[r]ec*", "Rec*"])
def test_an_entry_enables_no_more_than_it_says(entry):
    assert not ToolsConfig(enabled=[entry]).allows(*RECORD)


@pytest.mark.parametrize(
    ("entries", "deciding"),
    [
        (["*", "record", "rec*"], ["record"]),
        (["*", "mcp__fs__*", "mcp__*"], ["mcp__fs__*"]),
        (["mcp__fs", "*"], ["mcp__fs"]),
        (["mcp__fs__*", "rec*"], ["mcp__fs__*", "rec*"]),
        (["*", "**"], ["*", "**"]),
        (["ls"], []),
        (["record?", "rec*"], ["record?"]),
    ],
)
def test_the_most_specific_entry_wins(entries, deciding):
    assert closest_entries(entries, RECORD) == deciding


@pytest.mark.parametrize(
    ("entry", "meant"),
    [
        ("mcp__github__recrod", "mcp__github__record"),
        ("mcp__githbu__*", "mcp__github__*"),
        ("Write_*", "write_*"),
        ("write.*", "write*"),
        ("mcp__github__reset", None),
        ("web_*", None),
    ],
)
def test_a_typo_fails_and_any_other_unknown_name_is_a_warning(entry, meant):
    known = {*BUILT_IN_TOOLS, "mcp__github__record"}
    (check,) = check_names("tools.enabled", [entry], known, is_guard=False)
    assert check.status == ("fail" if meant else "warn")
    assert not meant or f"did you mean {meant!r}" in check.message


async def test_patterns_block_and_gate_a_servers_tools(fabric, config, model, workspace, tmp_path):
    config.update(
        mcp={"servers": {"fs": stdio_server(blocked_tools=["ab*"])}},
        tools={"blocked": ["fs_rec*"]},
        harness=deepagents(interrupt_on={"*": True, "ls": False}),
    )
    record = call("record", path=str(tmp_path / "log"), line="x")
    model.will([record, call("ls", path="/"), call("count"), call("write_file", file_path="/a", content="x")])
    paused = await fabric.run(config, input="go")
    assert sorted(approval.tool for approval in paused.approvals) == ["count", "write_file"]
    assert not model.requests[0].tools & {"record", "about"}
    assert (paused.warnings, (tmp_path / "log").exists(), list(workspace.iterdir())) == ([], False, [])


async def test_an_edit_of_a_task_holds_while_its_subagent_waits(fabric, config, model, workspace):
    config["harness"] = deepagents(interrupt_on={"*": True})
    task = {"description": "Write.", "subagent_type": "general-purpose"}
    model.will(call("task", **task), call("write_file", file_path="/a", content="x"))
    result = await fabric.run(config, input="go")
    for decision in ({"type": "edit", "args": {**task, "description": "Edited."}}, {"type": "approve"}):
        async with fabric.start_runtime(config, resume=result.runtime_id) as runtime:
            result = await runtime.decide({result.approvals[0].id: decision})
    assert model.requests[2].inputs == ["Edited."]
    assert "changed the arguments" in tool_results(result)[0]
    assert (workspace / "a").read_text() == "x"
