"""Warms up a template: imports what hosts will need, and runs dummy turns to fill the libraries' caches."""

import asyncio
import json
import re
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from deephost.process import wire
from deephost.process.channel import Channel
from deephost.process.host import Host
from deephost.resolve.redaction.redactor import Redactor
from deephost.types.content import UserMessage
from deephost.types.reports import DoctorCheck, RunPlan
from deephost.types.results import ArtifactRef
from deephost.types.served import SERVED_RUN, ServedRun
from deephost_adapter.agent.user_graph.modules import mark_template_modules
from deephost_adapter.compat.lazy_types import load_feature
from deephost_adapter.models.profiles import plugins_installed
from deephost_config.root import FabricConfig

Watch = AbstractContextManager[None]

_NAME = "warm-up"
_USE_A_TOOL = "Use a tool."
_CALL = {"name": "ls", "args": {"path": "/"}}


def warm_up(features: Sequence[str]) -> None:
    """Import the modules named in `features`, and run the dummy turns if they include a model client."""
    for module in features:
        with suppress(ImportError):  # The preflight reports a missing package.
            load_feature(module)
            if module == "httpcore2":
                from deephost_adapter.compat.tls import make_contexts_ahead

                make_contexts_ahead()
    if any(module.startswith("langchain_") for module in features):
        _run_dummy_host([_plain_turn(), _served_turn()], "langchain_openai" in features, nullcontext())
    # Many hosts need these, and the dummy turns do not.
    for model in (wire.Alive, wire.GateRequest, wire.Verdict, ArtifactRef, DoctorCheck):
        model.model_rebuild()
    mark_template_modules()


def rehearse(watched: Watch, *, is_thorough: bool = False) -> None:
    """Run the plain turn, which does only what every host does, or both dummy turns."""
    turns = [_plain_turn(), _served_turn()] if is_thorough else [_plain_turn()]
    _run_dummy_host(turns, "langchain_openai.chat_models" in sys.modules, watched)


def _plain_turn() -> wire.Turn:
    return wire.Turn(invocation_id=_NAME, request_id=_NAME, message=UserMessage(text="Hello."))


def _served_turn() -> wire.Turn:
    """Return a turn like a server's, which streams and calls a tool."""
    run = ServedRun(assistant_id=_NAME, graph_id=_NAME, metadata={}, tags=[], user_keys=[])
    return wire.Turn(
        number=2,
        invocation_id=_NAME,
        request_id=_NAME,
        message=UserMessage(text=_USE_A_TOOL),
        stream=True,
        configurable={SERVED_RUN: run.model_dump()},
    )


def _run_dummy_host(turns: Sequence[wire.Turn], over_http: bool, watched: Watch) -> None:
    # A profile plugin may read the environment or start a thread as it loads, so only a host may load one.
    if not plugins_installed():
        with _scratch_folder() as folder:
            asyncio.run(_with_dummy_model(folder, turns, over_http, watched))


@contextmanager
def _scratch_folder() -> Iterator[Path]:
    """Make a temporary folder that goes even if this process is killed, as it is when its caller exits."""
    with tempfile.TemporaryDirectory(prefix="deephost-") as folder, ExitStack() as stack:
        with suppress(OSError):  # Some containers have no shell.
            remover = ["/bin/sh", "-c", 'read -r _; rm -rf -- "$0"', folder]
            stack.enter_context(subprocess.Popen(remover, stdin=subprocess.PIPE))
        yield Path(folder)


async def _with_dummy_model(
    folder: Path, turns: Sequence[wire.Turn], over_http: bool, watched: Watch
) -> None:
    model: dict[str, Any] = {"provider": "scripted", "model": _NAME}
    if not over_http:
        script = ["Done.", {"tool_calls": [_CALL]}, "Done."]
        await _run_turns(folder, {**model, "settings": {"script": script}}, turns, watched)
        return
    async with await asyncio.start_server(_serve_dummy_model, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        model.update(provider="openai-compatible", base_url=url, auth="none")
        await _run_turns(folder, model, turns, watched)


async def _run_turns(folder: Path, model: dict[str, Any], turns: Sequence[wire.Turn], watched: Watch) -> None:
    """Run a `Host` in this process, and be its caller."""
    config = FabricConfig.from_mapping({"models": {"default": model}, "runtime": {"timeout_seconds": 10}})
    start = wire.Start(plan=RunPlan.of(config, folder), folder=folder, runtime_id=_NAME, thread_id=_NAME)
    to_host, to_caller = map(Channel, socket.socketpair())
    with closing(to_host), closing(to_caller):
        requests: list[wire.Request] = [start, *turns]
        for request in requests:
            to_host.send(wire.encode(request))
        async with asyncio.timeout(30), asyncio.TaskGroup() as tasks:
            with watched:
                tasks.create_task(Host(to_caller, Redactor()).serve())
                for _ in turns:
                    await _await_success(to_host)
            to_host.send(wire.encode(wire.Command(type="stop")))


async def _await_success(host: Channel) -> None:
    """Wait for the end of a turn. It uses no `wire.decode_reply`, which a host never needs."""
    reply: dict[str, Any] = {}
    while reply.get("type") not in ("done", "failed"):
        reply = json.loads(await host.receive())
    if reply.get("status") != "succeeded":
        raise RuntimeError(f"A dummy turn failed: {reply['error']}")


async def _serve_dummy_model(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Answer one chat completion request: with a tool call if it asks for one, and else with text."""
    length = re.search(rb"content-length: (\d+)", (await reader.readuntil(b"\r\n\r\n")).lower())
    request = await reader.readexactly(int(length[1])) if length else b""
    message: dict[str, Any] = {"role": "assistant", "content": "Done."}
    if _USE_A_TOOL.encode() in request and b"tool_call_id" not in request:
        function = {"name": _CALL["name"], "arguments": json.dumps(_CALL["args"])}
        message["tool_calls"] = [{"index": 0, "id": _NAME, "type": "function", "function": function}]
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
    streams = _USE_A_TOOL.encode() in request
    choice = {"index": 0, "delta" if streams else "message": message, "finish_reason": "stop"}
    body = json.dumps({"id": _NAME, "model": _NAME, "choices": [choice], "usage": usage, "data": []})
    kind = "application/json"
    if streams:
        kind, body = "text/event-stream", f"data: {body}\n\ndata: [DONE]\n\n"
    head = f"HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\nContent-Length: {len(body)}\r\nConnection: close"
    writer.write(f"{head}\r\n\r\n{body}".encode())
    writer.close()
    await writer.wait_closed()
