"""Encodes a run's events as the frames of its client's API."""

from collections.abc import Iterator
from typing import Any, Protocol

from deephost import RunResult, StoredTurn
from deephost.frontends.server.errors import encode
from deephost.frontends.server.state.records import RESULT, Frame, Run, RunInput
from deephost.frontends.server.views import Json, serialize_interrupts, with_interrupts
from deephost.frontends.server.workers.conversation import Conversation
from deephost.sdk import to_langchain_message
from deephost.types.events import (
    CustomEvent,
    MessagesEvent,
    ReasoningEvent,
    RetryEvent,
    StreamEvent,
    TextEvent,
    TodosEvent,
    ToolEndEvent,
    ToolProgressEvent,
    ToolStartEvent,
    WarningEvent,
)

_NODE_OF_TYPE = {"ai": "model", "tool": "tools"}


class StreamEncoder(Protocol):
    """Encodes one run for one API."""

    def opening(self) -> Iterator[Frame]: ...

    def on_event(self, event: StreamEvent, added: list[Json]) -> Iterator[Frame]:
        """Encode an event. `added` has the messages that it added to the conversation."""

    def on_rewind(self, rewind: Json) -> Iterator[Frame]: ...

    def closing(self, outcome: RunResult | StoredTurn | None) -> Iterator[Frame]: ...


def final_frames(run: Run, values: bytes) -> list[Frame]:
    """Return the frames that end a LangGraph run: its result or its error."""
    if run.failure:
        return [Frame("error", encode(run.failure)), Frame(RESULT, encode({"__error__": run.failure}))]
    return [Frame(RESULT, values), Frame("end", b"null")]


class _Subagent:
    """A running subagent's messages. They are not stored, so they are rebuilt from its events."""

    def __init__(self, namespace: str, task: Json) -> None:
        self.namespace = namespace
        self.messages = [task]
        self.reply_id = ""
        self.text = ""

    def take_reply(self, fallback_id: str, calls: list[Json]) -> Json:
        reply = {"role": "ai", "id": self.reply_id or fallback_id, "content": self.text, "tool_calls": calls}
        self.reply_id = ""
        self.text = ""
        return to_langchain_message(reply)


class GraphEncoder:
    """Encodes a run in the LangGraph stream modes that its client asked for."""

    def __init__(self, run: Run, run_input: RunInput, conversation: Conversation) -> None:
        self._run = run
        self._conversation = conversation
        self._modes = set(run_input.stream_modes)
        self._subgraphs = run_input.subgraphs
        # A graph's clients expect only what it writes itself in the `custom` mode.
        self._has_own_events = not conversation.agent.config.extensions.graph
        self._last_values = b""
        self._streamed: set[str] = set()
        self._retries: dict[str, int] = {}
        self._tasks: dict[str, tuple[str, str]] = {}
        self._subagents: dict[str, _Subagent] = {}

    def opening(self) -> Iterator[Frame]:
        yield Frame("metadata", encode({"run_id": self._run.run_id, "attempt": 1}))

    def on_event(self, event: StreamEvent, added: list[Json]) -> Iterator[Frame]:
        if event.parent_id and not self._subgraphs:
            return
        subagent = self._subagent(event.parent_id) if event.parent_id else None
        namespace = subagent.namespace if subagent else ""
        if isinstance(event, TextEvent | ReasoningEvent):
            yield from self._delta(event, namespace)
        elif isinstance(event, RetryEvent):
            self._retries[event.message_id] = self._retries.get(event.message_id, 0) + 1
        elif isinstance(event, CustomEvent):
            yield from self._frame("custom", namespace, event.data)
        elif isinstance(event, ToolProgressEvent | WarningEvent) and self._has_own_events:
            yield from self._frame("custom", namespace, event.to_mapping())
        elif isinstance(event, TodosEvent):
            yield from self._frame("updates", namespace, {"tools": {"todos": event.to_mapping()["todos"]}})
            if not subagent:
                yield from self._values(self._conversation.values)
        elif isinstance(event, MessagesEvent):
            yield from self._step(added, "", event.agent)
            yield from self._values(self._conversation.values)
        elif isinstance(event, ToolStartEvent):
            self._tasks[event.id] = (namespace, str(event.args.get("description", "")))
        elif isinstance(event, ToolEndEvent):
            ended = self._subagents.pop(event.id, None)
            if ended and ended.text:
                yield from self._subagent_step(ended, ended.take_reply(f"{event.id}-report", []), event.agent)
        if subagent:
            yield from self._follow_subagent(subagent, event)

    def on_rewind(self, rewind: Json) -> Iterator[Frame]:
        yield Frame("rewind", encode(rewind))
        # The React hook passes on no event that it does not know.
        yield from self._frame("custom", "", rewind)

    def closing(self, outcome: RunResult | StoredTurn | None) -> Iterator[Frame]:
        approvals = () if self._run.failure else self._conversation.approvals
        if approvals:
            yield from self._frame("updates", "", {"__interrupt__": serialize_interrupts(approvals)})
        values = encode(with_interrupts(self._conversation.values, approvals))
        if "values" in self._modes and values != self._last_values:
            yield Frame("values", values)
        yield from final_frames(self._run, values)

    def _frame(self, mode: str, namespace: str, data: Any) -> Iterator[Frame]:
        if mode in self._modes:
            yield Frame(mode + namespace, encode(data))

    def _values(self, values: Json) -> Iterator[Frame]:
        for frame in self._frame("values", "", values):
            self._last_values = frame.data
            yield frame

    def _message(self, message: Json, namespace: str, agent: str) -> Iterator[Frame]:
        node = _NODE_OF_TYPE.get(message["type"], "model")
        place = f"{namespace}|{node}:{message['id']}"[1:]
        metadata = {
            "run_id": self._run.run_id,
            "thread_id": self._run.thread_id,
            "graph_id": self._run.graph_id,
            "assistant_id": self._run.assistant_id,
            "lc_agent_name": agent,
            "langgraph_node": node,
            "langgraph_checkpoint_ns": place,
            "checkpoint_ns": namespace[1:] or place,
        }
        return self._frame("messages", namespace, [message, metadata])

    def _chunk(self, message_id: str, **fields: Any) -> Json:
        """Build a message chunk. Clients join the chunks of one id, so a retry gets another id."""
        tries = self._retries.get(message_id)
        chunk_id = f"{message_id}-retry-{tries}" if tries else message_id
        empty = {"content": "", "additional_kwargs": {}, "response_metadata": {}, "tool_call_chunks": []}
        return {"type": "AIMessageChunk", "id": chunk_id, "tool_calls": [], **empty, **fields}

    def _delta(self, event: TextEvent | ReasoningEvent, namespace: str) -> Iterator[Frame]:
        if isinstance(event, TextEvent):
            self._streamed.add(event.message_id)
            chunk = self._chunk(event.message_id, content=event.text)
        else:
            chunk = self._chunk(event.message_id, additional_kwargs={"reasoning_content": event.text})
        return self._message(chunk, namespace, event.agent)

    def _last_chunk(self, reply: Json) -> Json:
        pieces = [
            {**call, "args": encode(call["args"]).decode(), "index": index, "type": "tool_call_chunk"}
            for index, call in enumerate(reply["tool_calls"])
        ]
        return self._chunk(
            reply["id"],
            content="" if reply["id"] in self._streamed else reply["content"],
            tool_call_chunks=pieces,
            chunk_position="last",
            **{name: reply[name] for name in ("tool_calls", "usage_metadata", "response_metadata")},
        )

    def _step(self, added: list[Json], namespace: str, agent: str) -> Iterator[Frame]:
        for message in added:
            node = _NODE_OF_TYPE.get(message["type"])
            if node:
                sent = self._last_chunk(message) if node == "model" else message
                yield from self._message(sent, namespace, agent)
                yield from self._frame("updates", namespace, {node: {"messages": [message]}})

    def _subagent(self, call_id: str) -> _Subagent:
        if call_id not in self._subagents:
            outer, description = self._tasks.get(call_id, ("", ""))
            task = to_langchain_message({"role": "human", "id": f"{call_id}-task", "content": description})
            self._subagents[call_id] = _Subagent(f"{outer}|tools:{call_id}", task)
        return self._subagents[call_id]

    def _follow_subagent(self, subagent: _Subagent, event: StreamEvent) -> Iterator[Frame]:
        if isinstance(event, TextEvent):
            subagent.reply_id, subagent.text = event.message_id, subagent.text + event.text
        elif isinstance(event, RetryEvent):
            subagent.text = ""
        elif isinstance(event, ToolStartEvent):
            call = {"name": event.tool, "args": event.args, "id": event.id, "type": "tool_call"}
            reply = subagent.take_reply(f"{event.id}-call", [call])
            yield from self._subagent_step(subagent, reply, event.agent)
        elif isinstance(event, ToolEndEvent):
            status = "success" if event.status == "succeeded" else "error"
            answer = {"role": "tool", "id": f"{event.id}-result", "content": event.output, "name": event.tool}
            message = to_langchain_message({**answer, "tool_call_id": event.id, "status": status})
            yield from self._subagent_step(subagent, message, event.agent)

    def _subagent_step(self, subagent: _Subagent, message: Json, agent: str) -> Iterator[Frame]:
        subagent.messages.append(message)
        yield from self._step([message], subagent.namespace, agent)
        yield from self._frame("values", subagent.namespace, {"messages": subagent.messages})
