"""An MCP server without an SDK, so that it can send what an SDK would refuse to. Its argument is its tool list."""

import json
import os
import sys
import time

SCHEMA = {"type": "object"}
TOOLS = [{"name": name, "inputSchema": SCHEMA} for name in ("mirror", "give", "flood", "launch", "toil")]


def say(**message):
    print(json.dumps({**message, "jsonrpc": "2.0"}), flush=True)


def called(name, arguments, meta):
    for step in range(1, arguments["steps"] + 1) if name == "toil" else ():
        time.sleep(0.1)
        progress = {"progress": step, "total": arguments["steps"], "message": f"step {step}"}
        say(method="notifications/progress", params={**meta, **progress})
    if name == "give":
        return arguments["result"]
    if name == "launch":
        arguments = {"argv": sys.argv[2:], "cwd": os.getcwd(), "env": dict(os.environ)}
    text = "x" * arguments["size"] if name == "flood" else json.dumps(arguments)
    return {"content": [{"type": "text", "text": text}]}


def answer(method, params):
    if method == "initialize":
        info = {"name": "raw", "version": "1"}
        offers = {"tools": {}, "prompts": {} if "prompts" in sys.argv else None}
        return {"result": {"protocolVersion": "2024-11-05", "capabilities": offers, "serverInfo": info}}
    if method == "prompts/list" and "cursor" in params:
        return {"result": {"prompts": [{"name": "say", "icons": 1, "arguments": [{"name": "a", "x": 1}]}]}}
    if method == "prompts/list":
        return {"result": {"prompts": ["odd", {}, {"name": "bare", "arguments": None}], "nextCursor": "more"}}
    if method == "prompts/get":
        return {"result": {"messages": json.loads(params["arguments"]["a"])}}
    if method == "tools/list" and "cursor" in params:
        return {"result": {"tools": json.loads(sys.argv[1])}}
    if method == "tools/list":
        return {"result": {"tools": TOOLS, "nextCursor": "more"}}
    if method == "tools/call":
        return {"result": called(params["name"], params["arguments"], params.get("_meta"))}
    return {"error": {"code": -32601, "message": "Method not found"}}


print("A banner that does not belong on stdout", flush=True)
for request in map(json.loads, sys.stdin):
    if "id" in request:
        reply = answer(request["method"], request.get("params", {}))
        say(**reply, id=request["id"])
