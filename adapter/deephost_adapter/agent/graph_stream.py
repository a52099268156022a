"""Forwards LangGraph's own stream to a caller that asked for some of its modes."""

import asyncio
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from typing import Any, cast

from langchain_core.messages import BaseMessage, BaseMessageChunk
from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.types import StreamMode

from deephost.resolve.redaction.redactor import RedactedStream
from deephost.runtime.messages.formats import to_langchain_message
from deephost.types.events import GraphEvent, GraphMode
from deephost_adapter.agent.history import message_to_mapping
from deephost_adapter.agent.turn import RunningTurn, Scope
from deephost_adapter.agent.values import as_json
from deephost_adapter.compat.stack import Graph
from deephost_config.harness import MAIN_AGENT

Part = tuple[tuple[str, ...], str, Any]
"""A namespace, a mode and the data."""

_SOURCE_OF_MODE: dict[GraphMode, StreamMode] = {
    "tasks": "tasks",
    "steps": "tasks",
    "debug": "debug",
    "tools": "tools",
}
_MAX_DEPTH = 20


def forward(turn: RunningTurn, mode: GraphMode, namespace: Sequence[str], data: Any) -> None:
    """Send the caller a part of the stream without secrets, if it asked for that mode."""
    if mode not in turn.request.graph_modes:
        return
    redact = turn.redactor.conversation
    turn.send(
        GraphEvent(
            agent=MAIN_AGENT,
            turn=turn.request.number,
            mode=mode,
            namespace=redact([turn.subagent_namespaces.get(name, name) for name in namespace]),
            data=redact(_to_json(data)),
        )
    )


def announce_call(scope: Scope, call_id: str, metadata: Mapping[str, Any] | None = None) -> None:
    """Say where in the graph a reply or a tool call starts. Without `metadata`, it is the running node's."""
    turn = scope.turn
    if not turn.request.graph_modes:
        return
    found = ensure_config().get("metadata", {}) if metadata is None else metadata
    *namespace, task = str(found.get("langgraph_checkpoint_ns", "")).split("|")
    if metadata is None:  # If the tool runs a subagent, clients know that by the call's id.
        turn.subagent_namespaces[task] = f"tools:{call_id}"
    forward(turn, "calls", namespace, {"id": call_id, "metadata": _public_metadata(turn, found)})


async def stream_parts(
    turn: RunningTurn,
    graph: Graph,
    graph_input: Any,
    config: RunnableConfig,
    modes: Sequence[StreamMode],
    **options: Any,
) -> AsyncGenerator[Part, None]:
    """Run the graph, yield its parts in at least `modes`, and forward those that the caller asked for."""
    asked = turn.request.graph_modes
    extra = {_SOURCE_OF_MODE[mode] for mode in asked if mode in _SOURCE_OF_MODE}
    options.update(stream_mode=[*modes, *extra], subgraphs=True)
    if "events" in asked:
        parts = _parts_among_events(turn, graph.astream_events(graph_input, config, version="v2", **options))
    else:
        parts = cast(AsyncGenerator[Part, None], graph.astream(graph_input, config, **options))
    async with aclosing(parts):
        async for part in parts:
            if asked:
                _forward_part(turn, *part)
            yield part


def _forward_part(turn: RunningTurn, namespace: Sequence[str], mode: str, data: Any) -> None:
    if namespace and "subgraphs" not in turn.request.graph_modes:
        return
    match mode, data:
        case "updates", _ if "__interrupt__" not in data:  # The caller gets that as an approval.
            forward(turn, "updates", namespace, data)
        case "values", _ if namespace:  # The runner sends the graph's own, after its messages.
            forward(turn, "values", namespace, data)
        case "custom", _:
            forward(turn, "custom", namespace, data)
        case "tools", {"event": "tool-output-delta"}:  # A call's start and end have events of their own.
            forward(turn, "tools", namespace, data)
        case "debug", {"type": "task" | "task_result", "payload": task}:
            forward(turn, "debug", namespace, {**data, "payload": _with_public_metadata(turn, task)})
        case "tasks", _:
            task = _with_public_metadata(turn, data)
            forward(turn, "tasks", namespace, task)
            forward(turn, "steps", namespace, {key: task[key] for key in task if key != "input"})


async def _parts_among_events(turn: RunningTurn, events: Any) -> AsyncGenerator[Part, None]:
    """Forward what `astream_events` yields, and yield the graph's own parts, which are among that."""
    texts: dict[str, tuple[RedactedStream, dict[str, Any]]] = {}
    """By run, the text that is being streamed, and its last event. A secret may come in pieces."""

    def send(event: dict[str, Any]) -> None:
        forward(turn, "events", (), _with_public_metadata(turn, event))

    async with aclosing(events):
        async for event in events:
            chunk = event["data"].get("chunk") if event["event"].endswith("_stream") else None
            if event["event"] == "on_chain_stream" and not event["parent_ids"]:
                namespace, mode, data = cast(Part, chunk)
                if mode == "updates" and not namespace:
                    send({**event, "data": {"chunk": data}})
                yield namespace, mode, data
            elif isinstance(chunk, str | BaseMessageChunk):
                stream, _ = texts.get(event["run_id"]) or (RedactedStream(turn.redactor.conversation), None)
                texts[event["run_id"]] = stream, event
                send(_with_text(event, stream.feed(chunk if isinstance(chunk, str) else str(chunk.text))))
            else:
                if event["event"] == "on_tool_end":  # It may show an env file that is new.
                    await asyncio.to_thread(turn.redactor.refresh, _text_of(event["data"].get("output")))
                if event["event"].endswith("_end") and event["run_id"] in texts:
                    stream, last = texts.pop(event["run_id"])
                    rest = stream.flush()
                    if rest:
                        send(_with_text(last, rest))
                send(event)


def _text_of(output: Any) -> str:
    return str(output.text if isinstance(output, BaseMessage) else output)


def _with_text(event: dict[str, Any], text: str) -> dict[str, Any]:
    """Return a stream's event with only this text in its chunk."""
    chunk = event["data"]["chunk"]
    piece = text if isinstance(chunk, str) else {"type": chunk.type, "id": chunk.id, "content": text}
    return {**event, "data": {"chunk": piece}}


def _public_metadata(turn: RunningTurn, metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out what LangChain copies from `configurable`, which may be for the agent's code alone."""
    private = {"thread_id", *turn.request.configurable, *(turn.request.context or ())}
    return {key: value for key, value in metadata.items() if key not in private}


def _with_public_metadata(turn: RunningTurn, data: dict[str, Any]) -> dict[str, Any]:
    return {**data, "metadata": _public_metadata(turn, data["metadata"])} if "metadata" in data else data


def _to_json(value: Any, depth: int = 0) -> Any:
    """Return a value as JSON, with its messages in the form that they have in a conversation."""
    if isinstance(value, BaseMessage) and not isinstance(value, BaseMessageChunk):
        return as_json(to_langchain_message(message_to_mapping(value)))
    if isinstance(value, dict) and depth < _MAX_DEPTH:
        return {str(key): _to_json(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list) and depth < _MAX_DEPTH:
        return [_to_json(item, depth + 1) for item in value]
    return as_json(value)
