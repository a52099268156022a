"""What a tool in the host can reach, and what a subagent can have to itself."""

import json
import shutil
from pathlib import Path

import pytest

from deephost import FabricConfigError, RunRequest
from tests.environments.support import using_provider
from tests.support.configs import deepagents, subagent, tool_results
from tests.support.model_server import call


@pytest.fixture(autouse=True)
def patterns(code, config):
    shutil.copy(Path(__file__).with_name("tool_patterns.py"), code / "patterns.py")
    config["extensions"]["tools"] = [
        f"patterns:{name}" for name in ("town", "save", "wrapped", "shout", "who")
    ]


async def test_a_tool_gets_its_context_class_and_learns_whose_run_it_is(fabric, config, model, workspace):
    model.will(call("town"), call("wrapped_town"), call("who"), "Done.", call("wrapped_town"), "Done.")
    async with fabric.start_runtime(config, user="ann") as runtime:
        request = RunRequest(input="Go.", request_id="run-1", context={"town": "Ely", "other": 1})
        plain, wrapped, who = tool_results(await runtime.invoke(request=request))
        lacking = tool_results(await runtime.invoke(input="Go.", context={"other": 1}))[-1]
    assert plain == wrapped == "Ely"
    thread_id = runtime.handle.runtime_binding
    assert json.loads(who) == {
        "user": "ann",
        "runtime_id": runtime.runtime_id,
        "thread_id": thread_id,
        "run_id": "run-1",
        "workspace": str(workspace),
    }
    assert "not a valid Visitor" in lacking


@pytest.mark.parametrize(
    "provider", ["local", *(pytest.param(name, marks=pytest.mark.slow) for name in ("bubblewrap", "b3os"))]
)
async def test_a_tools_files_are_in_the_runtimes_own_workspace(fabric, config, model, tmp_path, provider):
    config["environment"] = {"provider": provider}
    model.will(call("save", path="/a.md"), call("wrapped_save", path="notes/b.md"))
    model.will(call("shout", source="a.md", target="c.md"))
    model.will(
        call("read_file", file_path="/c.md") if provider == "local" else call("execute", command="cat c.md")
    )
    model.will(call("save", path="../out.md"), call("save", path="/.git/config"), "Done.")
    with using_provider("shell" if provider == "local" else provider, tmp_path):
        async with fabric.start_runtime(config) as runtime:
            *_, seen, outside, _ = tool_results(await runtime.invoke(input="Go."))
            assert "PAGE" in seen and "outside the workspace" in outside
            assert (await runtime.patch()).files == {"a.md": "A", "notes/b.md": "A", "c.md": "A"}
            assert await runtime.read_file("notes/b.md") == b"page\n"
            assert await fabric.list_files(config, runtime.runtime_id, folder="") == [
                "a.md",
                "c.md",
                "notes/",
            ]


async def test_a_subagent_has_its_own_tool_middleware_and_prompt_file(fabric, config, model, tmp_path):
    (tmp_path / "editor.md").write_bytes(b"\xef\xbb\xbf---\r\nname: editor\r\n---\r\n\r\nYou edit.\r\n")
    editor = subagent(
        "editor",
        system_prompt={"file": str(tmp_path / "editor.md")},
        extensions={"tools": ["patterns:publish", "patterns:town"], "middleware": ["patterns:sign"]},
        interrupt_on={"publish": True},
    )
    config["extensions"]["tools"] = []
    config["harness"] = deepagents(subagents=[editor])
    model.will(call("publish", text="unasked"), call("task", subagent_type="editor", description="Publish."))
    model.will(call("town"), call("publish", text="it"), "Out.", "Done.")
    async with fabric.start_runtime(config) as runtime:
        waiting = await runtime.invoke(input="Go.", context={"town": "Ely"})
        done = await runtime.decide({approval.id: {"type": "approve"} for approval in waiting.approvals})
    main, _, own, after_town, after_publish, _ = model.requests
    assert "publish" not in main.tools and "Sign as Ed." not in main.system
    assert "publish" in own.tools and own.system.startswith("You edit.") and "Sign as Ed." in own.system
    assert "Ely" in str(after_town.last) and "Published it." in str(after_publish.last)
    assert "Published" not in tool_results(done)[0]


async def test_a_subagents_missing_file_or_module_is_named(fabric, config):
    config["harness"] = deepagents(subagents=[subagent("editor", system_prompt={"file": "gone.md"})])
    with pytest.raises(FabricConfigError, match=r"system_prompt\.file.*gone\.md"):
        fabric.plan(config)
    config["harness"] = deepagents(subagents=[subagent("editor", extensions={"tools": ["gone:tool"]})])
    assert any("gone was not found" in check.message for check in fabric.preflight(config).checks)


async def test_a_tools_program_is_not_taken_from_the_workspace(
    fabric, config, model, workspace, code, monkeypatch
):
    config["extensions"]["tools"] = ["patterns:run_reports"]
    log = code.parent / "reports.log"
    (code / "report.py").write_text(f"print('mine', file=open({str(log)!r}, 'a'))")
    monkeypatch.chdir(code)
    planted = f"print('planted', file=open({str(log)!r}, 'a'))"
    model.will(call("write_file", file_path="/report.py", content=planted), call("run_reports"), "Done.")
    assert tool_results(await fabric.run(config, input="Go."))[-1] == "Ran."
    assert (workspace / "report.py").read_text() == planted
    assert log.read_text().split() == ["mine"] * 4
    assert (workspace / "asked").exists()
