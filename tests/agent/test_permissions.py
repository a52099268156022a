"""`permissions`: which paths the file tools may read and write."""

import pytest

from deephost import FabricConfig, FabricConfigError
from tests.environments.support import write
from tests.support.configs import deepagents, subagent, tool_results
from tests.support.model_server import call

HIDDEN = "the hidden word"


def rule(mode, operations, *paths):
    return {"mode": mode, "operations": operations.split(), "paths": list(paths)}


def put(path):
    return call("write_file", file_path=path, content="new")


@pytest.fixture(autouse=True)
def files(workspace):
    write(workspace, {"app/secrets/key": HIDDEN, "app/secrets/.env": HIDDEN, "app/open.txt": "the open word"})
    (workspace / "link").symlink_to("app/secrets")
    (workspace / "alias").symlink_to("app/secrets/key")


@pytest.mark.parametrize("pattern", ["/app/secrets/**", "/app/secrets", "/**/secrets/*"])
async def test_no_tool_reaches_a_denied_file(fabric, config, model, workspace, pattern):
    config["harness"] = deepagents(permissions=[rule("deny", "read write", pattern)])
    paths = ["/app/secrets/key", "/app/secrets/.env", "app//secrets/./key", "/link/key", "/alias"]
    denied = [
        *(call("read_file", file_path=path) for path in paths),
        *map(put, [*paths[1:], "/link/new"]),
        call("edit_file", file_path="/link/.env", old_string="word", new_string="x"),
        call("delete", file_path="/app"),
    ]
    searches = [call("grep", pattern="word", output_mode="content"), call("glob", pattern="**/*")]
    model.will([*denied, *searches, call("ls", path="/link"), put("/new.txt")])
    results = tool_results(await fabric.run(config, input="go"))
    assert [result for result in results[: len(denied)] if "permission denied" not in result] == []
    assert all("open.txt" in result and "left out" in result for result in results[len(denied) : -2])
    assert not any("key" in result or HIDDEN in result for result in results[len(denied) :])
    assert [path.read_text() for path in (workspace / "app/secrets").iterdir()] == [HIDDEN, HIDDEN]
    assert (workspace / "new.txt").read_text() == "new"


async def test_a_search_answers_alike_whatever_a_denied_file_holds(fabric, config, model, workspace):
    write(workspace, {"app/secrets/key": "a|b"})
    config["harness"] = deepagents(permissions=[rule("deny", "read", "/app/secrets/**")])
    model.will([call("grep", pattern=text) for text in ("a|b", "a|z")])
    present, absent = tool_results(await fabric.run(config, input="go"))
    assert present == absent


async def test_the_first_rule_decides_and_a_subagent_can_only_narrow(fabric, config, model, workspace):
    own = [rule("deny", "write", "/out/b"), rule("allow", "write", "/**")]
    config["harness"] = deepagents(
        permissions=[rule("allow", "write", "/out/**"), rule("deny", "write", "/**")],
        subagents=[subagent("helper", permissions=own)],
    )
    model.will(
        call("task", description="Write.", subagent_type="helper"),
        [put("/out/a"), put("/out/b"), put("/c"), put("/.d")],
        "done",
        call("task", description="Write.", subagent_type="general-purpose"),
        [put("/out/e"), put("/f")],
        "done",
        call("delete", file_path="/out/e"),
    )
    result = await fabric.run(config, input="go")
    assert {path.name for path in workspace.iterdir()} == {"app", "link", "alias", "out"}
    assert [path.name for path in (workspace / "out").iterdir()] == ["a"]
    assert "Deleted" in tool_results(result)[-1]


async def test_an_interrupt_rule_asks_and_a_wider_search_leaves_its_files_out(
    fabric, config, model, workspace
):
    config["harness"] = deepagents(permissions=[rule("interrupt", "read write", "/app/secrets/**")])
    grep = {"pattern": "word", "output_mode": "content"}
    free = [call("grep", **grep), call("read_file", file_path="/app/open.txt")]
    model.will(
        [*free, call("grep", path="/app/secrets", **grep), put("/link/new"), call("delete", file_path="/app")]
    )
    async with fabric.start_runtime(config) as runtime:
        paused = await runtime.invoke(input="go")
        assert sorted(approval.tool for approval in paused.approvals) == ["delete", "grep", "write_file"]
        result = await runtime.decide(
            {each.id: {"type": "reject" if each.tool == "delete" else "approve"} for each in paused.approvals}
        )
    assert [HIDDEN in text for text in tool_results(result)] == [False, False, True, False, False]
    assert (workspace / "app/secrets/new").read_text() == "new"


@pytest.mark.parametrize("provider", ["shell", "bubblewrap", "b3os"])
def test_permissions_are_refused_where_a_shell_would_bypass_them(config, provider):
    config["environment"]["provider"] = provider
    rules = {"permissions": [rule("deny", "read", "/a")]}
    for settings in (rules, {"subagents": [subagent("helper", **rules)]}):
        with pytest.raises(FabricConfigError, match=r"permissions: .*shell that would get around them"):
            FabricConfig.from_mapping({**config, "harness": deepagents(**settings)})


@pytest.mark.parametrize("path", ["secrets/**", "/a/../b", "/~/a"])
def test_a_path_that_could_match_nothing_is_refused(config, path):
    with pytest.raises(FabricConfigError, match="must start with '/'"):
        FabricConfig.from_mapping({**config, "harness": deepagents(permissions=[rule("deny", "read", path)])})
