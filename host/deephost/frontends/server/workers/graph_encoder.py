"""Encodes a run in the LangGraph stream modes that its client asked for."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from deephost import RunResult, StoredTurn
from deephost.frontends.server.errors import encode
from deephost.frontends.server.state.records import Checkpoint, Frame, Run, RunInput
from deephost.frontends.server.views import Json, serialize_interrupts, with_interrupts
from deephost.frontends.server.workers.conversation import Conversation
from deephost.frontends.server.workers.message_frames import MessageFrames, Origin
from deephost.frontends.server.workers.stream_encoders import final_frames
from deephost.types.events import (
    GraphEvent,
    GraphMode,
    MessagesEvent,
    ReasoningEvent,
    RetryEvent,
    StreamEvent,
    TextEvent,
    TodosEvent,
    ToolProgressEvent,
    ToolStartEvent,
    WarningEvent,
)

BRIEF = "brief"
"""Among a run's modes, it leaves the state out of `tasks` and `checkpoints`, which would each repeat it."""

_FORWARDED: tuple[GraphMode, ...] = ("updates", "custom", "debug", "events", "tools")


def _graph_modes(events: set[str], subgraphs: bool, is_users_graph: bool) -> list[GraphMode]:
    """Choose what the host must forward. A config's plain run needs nothing: its shape is known."""
    modes = {mode for mode in _FORWARDED if mode in events}
    if "tasks" in events:
        modes.add("steps" if BRIEF in events else "tasks")
    if "tools" in events:  # A tool's result is in these as soon as it is known.
        modes.add("updates")
    if events & {"checkpoints", "debug"}:
        modes.add("values")
    if subgraphs:
        modes.add("subgraphs")
    if subgraphs or is_users_graph:
        if "values" in events:
            modes.add("values")
        if events & {"messages", "messages/partial", "tools", "custom"}:
            modes |= {"calls", "updates"}
    return sorted(modes)


def _messages_in(update: Any) -> Iterator[Json]:
    """Yield the messages in what a node returned. Those without an id get one only in the state."""
    for each in update if isinstance(update, list) else [update]:
        given: Any = each.get("messages") if isinstance(each, dict) else None
        for message in given if isinstance(given, list) else [given]:
            match message:
                case {"id": str(), "type": "ai", "usage_metadata": _, "tool_calls": list()}:
                    yield message
                case {"id": str(), "type": "tool", "artifact": _, "status": str(), "tool_call_id": str()}:
                    yield message


class GraphEncoder:
    """Encodes one run. Text and tool calls come from deephost's events, and the rest from LangGraph's own."""

    def __init__(self, run: Run, run_input: RunInput, conversation: Conversation) -> None:
        self._run = run
        self._conversation = conversation
        self._events = set(run_input.stream_modes)
        self._subgraphs = run_input.subgraphs
        self._is_users_graph = bool(conversation.agent.config.extensions.graph)
        self.graph_modes = _graph_modes(self._events, self._subgraphs, self._is_users_graph)
        self._ids = {
            "run_id": run.run_id,
            "thread_id": run.thread_id,
            "graph_id": run.graph_id,
            "assistant_id": run.assistant_id,
        }
        self._messages = MessageFrames(self._frame, self._events, self._ids)
        self._last_values = b""
        self._last_node: str | None = None
        self._knows_history = False
        self._has_input = False
        self._last_checkpoint: Checkpoint | None = None
        self._paused_tasks: list[GraphEvent] = []

    def opening(self) -> Iterator[Frame]:
        yield Frame("metadata", encode({"run_id": self._run.run_id, "attempt": 1}))

    def on_event(self, event: StreamEvent, added: list[Json]) -> Iterator[Frame]:
        if event.parent_id and not self._subgraphs:
            return
        messages = self._messages
        match event:
            case TextEvent() | ReasoningEvent():
                if self._subgraphs or not messages.namespace_of(event.message_id):
                    yield from messages.delta(event)
            case GraphEvent():
                yield from self._on_graph_event(event)
            case MessagesEvent():
                self._has_input |= any(message["type"] == "human" for message in added)
                for message in added:
                    yield from messages.whole(message, "", self._last_node, event.agent)
                yield from self._values_of_step()
            case TodosEvent() if not event.parent_id:
                yield from self._values_of_step()
            case RetryEvent():
                messages.retry(event.message_id)
            case ToolStartEvent():
                yield from messages.start_call(event)
            case ToolProgressEvent():
                progress = {"progress": event.progress, "total": event.total, "text": event.text}
                data = event.text if event.progress is None else progress
                yield from messages.report_call(event.id, "on_tool_event", data=data)
                yield from self._own_event(messages.namespace_of(event.id), event)
            case WarningEvent():
                outer = messages.namespace_of(event.parent_id or "")
                yield from self._own_event(
                    f"{outer}|tools:{event.parent_id}" if event.parent_id else "", event
                )

    def on_rewind(self, rewind: Json) -> Iterator[Frame]:
        yield Frame("rewind", encode(rewind))
        # The React hook passes on no event that it does not know.
        yield from self._frame("custom", "", rewind)

    def closing(self, outcome: RunResult | StoredTurn | None) -> Iterator[Frame]:
        conversation = self._conversation
        approvals = () if self._run.failure else conversation.approvals
        interrupts = serialize_interrupts(approvals)
        for event in self._paused_tasks:
            yield from self._task(event, interrupts)
        if interrupts:
            yield from self._frame("updates", "", {"__interrupt__": interrupts})
        else:
            yield from self._messages.abandon_calls()
        if self._last_checkpoint:
            yield from self._checkpoint(Checkpoint(conversation.last_turn), interrupts)
        values = encode(with_interrupts(conversation.values, approvals))
        if "values" in self._events and values != self._last_values:
            yield Frame("values", values)
        yield from final_frames(self._run, values)

    def _frame(self, event: str, namespace: str, data: Any) -> Iterator[Frame]:
        if event in self._events and (self._subgraphs or not namespace):
            yield Frame(event + namespace, encode(data))

    def _own_event(self, namespace: str, event: StreamEvent) -> Iterator[Frame]:
        if not self._is_users_graph:  # A graph's clients expect only what it writes itself.
            yield from self._frame("custom", namespace, event.to_mapping())

    def _values_of_step(self) -> Iterator[Frame]:
        """Send the values, unless the host is about to send the rest of this step's state."""
        return iter(()) if "values" in self.graph_modes else self._values()

    def _values(self) -> Iterator[Frame]:
        for frame in self._frame("values", "", self._conversation.values):
            if frame.data != self._last_values:
                self._last_values = frame.data
                yield frame

    def _on_graph_event(self, event: GraphEvent) -> Iterator[Frame]:
        namespace = _namespace_of(event)
        data = event.data
        match event.mode:
            case "calls":
                self._messages.origins[data["id"]] = Origin(namespace, data["metadata"])
            case "values" if not namespace:
                yield from self._on_state(event.turn)
            case "updates":
                yield from self._on_update(event, namespace)
            case "tools":
                yield from self._messages.report_call(
                    data["tool_call_id"], "on_tool_event", data=data["delta"]
                )
            case "tasks" | "steps" | "debug" if data.get("payload", data).get("interrupts"):
                self._paused_tasks.append(event)  # The ids that clients must answer are known at the end.
            case "tasks" | "steps":
                yield from self._frame("tasks", namespace, data)
            case "events":
                yield from self._frame("events", "", {**data, "metadata": {**data["metadata"], **self._ids}})
            case _:
                yield from self._frame(event.mode, namespace, data)

    def _on_update(self, event: GraphEvent, namespace: str) -> Iterator[Frame]:
        if not self._knows_history:  # A subgraph returns the messages that it was given, too.
            self._knows_history = True
            self._messages.sent.update(message["id"] for message in self._conversation.messages)
        for node, update in event.data.items():
            if not namespace and isinstance(update, dict) and "messages" in update:
                self._last_node = node
            for message in _messages_in(update):
                yield from self._messages.whole(message, namespace, node, event.agent)
        yield from self._frame("updates", namespace, event.data)

    def _task(self, event: GraphEvent, interrupts: list[Json]) -> Iterator[Frame]:
        """Encode the result of a task that paused, with the interrupts as clients know them."""
        task = event.data.get("payload", event.data)
        own = {each["id"] for each in task["interrupts"]}
        task = {**task, "interrupts": [each for each in interrupts if each["id"] in own] or interrupts}
        if event.mode == "debug":
            return self._frame("debug", _namespace_of(event), {**event.data, "payload": task})
        return self._frame("tasks", _namespace_of(event), task)

    def _on_state(self, turn: int) -> Iterator[Frame]:
        if self._last_checkpoint is None:
            self._last_checkpoint = Checkpoint(self._conversation.last_turn)
            if self._has_input:
                yield from self._checkpoint(Checkpoint(turn, at_input=True), [])
        yield from self._values()

    def _checkpoint(self, checkpoint: Checkpoint, interrupts: list[Json]) -> Iterator[Frame]:
        """Encode a state that the thread's history has. The host's checkpoints between those have no id."""
        assert self._last_checkpoint
        own, parent = (
            {"thread_id": self._run.thread_id, "checkpoint_ns": "", "checkpoint_id": each.id}
            for each in (checkpoint, self._last_checkpoint)
        )
        self._last_checkpoint = checkpoint
        # It grows on every branch, as clients take a smaller one for a replay.
        step = 2 * checkpoint.turn - 1 - checkpoint.at_input
        nodes = ["model"] if checkpoint.at_input else ["tools"] * bool(interrupts)
        state = {
            "config": {"configurable": own},
            "parent_config": {"configurable": parent},
            "checkpoint": own,
            "parent_checkpoint": parent,
            "values": None if BRIEF in self._events else self._conversation.values,
            "metadata": {"source": "input" if checkpoint.at_input else "loop", "step": step, "parents": {}},
            "next": nodes,
            "tasks": [{"id": checkpoint.id, "name": node, "interrupts": interrupts} for node in nodes],
        }
        yield from self._frame("checkpoints", "", state)
        now = datetime.now(UTC).isoformat()
        yield from self._frame(
            "debug", "", {"type": "checkpoint", "step": step, "timestamp": now, "payload": state}
        )


def _namespace_of(event: GraphEvent) -> str:
    return "".join(f"|{name}" for name in event.namespace)
