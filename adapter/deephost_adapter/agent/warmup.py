"""Warms up a template: imports what hosts will need, and runs a dummy turn to fill the libraries' caches."""

import asyncio
import json
import re
import sys
import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager, AsyncExitStack, nullcontext, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from deephost.process import wire
from deephost.resolve.redaction.redactor import Redactor
from deephost.types.content import UserMessage
from deephost.types.events import StreamEvent
from deephost.types.reports import RunPlan
from deephost.types.results import ArtifactRef, ErrorInfo, Message
from deephost.types.tools import ToolAnswer
from deephost_adapter.agent.startup import open_agent
from deephost_adapter.compat.lazy_types import load_feature
from deephost_adapter.models.profiles import plugins_installed
from deephost_config.root import FabricConfig

Watch = AbstractContextManager[None]

_USE_A_TOOL = "Use a tool."
_CALL = {"name": "ls", "args": {"path": "/"}}


def warm_up(features: Sequence[str]) -> None:
    """Import the modules named in `features`, and run a dummy turn if they include a model client."""
    for module in features:
        with suppress(ImportError):  # The preflight reports a missing package.
            load_feature(module)
    if any(module.startswith("langchain_") for module in features):
        _run_dummy_turn(_USE_A_TOOL, "langchain_openai" in features, nullcontext())


def rehearse(watched: Watch) -> None:
    """Run a dummy turn with no tool call, which does only what every host does."""
    _run_dummy_turn("Hello.", "langchain_openai.chat_models" in sys.modules, watched)


def _run_dummy_turn(text: str, over_http: bool, watched: Watch) -> None:
    # A profile plugin may read the environment or start a thread as it loads, so only a host may load one.
    if not plugins_installed():
        with tempfile.TemporaryDirectory(prefix="deephost-") as folder:
            asyncio.run(_with_dummy_model(Path(folder), text, over_http, watched))


async def _with_dummy_model(folder: Path, text: str, over_http: bool, watched: Watch) -> None:
    model: dict[str, Any] = {"provider": "scripted", "model": "warm-up"}
    if not over_http:
        calls = [{"tool_calls": [_CALL]}] if text == _USE_A_TOOL else []
        await _one_turn(folder, {**model, "settings": {"script": [*calls, "Done."]}}, text, watched)
        return
    # The client compiles each of these at its first use, and one turn uses only one.
    for name in ("ChatCompletion", "ChatCompletionChunk"):
        getattr(import_module("openai.types.chat"), name).model_rebuild()
    async with await asyncio.start_server(_serve_dummy_model, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        model.update(provider="openai-compatible", base_url=url, auth="none")
        await _one_turn(folder, model, text, watched)


async def _one_turn(folder: Path, model: dict[str, Any], text: str, watched: Watch) -> None:
    config = FabricConfig.from_mapping({"models": {"default": model}, "runtime": {"timeout_seconds": 10}})
    start = wire.Start(
        plan=RunPlan.of(config, folder), folder=folder, runtime_id="warm-up", thread_id="warm-up"
    )
    turn = wire.Turn(invocation_id="warm-up", request_id="warm-up", message=UserMessage(text=text))
    requests: tuple[wire.Request, ...] = (
        start,
        turn,
        wire.Verdict(number=0, error=None),
        wire.Command(type="stop"),
    )
    lines = list(map(wire.encode, requests))
    async with asyncio.timeout(30), AsyncExitStack() as stack:
        with watched:
            for line in lines:
                wire.decode_request(line)
            agent = await stack.enter_async_context(open_agent(start, _NullSink(), Redactor()))
            wire.encode(wire.Ready(cursor=await agent.close_calls()))
            wire.encode(await agent.run(turn, asyncio.get_running_loop().create_future()))
    for reply in (wire.Alive(), wire.GateRequest(number=0, refused=None), wire.Stopped(warnings=[])):
        wire.encode(reply)
    ArtifactRef.model_rebuild()  # Needed by any turn that changes a file, which this one did not.


class _NullSink:
    """A `Sink` that encodes each message, to warm up the encoder, and then drops it."""

    seconds_left = 0.0

    def use_store(self, operations: object) -> list[Any]:
        return []

    async def ask(self, kind: str, content: object) -> None:
        pass

    def event(self, event: StreamEvent) -> None:
        wire.encode(wire.Emitted(event=event))

    async def save(self, *, workspace_changed: bool) -> None:
        pass

    def history(self, keep: int, messages: list[Message]) -> None:
        wire.encode(wire.History(keep=keep, messages=messages))

    async def admit(self, refused: ErrorInfo | None) -> ErrorInfo | None:
        return None

    async def call(self, name: str, arguments: dict[str, Any], call_id: str) -> ToolAnswer:
        return ToolAnswer(text="")


async def _serve_dummy_model(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Answer one chat completion request: with a tool call if it asks for one, and else with text."""
    length = re.search(rb"content-length: (\d+)", (await reader.readuntil(b"\r\n\r\n")).lower())
    request = await reader.readexactly(int(length[1])) if length else b""
    message: dict[str, Any] = {"role": "assistant", "content": "Done."}
    if _USE_A_TOOL.encode() in request and b"tool_call_id" not in request:
        function = {"name": _CALL["name"], "arguments": json.dumps(_CALL["args"])}
        message["tool_calls"] = [{"id": "warm-up", "type": "function", "function": function}]
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    body = json.dumps({"id": "warm-up", "model": "warm-up", "choices": [choice], "usage": usage, "data": []})
    head = f"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\nConnection: close"
    writer.write(f"{head}\r\n\r\n{body}".encode())
    writer.close()
    await writer.wait_closed()
