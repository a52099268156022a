"""A guard binds, or the start fails, and `doctor` agrees."""

import json

import pytest

from deephost import FabricConfigError
from tests.environments.support import MODEL
from tests.support.configs import deepagents, stdio_server, subagent, tool_results
from tests.support.model_server import call


def guards_with(entry):
    yield {"tools": {"blocked": [entry]}}
    yield {"harness": deepagents(interrupt_on={entry: True})}
    yield {"harness": deepagents(subagents=[subagent("helper", tools={"blocked": [entry]})])}
    yield {"harness": deepagents(subagents=[subagent("helper", interrupt_on={entry: True})])}


def rule(*paths, mode="deny"):
    return {"operations": ["read", "write"], "paths": list(paths), "mode": mode}


def failures(report):
    return " ".join(str(check) for check in report.checks if check.status == "fail")


@pytest.mark.parametrize(
    ("entry", "advice"),
    [
        ("Write", "did you mean 'write_file'"),
        ("Bash", "did you mean 'execute'"),
        ("Bash(rm:*)", "did you mean 'execute'"),
        ("run_shell_command", "did you mean 'execute'"),
        ("writeFile", "did you mean 'write_file'"),
        ("write_file, delete", "The tools are"),
        ("wrte_*", "The tools are"),
        ("mcp__nobody", "The tools are"),
    ],
)
async def test_doctor_fails_a_guard_that_matches_no_tool(fabric, scripted, entry, advice):
    for guard in guards_with(entry):
        assert advice in failures(await fabric.doctor({**scripted, **guard}))


@pytest.fixture
def scripted(workspace):

    return {"models": {"default": MODEL}, "environment": {"workspace": str(workspace)}}


async def test_the_start_fails_for_each_guard_that_matches_no_tool(fabric, config):
    helper = subagent("helper", tools={"blocked": ["WebFetch"]})
    config.update(
        tools={"blocked": ["Write"]},
        harness=deepagents(interrupt_on={"Bash": True}, subagents=[helper]),
        mcp={"servers": {"fs": stdio_server(blocked_tools=["erase"])}},
    )
    with pytest.raises(FabricConfigError) as raised:
        await fabric.start_runtime(config)
    found = failures(await fabric.doctor(config, live=True))
    for entry in ("'Write'", "'Bash'", "'WebFetch'", "'erase'"):
        assert entry in str(raised.value) and entry in found


async def test_a_guard_may_name_a_tool_that_is_absent(fabric, config, model):
    config["tools"] = {"blocked": ["deploy?", "delete?"]}
    result = await fabric.run(config, input="go")
    assert (result.warnings, "delete" in model.requests[0].tools) == ([], False)


async def test_an_optional_server_that_is_down_does_not_fail_its_guards(fabric, config):
    config.update(
        mcp={"servers": {"fs": {"command": "false", "optional": True}}}, tools={"blocked": ["record"]}
    )
    assert (await fabric.run(config, input="go")).status == "succeeded"
    assert not failures(await fabric.doctor(config, live=True))


@pytest.mark.parametrize(
    "key", ["blockedTools", "disabled_tools", "enabled_tools", "exclude", "allowed_tool"]
)
def test_a_misspelt_list_in_an_editors_file_fails(fabric, config, tmp_path, key):
    file = tmp_path / "mcp.json"
    file.write_text(json.dumps({"mcpServers": {"fs": {"command": "true", key: ["record"]}}}))
    assert key in failures(fabric.preflight({**config, "mcp": {"files": [str(file)]}}))


@pytest.mark.parametrize(
    ("rules", "advice"),
    [
        ([rule("{workspace}/secrets/key")], "Write '/secrets/key'"),
        ([rule("{workspace}/**/*.pem", mode="interrupt")], "Write '/**/*.pem'"),
        ([rule("/workspace/secrets/**")], "Write '/secrets/**'"),
        ([rule("/Secrets/**")], "did you mean '/secrets/**'"),
        ([rule("/secret/**")], "did you mean '/secrets/**'"),
        ([rule("/secrets/kye")], "did you mean '/secrets/key'"),
        ([rule("/./secrets")], "no pattern"),
        ([rule("/secrets\\key")], "no pattern"),
        ([rule("/**", mode="allow"), rule("/secrets/**")], "never decides"),
        ([rule("/secrets/**", mode="allow")], "every rule allows"),
        ([rule("/.env", "/not/yet/**", "/**/*.{pem,key}", "/secrets/")], None),
        ([rule("/secrets/key", mode="allow"), rule("/secrets/**")], None),
        ([rule("/secrets/*", mode="allow"), rule("/secrets/**")], None),
    ],
)
def test_a_path_rule_that_has_no_effect_fails_the_start(fabric, config, workspace, rules, advice):
    for folder in ("secrets", ".venv"):
        (workspace / folder).mkdir()
    (workspace / "secrets/key").touch()
    rules = json.loads(json.dumps(rules).replace("{workspace}", str(workspace)))
    for harness in (deepagents(permissions=rules), deepagents(subagents=[subagent("a", permissions=rules)])):
        found = failures(fabric.preflight({**config, "harness": harness}))
        assert advice in found if advice else not found


async def test_a_rule_covers_a_folder_at_any_depth_by_any_path(fabric, config, model, workspace):
    (workspace / "a/secrets").mkdir(parents=True)
    (workspace / "a/secrets/key").write_text("the text")
    config["harness"] = deepagents(permissions=[rule("/**/secrets")])
    paths = ("/a/secrets/key", str(workspace / "a/secrets/key"))
    model.will([call("read_file", file_path=path) for path in paths])
    results = tool_results(await fabric.run(config, input="go"))
    assert "permission denied" in results[0] and "the text" not in str(results)
