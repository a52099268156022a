import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack

import pytest

from deephost import FabricError
from tests.support.configs import KEY, MCP_SERVER, stdio_server, tool_results
from tests.support.model_server import call
from tests.support.ports import accepts, free_port
from tests.support.waiting import is_running, until

ANEW = "1\n[MCP server 'a' was connected anew, and may have lost what it held in memory.]"


async def use(runtime, model, tool, **args):
    model.will(call(tool, **args))
    result = await runtime.invoke(input="go")
    assert result.status == "succeeded"
    return tool_results(result)[-1]


async def test_a_stdio_server_keeps_its_state_and_survives_every_fault(fabric, config, model, tmp_path):
    log = tmp_path / "log"
    config["mcp"] = {"servers": {"a": stdio_server(timeout_seconds=4)}}
    async with fabric.start_runtime(config) as runtime:
        assert await use(runtime, model, "count") == "1"
        assert KEY not in (about := await use(runtime, model, "about"))
        assert "TEST_MODEL_KEY" not in json.loads(about)["env"]
        assert "the tool broke" in await use(runtime, model, "record", path=str(log), line="1", then="fail")
        assert "no answer within 4 s" in await use(
            runtime, model, "record", path=str(log), line="2", then="hang"
        )
        assert await use(runtime, model, "count") == "2"
        await until((tmp_path / "log.cancelled").exists)
        assert "lost its connection" in await use(
            runtime, model, "record", path=str(log), line="3", then="die"
        )
        assert await use(runtime, model, "count") == ANEW
    assert log.read_text().split() == ["1", "2", "3"]


async def test_a_server_that_a_call_has_blocked_is_restarted(fabric, config, model, tmp_path):
    config["mcp"] = {"servers": {"a": stdio_server()}}
    model.will(call("record", path=str(tmp_path / "log"), line="1", then="block"))
    async with fabric.start_runtime(config) as runtime:
        stream = runtime.stream(input="go")
        await until((tmp_path / "log").exists)
        await runtime.cancel()
        assert (await stream.result()).status == "cancelled"
        assert await use(runtime, model, "count") == ANEW


@pytest.mark.parametrize(("transport", "path"), [("streamable-http", "mcp"), ("sse", "sse")])
async def test_an_http_server_is_usable_after_a_restart(
    fabric, config, model, monkeypatch, tmp_path, transport, path
):
    port, log = free_port(), tmp_path / "log"
    monkeypatch.setenv("TEAM", "blue")
    entry = {
        "transport": transport,
        "url": f"http://127.0.0.1:{port}/{path}",
        "custom_headers": {"X-Team": "$TEAM"},
    }
    config["mcp"] = {"servers": {"a": {**entry, "timeout_seconds": 3}}}
    with ExitStack() as stack:

        async def serve():
            server = stack.enter_context(subprocess.Popen([sys.executable, MCP_SERVER, transport, str(port)]))
            stack.callback(server.kill)
            await until(lambda: accepts(port))

        await serve()
        async with fabric.start_runtime(config) as runtime:
            assert [await use(runtime, model, "count") for _ in range(2)] == ["1", "2"]
            assert json.loads(await use(runtime, model, "about"))["headers"]["x-team"] == "blue"
            assert "may or may not" in await use(
                runtime, model, "record", path=str(log), line="1", then="die"
            )
            assert "lost its connection" in await use(runtime, model, "count")
            await serve()
            assert await use(runtime, model, "count") == ANEW
    assert log.read_text() == "1\n"


async def test_servers_connect_side_by_side_and_clashing_names_get_a_prefix(fabric, config, model, tmp_path):
    def server(name, other, extra):
        # Each waits for the other to have been started.
        script = f'touch {name}; until [ -e {other} ]; do sleep 0.01; done; exec "$0" "$1"'
        return {
            "command": "sh",
            "args": ["-c", script, sys.executable, MCP_SERVER],
            "env": {"LABEL": name, "EXTRA_TOOLS": extra},
        }

    config["mcp"] = {
        "servers": {"a": server("a", "b", "ls shared"), "b": server("b", "a", "shared own.tool")}
    }
    config["tools"] = {"blocked": ["count"]}
    model.will([call("a_ls"), call("ls", path="/"), call("b_shared"), call("own_tool")])
    result = await fabric.run(config, base_dir=tmp_path, input="go")
    assert [text.startswith("from") and text for text in tool_results(result)] == [
        "from a",
        False,
        "from b",
        "from b",
    ]
    assert {"a_shared", "a_record", "b_record"} <= model.requests[0].tools
    assert not {"count", "a_count", "b_count", "shared"} & model.requests[0].tools


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"command": "no-such-command"}, "'no-such-command' was not found"),
        ({"command": "sleep", "args": ["600"], "timeout_seconds": 0.2}, "no answer within 0.2 s"),
        ({"url": "http://127.0.0.1:$CLOSED_PORT/mcp"}, "ConnectError"),
        ({"url": "http://127.0.0.1:$CLOSED_PORT/$UNSET"}, "UNSET is not set"),
        ({"transport": "pigeon", "url": "x"}, "unknown transport"),
    ],
)
async def test_a_bad_entry_fails_the_start_unless_it_is_optional(fabric, config, monkeypatch, entry, cause):
    monkeypatch.setenv("CLOSED_PORT", str(free_port()))
    with pytest.raises(FabricError, match=f"flaky.*{cause}"):
        await fabric.start_runtime({**config, "mcp": {"servers": {"flaky": entry}}})
    result = await fabric.run(
        {**config, "mcp": {"servers": {"flaky": {**entry, "optional": True}}}}, input="go"
    )
    assert result.status == "succeeded"
    assert cause in result.warnings[0]


async def test_a_slow_server_keeps_its_state_and_one_that_died_idle_costs_no_call(
    fabric, config, model, tmp_path
):
    config["mcp"] = {"servers": {"a": stdio_server(env={"LABEL": "pa$$word$1a$B"})}}
    async with fabric.start_runtime(config) as runtime:
        assert await use(runtime, model, "count") == "1"
        model.will(call("record", path=str(tmp_path / "log"), line="1", then="dawdle"))
        runtime.stream(input="go")
        await until((tmp_path / "log").exists)
        await runtime.cancel()
        assert await use(runtime, model, "count") == "2"
        about = json.loads(await use(runtime, model, "about"))
        assert about["env"]["LABEL"] == "pa$$word$1a$B"
        os.kill(about["pid"], signal.SIGKILL)
        await until(lambda: not is_running(about["pid"]))
        await runtime.invoke(input="Time to notice.")
        assert await use(runtime, model, "count") == ANEW
