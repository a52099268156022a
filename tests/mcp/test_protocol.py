"""Servers that cut their stream, ask for slow polling or speak another revision."""

import asyncio
import json
import queue
from types import SimpleNamespace

import pytest

from deephost import FabricError
from deephost_adapter.mcp.requests import call_as_task
from tests.support.model_server import JsonHandler, LoopbackServer
from tests.support.waiting import until


@pytest.mark.slow
async def test_new_tools_are_heard_of_after_the_stream_was_cut_twice(fabric, config, model):
    tools = []
    streams = []
    announcements = queue.Queue()

    class Cuts(JsonHandler):
        def respond(self, kind, length, body=b""):
            self.send_response(200)
            for name, value in {
                "Content-Type": kind,
                "Content-Length": length,
                "Mcp-Session-Id": "1",
            }.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

        def do_POST(self):
            request = json.loads(self.read())
            if "id" not in request:
                return self.send(202, {})
            about = {
                "protocolVersion": "2025-06-18",
                "capabilities": {},
                "serverInfo": {"name": "a", "version": "1"},
            }
            result = about if request["method"] == "initialize" else {"tools": tools}
            body = json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}).encode()
            return self.respond("application/json", len(body), body)

        def do_GET(self):
            self.close_connection = True
            self.respond("text/event-stream", 10**6)
            streams.append(self)
            if len(streams) == 3:
                for event in iter(announcements.get, None):
                    self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())

    async def offered(runtime):
        await runtime.invoke(input="go")
        return model.requests[-1].tools

    with LoopbackServer(Cuts) as server:
        config["mcp"] = {"servers": {"a": {"url": f"{server.origin}/mcp"}}}
        try:
            async with fabric.start_runtime(config) as runtime, asyncio.timeout(60):
                await until(lambda: len(streams) == 3)
                assert "late" not in await offered(runtime)
                tools.append({"name": "late", "inputSchema": {"type": "object"}})
                announcements.put({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"})
                while "late" not in await offered(runtime):
                    await asyncio.sleep(0.1)
        finally:
            announcements.put(None)


async def test_a_task_is_polled_at_its_own_interval(monkeypatch):
    slept = []
    polled_at = []

    async def sleep(seconds):
        slept.append(seconds)

    async def request(method, params):
        if method == "tasks/get":
            polled_at.append(sum(slept))
        task = {
            "taskId": "t",
            "status": "working" if len(polled_at) < 2 else "completed",
            "pollInterval": 5000,
        }
        return {"task": task} if method == "tools/call" else task

    with monkeypatch.context() as patch:
        patch.setattr(asyncio, "sleep", sleep)
        await call_as_task("slow", {}, SimpleNamespace(request=request), lambda *_: None)
    assert polled_at == [5, 10]


@pytest.mark.parametrize("status", [200, 400])
async def test_a_newer_revision_is_named_beside_ours(fabric, config, status):
    class Newer(JsonHandler):
        def do_POST(self):
            request = json.loads(self.read())
            data = {"supported": ["2026-07-28"], "requested": request["params"]["protocolVersion"]}
            error = {"code": -32022, "message": "Unsupported protocol version", "data": data}
            self.send(status, {"jsonrpc": "2.0", "id": request["id"], "error": error})

    with LoopbackServer(Newer) as server:
        config["mcp"] = {"servers": {"a": {"url": f"{server.origin}/mcp"}}}
        with pytest.raises(
            FabricError, match=r"speaks MCP revision 2026-07-28, and deephost speaks .*2025-11-25"
        ):
            await fabric.start_runtime(config)
