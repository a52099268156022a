"""Encodes a run's replies and tool calls, for the stream modes `messages-tuple`, `messages` and `tools`."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from deephost.frontends.server.errors import encode
from deephost.frontends.server.state.records import Frame
from deephost.frontends.server.views import Json
from deephost.sdk import to_langchain_message
from deephost.types.events import ReasoningEvent, TextEvent, ToolStartEvent

_NODE_OF_TYPE = {"ai": "model", "tool": "tools"}
_MIN_GROWTH = 0.01
"""`messages/partial` repeats the whole text, so a long reply is sent only when it has grown by this part."""

Emit = Callable[[str, str, Any], Iterator[Frame]]
"""Takes an event's name, a namespace and the data. Yields a frame if the run's modes have that event."""


class Origin(NamedTuple):
    """Where in the graph a message or a call was made."""

    namespace: str
    """As it ends the name of an event: empty, or like `|tools:ID`."""
    metadata: Json


@dataclass
class _Reply:
    """A reply that is being streamed."""

    id: str
    """Clients join the chunks of one id, so a retry gets another."""
    metadata: Json
    text: list[str] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    length: int = 0
    sent_length: int = 0


def _chunk(message_id: str, **fields: Any) -> Json:
    empty = {"content": "", "additional_kwargs": {}, "response_metadata": {}, "tool_call_chunks": []}
    return {"type": "AIMessageChunk", "id": message_id, "tool_calls": [], **empty, **fields}


class MessageFrames:
    """The messages and tool calls of one run, each of which is sent once."""

    def __init__(self, emit: Emit, events: Collection[str], run_metadata: Json) -> None:
        self._emit = emit
        self._sends_partials = "messages/partial" in events
        self._run_metadata = run_metadata
        self.origins: dict[str, Origin] = {}
        """By the id of a reply or a tool call, if the host has said."""
        self.sent: set[str] = set()
        self._replies: dict[str, _Reply] = {}
        self._retries: dict[str, int] = {}
        self._open_calls: dict[str, tuple[str, str]] = {}
        """Each one's namespace and tool."""

    def namespace_of(self, call_id: str) -> str:
        origin = self.origins.get(call_id)
        return origin.namespace if origin else ""

    def _metadata(self, key: str, namespace: str, node: str, agent: str) -> Json:
        """Build a message's metadata. Clients find a subagent by the namespaces in it."""
        origin = self.origins.get(key)
        known = origin.metadata if origin and origin.namespace == namespace else {}
        node = known.get("langgraph_node", node)
        place = f"{namespace}|{node}:{key}"[1:]
        return {
            **known,
            **self._run_metadata,
            "lc_agent_name": known.get("lc_agent_name") or agent,
            "langgraph_node": node,
            "langgraph_checkpoint_ns": place,
            "checkpoint_ns": namespace[1:] or place,
        }

    def _chunk_id(self, message_id: str) -> str:
        tries = self._retries.get(message_id)
        return f"{message_id}-retry-{tries}" if tries else message_id

    def retry(self, message_id: str) -> None:
        self._retries[message_id] = self._retries.get(message_id, 0) + 1
        self._replies.pop(message_id, None)

    def delta(self, event: TextEvent | ReasoningEvent) -> Iterator[Frame]:
        """Encode the next piece of a reply."""
        namespace = self.namespace_of(event.message_id)
        reply = self._replies.get(event.message_id)
        if reply is None:
            metadata = self._metadata(event.message_id, namespace, "model", event.agent)
            reply = self._replies[event.message_id] = _Reply(self._chunk_id(event.message_id), metadata)
            yield from self._emit("messages/metadata", namespace, {event.message_id: {"metadata": metadata}})
        if isinstance(event, TextEvent):
            reply.text.append(event.text)
            chunk = _chunk(reply.id, content=event.text)
        else:
            reply.reasoning.append(event.text)
            chunk = _chunk(reply.id, additional_kwargs={"reasoning_content": event.text})
        yield from self._emit("messages", namespace, [chunk, reply.metadata])
        reply.length += len(event.text)
        if self._sends_partials and reply.length >= reply.sent_length * (1 + _MIN_GROWTH):
            reply.sent_length = reply.length
            so_far = {"content": "".join(reply.text), "reasoning": "".join(reply.reasoning)}
            partial = to_langchain_message({"role": "ai", "id": event.message_id, **so_far})
            yield from self._emit("messages/partial", namespace, [partial])

    def whole(self, message: Json, namespace: str, node: str | None, agent: str) -> Iterator[Frame]:
        """Encode a reply or a tool's result that is complete, unless it has been sent."""
        if message["type"] not in _NODE_OF_TYPE or message["id"] in self.sent:
            return
        self.sent.add(message["id"])
        reply = self._replies.pop(message["id"], None)
        key = message.get("tool_call_id") or message["id"]
        metadata = self._metadata(key, namespace, node or _NODE_OF_TYPE[message["type"]], agent)
        if reply is None:
            yield from self._emit("messages/metadata", namespace, {message["id"]: {"metadata": metadata}})
        if message["type"] == "tool":
            yield from self._end_call(message)
            yield from self._emit("messages", namespace, [message, metadata])
        else:
            yield from self._emit("messages", namespace, [self._last_chunk(message, reply), metadata])
            if reply:  # Clients that read only the partial ones must get the end too.
                yield from self._emit("messages/partial", namespace, [message])
        yield from self._emit("messages/complete", namespace, [message])

    def _last_chunk(self, message: Json, reply: _Reply | None) -> Json:
        pieces = [
            {**call, "args": encode(call["args"]).decode(), "index": index, "type": "tool_call_chunk"}
            for index, call in enumerate(message["tool_calls"])
        ]
        return _chunk(
            self._chunk_id(message["id"]),
            content="" if reply and reply.text else message["content"],
            tool_call_chunks=pieces,
            chunk_position="last",
            **{name: message[name] for name in ("tool_calls", "usage_metadata", "response_metadata")},
        )

    def start_call(self, event: ToolStartEvent) -> Iterator[Frame]:
        self._open_calls[event.id] = self.namespace_of(event.id), event.tool
        return self.report_call(event.id, "on_tool_start", input=event.args)

    def report_call(self, call_id: str, event: str, **fields: Any) -> Iterator[Frame]:
        if call_id in self._open_calls:
            namespace, tool = self._open_calls[call_id]
            yield from self._emit(
                "tools", namespace, {"event": event, "toolCallId": call_id, "name": tool, **fields}
            )

    def _end_call(self, result: Json) -> Iterator[Frame]:
        call_id = result["tool_call_id"]
        if result["status"] == "error":
            yield from self.report_call(call_id, "on_tool_error", error=result["content"])
        else:
            yield from self.report_call(call_id, "on_tool_end", output=result)
        self._open_calls.pop(call_id, None)

    def abandon_calls(self) -> Iterator[Frame]:
        """End the calls that will get no result, such as those of a subagent that was cancelled."""
        for call_id in self._open_calls:
            yield from self.report_call(call_id, "on_tool_error", error="The run ended before this call did.")
