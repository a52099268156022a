import json
import os
import signal
import sys
from contextlib import AsyncExitStack

import pytest

from deephost import FabricError
from tests.mcp.support import http_server, raw_server, use
from tests.support.configs import KEY, MCP_SERVER, stdio_server, tool_results
from tests.support.model_server import JsonHandler, LoopbackServer, call
from tests.support.ports import free_port
from tests.support.waiting import is_running, until

ANEW = "1\n[MCP server 'a' was connected anew, and may have lost what it held in memory.]"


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
    async with AsyncExitStack() as stack:

        async def serve():
            await stack.enter_async_context(http_server(transport, port))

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


@pytest.mark.parametrize(
    ("transport", "path"), [("streamable-http", "mcp"), pytest.param("sse", "sse", marks=pytest.mark.slow)]
)
async def test_an_expired_session_or_a_huge_answer_costs_no_other_call(
    fabric, config, model, transport, path
):
    port = free_port()
    # Cline's and VS Code's files do not say when a server has only the older transport.
    config["mcp"] = {"servers": {"a": {"type": "http", "url": f"http://127.0.0.1:{port}/{path}"}}}
    async with AsyncExitStack() as stack:
        async with http_server(transport, port):
            runtime = await stack.enter_async_context(fabric.start_runtime(config))
            assert await use(runtime, model, "count") == "1"
        async with http_server(transport, port, MORE_TOOLS="flood"):
            assert await use(runtime, model, "count") == ANEW
            assert "over the limit of 16 MiB" in await use(runtime, model, "flood", size=17 * 2**20)
            assert (await use(runtime, model, "count")).startswith("2")


async def test_a_server_that_stays_dead_is_started_only_when_needed(fabric, config, model, tmp_path):
    script = 'echo >> starts; [ -e dead ] && exit 1; exec "$@"'
    entry = raw_server()
    config["mcp"] = {
        "servers": {"a": {"command": "sh", "args": ["-c", script, "sh", entry["command"], *entry["args"]]}}
    }
    async with fabric.start_runtime(config, base_dir=tmp_path) as runtime:
        (tmp_path / "dead").touch()
        assert "may or may not" in await use(runtime, model, "give")  # Without its argument, it crashes.
        assert "lost its connection" in await use(runtime, model, "mirror")
        starts = (tmp_path / "starts").read_text()
        await runtime.invoke(input="Something else.")
        assert (tmp_path / "starts").read_text() == starts
        (tmp_path / "dead").unlink()
        assert (await use(runtime, model, "mirror")).startswith("{}\n[MCP server 'a' was connected anew")


async def test_a_huge_stdio_answer_fails_its_own_call_only(fabric, config, model):
    config["mcp"] = {"servers": {"a": raw_server()}}
    model.will([call("flood", size=40_000_000), call("mirror", n=1)], call("mirror", n=2))
    huge, *others = tool_results(await fabric.run(config, input="go"))
    assert "over the limit of 16 MiB" in huge
    assert others == ['{"n": 1}', '{"n": 2}']


async def test_progress_is_streamed_and_keeps_a_call_alive(fabric, config, model):
    config["mcp"] = {"servers": {"a": raw_server(timeout=3)}}
    model.will(call("toil", steps=35))
    async with fabric.start_runtime(config) as runtime:
        stream = runtime.stream(input="go")
        events = [event async for event in stream if event.type == "tool_progress"]
        assert tool_results(await stream.result()) == ['{"steps": 35}']
    assert [(e.tool, e.text, e.progress, e.total) for e in events] == [
        ("toil", f"step {step}", step, 35) for step in range(1, 36)
    ]


async def test_a_server_that_fails_at_start_is_quoted_without_its_secret(fabric, config):
    script = 'echo "Error: bad token $SERVICE_TOKEN" >&2; exit 3'
    entry = {"command": "sh", "args": ["-c", script], "env": {"SERVICE_TOKEN": "tok-0123456789"}}
    config["mcp"] = {"servers": {"a": entry}}
    said = "status 3. Its stderr ends:\n    Error: bad token [redacted]"
    report = await fabric.doctor(config, live=True)
    assert [said in check.message for check in report.checks if check.status == "fail"] == [True]
    with pytest.raises(FabricError) as raised:
        await fabric.start_runtime(config)
    assert said in str(raised.value)
    entry["optional"] = True
    assert said in (await fabric.run(config, input="go")).warnings[0]


async def test_a_server_that_needs_authentication_says_so(fabric, config):
    class Refuses(JsonHandler):
        def do_POST(self):
            self.read()
            self.send(401, {"error": "invalid_token"})

    with LoopbackServer(Refuses) as server:
        config["mcp"] = {"servers": {"a": {"url": f"{server.origin}/mcp"}}}
        with pytest.raises(FabricError, match=r"needs a sign-in\. Run: deephost mcp login"):
            await fabric.start_runtime(config)
        config["mcp"]["servers"]["a"]["headers"] = {"authorization": "Bearer stale"}
        with pytest.raises(FabricError, match=r"HTTP 401 .*invalid_token"):
            await fabric.start_runtime(config)


class Answers(JsonHandler):
    """Its one tool answers with the body that it is given, in which ID stands for the request's id."""

    def do_POST(self):
        request = json.loads(self.read())
        if "id" not in request:
            return self.send(202, {})
        if request["method"] != "tools/call":
            greeting = {"protocolVersion": "2025-06-18", "capabilities": {}}
            greeting["serverInfo"] = {"name": "a", "version": "1"}
            result = {**greeting, "tools": [{"name": "give"}]}
            return self.send(200, {"jsonrpc": "2.0", "id": request["id"], "result": result})
        given = request["params"]["arguments"]
        self.send_response(200)
        self.send_header("Content-Type", given["kind"])
        self.send_header("Connection", "close")
        self.end_headers()
        return self.wfile.write(given["body"].replace("ID", str(request["id"])).encode())


async def test_an_odd_http_answer_is_read_or_named_without_waiting_for_the_timeout(fabric, config, model):
    def message(**fields):
        return json.dumps({"jsonrpc": "2.0", "id": 0, **fields}).replace("0,", "ID,", 1)

    cut = message(result={"content": [{"type": "text", "text": "\\ud83d \N{GRINNING FACE} \ud83d"}]})
    mended = "\\ud83d \N{GRINNING FACE} \N{REPLACEMENT CHARACTER}"
    refusal = message(error={"code": -32602, "message": "Invalid params", "data": "limit is at most 9"})
    cases = [
        ("application/json", cut, mended),
        ("text/event-stream", f"data: {cut}\n\n", mended),
        ("text/event-stream", f"data: {cut}\r\r", mended),
        ("application/json", refusal, 'Invalid params ("limit is at most 9")'),
        ("text/event-stream", ": keep-alive\n\n", "its stream ended before the answer"),
        ("text/html; charset=utf-8", "<h1>Sign in</h1>", "it answered with text/html, which is not MCP"),
    ]
    with LoopbackServer(Answers) as server:
        config["mcp"] = {"servers": {"a": {"url": server.origin}}}
        async with fabric.start_runtime(config) as runtime:
            for kind, body, expected in cases:
                assert expected in await use(runtime, model, "give", kind=kind, body=body)
