"""The official MCP conformance suite's client scenarios, through real hosts and the command line's login."""

import asyncio
import json
import subprocess
import sys

import pytest

from deephost import Fabric, FabricError
from deephost.frontends.cli.mcp.login import login
from deephost.sdk import McpAccount
from tests.mcp.support import BROWSER
from tests.support.model_server import call
from tests.support.node import node_program
from tests.support.programs import skip_except_in_ci
from tests.support.waiting import until

pytestmark = pytest.mark.slow

AUTH = """
metadata-default metadata-var1 metadata-var2 metadata-var3 basic-cimd scope-from-www-authenticate
scope-from-scopes-supported scope-omitted-when-undefined scope-step-up scope-retry-limit token-endpoint-auth-basic
token-endpoint-auth-post token-endpoint-auth-none pre-registration
2025-03-26-oauth-endpoint-fallback resource-mismatch offline-access-scope offline-access-not-supported
client-credentials-basic
"""
SCENARIOS = ["initialize", "tools_call", "elicitation-sep1034-client-defaults", "sse-retry"]
SCENARIOS += [f"auth/{name}" for name in AUTH.split()]
# The suite runs this as its client. It hands the scenario to the test, whose hosts start faster, and waits.
HANDOVER = """
import json, os, pathlib, sys, time
context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
pathlib.Path("draft").write_text(json.dumps([sys.argv[1], context]))
os.rename("draft", "scenario.json")
while not os.path.exists("done"):
    time.sleep(0.05)
"""
MAX_SIGN_INS = 3
ARGUMENTS = {"add_numbers": {"a": 1, "b": 2}}


def server_entry(scenario, url, context):
    settings = {key: context[key] for key in ("client_id", "client_secret") if key in context}
    if "client-credentials" in scenario:
        settings["type"] = "service_account"
    if "cimd" in scenario:
        settings["client_metadata_url"] = "https://conformance-test.local/client-metadata.json"
    return {"url": url, "authentication": settings} if settings else {"url": url}


async def call_every_tool(config, model):
    """Returns whether that worked without a new sign-in."""
    try:
        async with Fabric().start_runtime(config, on_elicitation=lambda question: {}) as runtime:
            [server] = await runtime.mcp_servers()
            for tool in server.tools:
                model.will(call(tool, **ARGUMENTS.get(tool, {})))
                result = await runtime.invoke(input="go")
                if "deephost mcp login" in json.dumps(result.output.messages):
                    return False
                assert all(made.status == "succeeded" for made in result.output.calls), result.output.messages
    except FabricError as error:
        if error.code != "mcp_sign_in_required":
            raise
        return False
    return True


async def act_as_a_user(config, model):
    sign_ins = 0
    while not await call_every_tool(config, model) and sign_ins < MAX_SIGN_INS:
        await login(McpAccount(Fabric().plan(config), "s"))
        sign_ins += 1


@pytest.mark.parametrize("scenario", SCENARIOS)
async def test_scenario(scenario, config, model, tmp_path, monkeypatch):
    program = node_program("conformance")
    if int(subprocess.check_output(["node", "-p", "parseInt(process.versions.node)"])) < 22:
        skip_except_in_ci("the conformance suite needs Node 22")
    monkeypatch.setenv("BROWSER", BROWSER)
    (tmp_path / "handover.py").write_text(HANDOVER)
    words = [
        "client",
        "--command",
        f"{sys.executable} handover.py",
        "--scenario",
        scenario,
        "--timeout",
        "100000",
    ]
    suite = await asyncio.create_subprocess_exec(
        program, *words, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    try:
        await until((tmp_path / "scenario.json").exists)
        url, context = json.loads((tmp_path / "scenario.json").read_text())
        config["mcp"] = {"servers": {"s": server_entry(scenario, url, context)}}
        if scenario == "auth/resource-mismatch":
            with pytest.raises(FabricError, match="does not match"):
                await act_as_a_user(config, model)
        else:
            await act_as_a_user(config, model)
    finally:
        (tmp_path / "done").touch()
        output = (await suite.communicate())[0].decode()
        print(output)
    assert suite.returncode == 0
    assert "OVERALL: PASSED" in output
