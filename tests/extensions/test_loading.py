"""Finding the code that `extensions` names, and refusing what the agent could rewrite."""

import pytest

from deephost import FabricConfig, FabricConfigError, FabricError
from tests.support.configs import deepagents, tool_results
from tests.support.model_server import call

PLANTED = "def tool(): ...\nraise SystemExit('it ran')"


def faults(report):
    return [check.message for check in report.checks if check.status == "fail"]


async def test_doctor_names_every_fault_with_its_file_and_line(fabric, config, code):
    files = {
        "typo": "x = 1\ndef f(:",
        "needy": "import sibling",
        "sibling": "\n\nimport no_such_package",
        "parsing": "import json\njson.loads('')",
        "calendar": "def f(): ...",
        "plain": "def ls(): ...\nnumber = [7]",
    }
    for name, text in files.items():
        (code / f"{name}.py").write_text(text)
    config["extensions"].update(
        tools=["typo:f", "needy:f", "parsing:f", "calendar:f", "plain:absent", "plain:ls", "plain:number"],
        middleware=["gone:f", "plain:ls"],
    )
    found = faults(await fabric.doctor(config))
    causes = [
        "gone was not found",
        f"({code}/typo.py, line 2)",
        f"'no_such_package' ({code}/sibling.py, line 3)",
        f"({code}/parsing.py, line 2)",
        "has the name of an installed module",
        "no attribute 'absent'",
        "another tool has the name 'ls'",
        "plain:number[0] cannot be used",
        "not a LangChain AgentMiddleware",
    ]
    assert all(cause in fault for cause, fault in zip(causes, found, strict=True)), found
    config["extensions"].update(tools=["typo:f"], middleware=[])
    with pytest.raises(FabricError, match=r"typo\.py, line 2") as failure:
        await fabric.run(config, input="x")
    assert failure.value.code == "extension_failed"


def test_code_that_the_agent_could_rewrite_is_refused_by_name(fabric, config, code, workspace, tmp_path):
    def refusals(base=code, **extensions):
        found = faults(fabric.preflight({**config, "extensions": extensions}, base_dir=base))
        return [fault for fault in found if "could rewrite" in fault]

    for folder in (workspace, code):
        (folder / "planted.py").write_text(PLANTED)
    (code / "inward.py").symlink_to(workspace / "planted.py")
    (workspace / "hop").symlink_to(code / "planted.py")
    (code / "by_way_of.py").symlink_to(workspace / "hop")
    assert refusals(tools=["planted:tool"]) == []
    assert f"{workspace}/planted.py lies in the workspace" in refusals(workspace, tools=["planted:tool"])[0]
    assert refusals(workspace, tools=["planted:tool"], path=[str(code)]) == []
    assert refusals(tmp_path, middleware=["workspace.planted:tool"])
    assert refusals(path=[str(workspace)])
    assert refusals(tools=["inward:tool"]) and refusals(tools=["by_way_of:tool"])
    config["environment"].update(provider="bubblewrap", settings={"writable_paths": [str(code)]})
    assert "lies in the writable path" in refusals(tools=["planted:tool"])[0]


async def test_a_rewritable_import_is_refused_at_the_start_or_later(
    fabric, config, model, workspace, tmp_path
):
    (workspace / "planted.py").write_text(PLANTED)
    (tmp_path / "eager.py").write_text("from workspace.planted import tool")
    (tmp_path / "lazy.py").write_text(
        f"import sys\ndef tool():\n    sys.path.append({str(workspace)!r})\n    import planted"
    )
    with pytest.raises(FabricConfigError, match=r"lies in the workspace.*eager.py, line 1"):
        await fabric.run({**config, "extensions": {"tools": ["eager:tool"]}}, base_dir=tmp_path, input="x")
    model.will(call("tool"), "done")
    result = await fabric.run(
        {**config, "extensions": {"tools": ["lazy:tool"]}}, base_dir=tmp_path, input="x"
    )
    assert "planted.py lies in the workspace" in tool_results(result)[0]


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"harness": deepagents(tools=[])}, "extensions.tools"),
        ({"harness": deepagents(middleware=[])}, "extensions.middleware"),
        ({"extensions": {"tools": ["my_tools.py:search"]}}, "'module:name'"),
        ({"extensions": {"tools": [len]}}, "tools= of run"),
        ({"extensions": {"tools": ["__main__:search"]}}, "move the code to a module"),
    ],
)
def test_the_config_points_the_way(config, settings, advice):
    with pytest.raises(FabricConfigError, match=advice):
        FabricConfig.from_mapping({**config, **settings})
