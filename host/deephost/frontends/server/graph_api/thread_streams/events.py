"""Translates a run's frames into the events of the thread protocol (`@langchain/protocol`)."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from deephost.frontends.server.state.records import RESULT, Frame, Run
from deephost.frontends.server.views import Json

Namespace = tuple[str, ...]


class Event(NamedTuple):
    method: str
    namespace: Namespace
    data: Any
    """A JSON value, or bytes that hold one."""
    node: str | None = None

    @property
    def channel(self) -> str:
        if self.method == "custom" and "name" in self.data:
            return f"custom:{self.data['name']}"
        return self.method.partition(".")[0]


@dataclass
class _Message:
    """A message that has started. Clients keep one open for each namespace and node."""

    id: str
    node: str
    index: int = -1
    """Of its last block."""
    kind: str | None = None
    """The type of the block that is open."""
    pieces: list[str] = field(default_factory=list)


class Translator:
    """Translates one run, from its first frame on. The same frames always give the same events."""

    def __init__(self, graph_name: str) -> None:
        self._graph_name = graph_name
        self._has_begun = False
        self._messages: dict[tuple[Namespace, str], _Message] = {}
        self._subagent_names: dict[str, str] = {}
        self._subgraphs: set[Namespace] = set()
        self._interrupts: list[Json] = []

    def translate(self, frame: Frame, run: Run) -> Iterator[Event]:
        name, *path = frame.event.split("|")
        namespace = tuple(path)
        if not self._has_begun:
            self._has_begun = True
            yield self._lifecycle((), "running")
        for depth in range(1, len(namespace) + 1):
            yield from self._start_subgraph(namespace[:depth])
        match name:
            case "values":
                yield Event("values", namespace, _without_interrupts(frame.data))
            case "messages":
                yield from self._on_message(namespace, *json.loads(frame.data))
            case "tools":
                yield from self._on_tool(namespace, json.loads(frame.data))
            case "tasks":
                yield from self._on_task(namespace, json.loads(frame.data))
            case "updates":
                for node, values in json.loads(frame.data).items():
                    if not node.startswith("__"):
                        yield Event("updates", namespace, {"node": node, "values": values or {}}, node)
            case "custom":
                yield Event("custom", namespace, _custom(json.loads(frame.data)))
            case "checkpoints":
                yield Event("checkpoints", namespace, _checkpoint(json.loads(frame.data)))
            case "end" if self._interrupts or run.status == "interrupted":
                yield from self._end("interrupted")
            case "end":
                yield from self._end("completed")
            case "error":
                yield from self._end("failed", error="{error}: {message}".format_map(json.loads(frame.data)))
            case _ if name == RESULT and b'"__interrupt__"' in frame.data:
                self._interrupts = json.loads(frame.data).get("__interrupt__", [])

    def _lifecycle(self, namespace: Namespace, status: str, **fields: Any) -> Event:
        name = self._graph_name
        if namespace:
            node, _, call_id = namespace[-1].partition(":")
            name = self._subagent_names.get(call_id, node)
            if status == "started" and call_id in self._subagent_names:
                fields["cause"] = {"type": "toolCall", "tool_call_id": call_id}
        return Event("lifecycle", namespace, {"event": status, "graph_name": name, **fields})

    def _start_subgraph(self, namespace: Namespace) -> Iterator[Event]:
        if namespace not in self._subgraphs:
            self._subgraphs.add(namespace)
            yield self._lifecycle(namespace, "started")

    def _end_subgraph(self, parent: Namespace, started_by: str, error: Any) -> Iterator[Event]:
        """End the subgraph that a task or a tool call ran, if it ran one."""
        for namespace in sorted(self._subgraphs):
            if namespace[:-1] == parent and namespace[-1].partition(":")[2] == started_by:
                self._subgraphs.remove(namespace)
                if error:
                    yield self._lifecycle(namespace, "failed", error=str(error))
                else:
                    yield self._lifecycle(namespace, "completed")

    def _end(self, status: str, **fields: Any) -> Iterator[Event]:
        for namespace, node in list(self._messages):
            yield from self._finish_message(namespace, node)
        for namespace in sorted(self._subgraphs, reverse=True):
            yield self._lifecycle(namespace, status, **fields)
        for each in self._interrupts:
            # The JavaScript SDK reads `payload`, and the Python one `value`.
            request = {"interrupt_id": each["id"], "payload": each["value"], "value": each["value"]}
            yield Event("input.requested", (), request)
        yield self._lifecycle((), status, **fields)

    def _on_task(self, namespace: Namespace, task: Json) -> Iterator[Event]:
        if "result" in task and not task["interrupts"]:
            yield from self._end_subgraph(namespace, task["id"], task["error"])
        yield Event("tasks", namespace, task)

    def _on_tool(self, namespace: Namespace, call: Json) -> Iterator[Event]:
        call_id = call["toolCallId"]
        match call["event"]:
            case "on_tool_start":
                if "subagent_type" in call["input"]:
                    self._subagent_names[call_id] = str(call["input"]["subagent_type"])
                data = {"event": "tool-started", "tool_name": call["name"], "input": call["input"]}
            case "on_tool_event":
                delta = call["data"] if isinstance(call["data"], str) else json.dumps(call["data"])
                data = {"event": "tool-output-delta", "delta": delta}
            case "on_tool_end":
                yield from self._end_subgraph(namespace, call_id, None)
                data = {"event": "tool-finished", "output": call["output"]}
            case _:
                yield from self._end_subgraph(namespace, call_id, call["error"])
                data = {"event": "tool-error", "message": _text_of(call["error"])}
        yield Event("tools", namespace, {**data, "tool_call_id": call_id})

    def _on_message(self, namespace: Namespace, chunk: Json, metadata: Json) -> Iterator[Event]:
        if chunk["type"] == "tool":  # The `tools` and `values` channels have it.
            return
        node = self._node_for(namespace, chunk["id"], metadata["langgraph_node"])
        if (namespace, node) not in self._messages:
            retried, is_retry, _ = chunk["id"].rpartition("-retry-")
            # A second start under one id takes the place of the first.
            message_id = retried if is_retry else chunk["id"]
            self._messages[namespace, node] = _Message(chunk["id"], node)
            start = {
                "role": "ai",
                "id": message_id,
                "metadata": {"langgraph_node": metadata["langgraph_node"]},
            }
            yield Event("messages", namespace, {"event": "message-start", **start}, node)
        message = self._messages[namespace, node]
        reasoning = chunk["additional_kwargs"].get("reasoning_content", "")
        blocks = [
            *_add_text(message, "reasoning", reasoning),
            *_add_text(message, "text", _text_of(chunk["content"])),
            *(data for call in chunk["tool_calls"] for data in _add_call(message, call)),
        ]
        yield from (Event("messages", namespace, data, node) for data in blocks)
        if chunk.get("chunk_position") == "last":
            yield from self._finish_message(namespace, node, chunk["usage_metadata"])

    def _node_for(self, namespace: Namespace, message_id: str, node: str) -> str:
        """Return the node to send a message under. One that streams beside another of its node gets its own."""
        own = f"{node}:{message_id}"
        other = self._messages.get((namespace, node))
        is_taken = other is not None and other.id != message_id
        return own if is_taken or (namespace, own) in self._messages else node

    def _finish_message(self, namespace: Namespace, node: str, usage: Json | None = None) -> Iterator[Event]:
        message = self._messages.pop((namespace, node))
        finish = {"event": "message-finish", **({"usage": usage} if usage else {})}
        return (Event("messages", namespace, data, node) for data in [*_finish_block(message), finish])


def _add_text(message: _Message, kind: str, text: str) -> Iterator[Json]:
    if not text:
        return
    if message.kind != kind:
        yield from _finish_block(message)
        message.kind = kind
        message.index += 1
        yield {"event": "content-block-start", "index": message.index, "content": {"type": kind, kind: ""}}
    message.pieces.append(text)
    yield {
        "event": "content-block-delta",
        "index": message.index,
        "delta": {"type": f"{kind}-delta", kind: text},
    }


def _add_call(message: _Message, call: Json) -> Iterator[Json]:
    yield from _finish_block(message)
    message.index += 1
    start = {**call, "type": "tool_call_chunk", "args": ""}
    yield {"event": "content-block-start", "index": message.index, "content": start}
    yield {"event": "content-block-finish", "index": message.index, "content": {**call, "type": "tool_call"}}


def _finish_block(message: _Message) -> Iterator[Json]:
    if message.kind:
        block = {"type": message.kind, message.kind: "".join(message.pieces)}
        message.kind = None
        message.pieces = []
        yield {"event": "content-block-finish", "index": message.index, "content": block}


def _text_of(content: str | list[Any]) -> str:
    if isinstance(content, str):
        return content
    return "".join(part if isinstance(part, str) else part.get("text", "") for part in content)


def _without_interrupts(values: bytes) -> Any:
    """Drop the interrupts from values. The protocol has them in its `input` channel."""
    if b'"__interrupt__"' not in values:
        return values
    return {key: value for key, value in json.loads(values).items() if key != "__interrupt__"}


def _custom(data: Any) -> Json:
    match data:
        case {"name": str(), "payload": _}:
            return dict(data)
    return {"payload": data}


def _checkpoint(state: Json) -> Json:
    metadata = state["metadata"]
    data = {
        "id": state["checkpoint"]["checkpoint_id"],
        "step": metadata["step"],
        "source": metadata["source"],
    }
    # The React hook offers the last parent that it saw as the place to edit from, which is before the input.
    if metadata["source"] == "input":
        data["parent_id"] = state["parent_checkpoint"]["checkpoint_id"]
    return data
