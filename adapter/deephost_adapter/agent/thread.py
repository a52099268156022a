"""Reads a runtime's graph state from its checkpoints, and updates it between runs."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

from deepagents.backends.protocol import BackendProtocol
from langchain_core.messages import AIMessage, AnyMessage, ToolMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langgraph.types import Interrupt, StateSnapshot

from deephost.process.adapter import Sink
from deephost.process.wire import Start
from deephost.resolve.redaction.redactor import Redactor
from deephost.store.errors import unreadable
from deephost.types.errors import StorageError, root_cause
from deephost.types.results import Todo
from deephost.types.stored import Cursor
from deephost_adapter.agent.checkpoints import Checkpointer
from deephost_adapter.agent.history import History, calls_with_results, closing_messages, since_last_reply
from deephost_adapter.agent.pruning import prune_update, pruned_history
from deephost_adapter.agent.values import as_json
from deephost_adapter.compat.stack import Graph
from deephost_adapter.compat.state import summarized_count


class Thread:
    """One LangGraph thread, with a copy of its messages and todos that is kept current."""

    def __init__(
        self,
        start: Start,
        graph: Graph,
        model_node: str,
        checkpointer: Checkpointer,
        sink: Sink,
        redactor: Redactor,
    ) -> None:
        self._start = start
        self.graph = graph
        self.is_users = bool(start.plan.config.extensions.graph)
        self._checkpointer = checkpointer
        self._redactor = redactor
        self.model_node = model_node
        self.config: RunnableConfig = {"configurable": {"thread_id": start.thread_id}}
        self.history = History(sink, start.call_ids, redactor.conversation if self.is_users else None)
        self._values: Mapping[str, Any] = {}
        self.todos: list[Todo] = []
        self.is_closed = False
        """True when every tool call is known to have a result."""
        self._holds_summarized = False
        self._has_pending_step = False

    async def restore(self) -> Cursor | None:
        """Load the stored state, and return its cursor. Raises `StorageError` if it cannot be read."""
        cursor = await self._checkpointer.cursor()
        if cursor is None:
            self.apply_state({})
            return None
        try:
            await self.load()
        except Exception as error:
            raise unreadable(self._start.folder, root_cause(error)) from None
        return cursor

    async def restore_closed(self, unapproved: bool = False) -> Cursor | None:
        """Restore the thread, add a new runtime's initial messages, and close any open tool calls."""
        cursor = await self.restore()
        if self._start.history and not len(self.history):
            await self.update({"messages": convert_to_messages(self._start.history)})
            cursor = await self.sync()
        try:
            closed = await self.close_open_calls(unapproved=unapproved)
            return await self.sync() if closed else cursor
        except StorageError:
            return cursor  # The next turn tries again, and reports the fault.

    async def state(self) -> dict[str, Any]:
        return (await self.graph.aget_state(self.config)).values

    async def load(self) -> None:
        """Read the state from the latest checkpoint."""
        state = await self.graph.aget_state(self.config)
        self.apply_state(state.values)
        for message in state.values.get("messages", ()):
            for call in getattr(message, "tool_calls", ()):
                self._redactor.note_tool_call(call["id"], call["args"])
        self._has_pending_step = any(task.result is not None for task in state.tasks)

    def apply_state(self, state: Mapping[str, Any]) -> None:
        """Update the history and the todos from a state of the graph."""
        pruned = pruned_history(state)
        self._values = state
        messages = cast(list[AnyMessage], convert_to_messages(state.get("messages") or ()))
        self.history.update(messages, pruned["count"])
        self._redactor.conversation.has_hidden |= pruned["hid_a_secret"]
        self._holds_summarized = not self.is_users and summarized_count(state) > 0
        try:
            self.todos = [Todo.from_mapping(todo) for todo in state.get("todos", ())]
        except (TypeError, ValueError):  # A graph's own key of that name.
            self.todos = []

    @property
    def files(self) -> Mapping[str, Any]:
        """The files that a Deep Agent's `StateBackend` holds."""
        return self._values.get("files") or {}

    def output_state(self) -> dict[str, Any]:
        """Return the graph's output other than its messages, as JSON without secrets."""
        keys = [key for key in self.graph.output_channels if key != "messages" and key in self._values]
        return self._redactor.conversation({key: as_json(self._values[key]) for key in keys})

    async def interrupts(self) -> Sequence[Interrupt]:
        return (await self.graph.aget_state(self.config)).interrupts

    async def asking_nodes(self) -> dict[str, str]:
        """Return the node of each waiting interrupt, by the interrupt's id."""
        tasks = (await self.graph.aget_state(self.config)).tasks
        return {interrupt.id: task.name for task in tasks for interrupt in task.interrupts}

    async def update(self, values: dict[str, Any]) -> None:
        await self.graph.aupdate_state(self.config, values, as_node=self.model_node)
        await self.load()

    async def close_open_calls(
        self,
        streamed: AIMessage | None = None,
        overflowed: bool = False,
        user_messages: Sequence[AnyMessage] = (),
        unapproved: bool = False,
    ) -> bool:
        """Give each open tool call a result, and append `user_messages`. Returns whether anything was added."""
        inner = await self._subgraph_calls(overflowed, unapproved)
        closing = closing_messages(
            self.history.messages,
            pending=self._has_pending_step and not self.is_users,
            streamed=None if inner else streamed,  # It would come before the calls that it followed.
            overflowed=overflowed,
            unapproved=unapproved,
        )
        messages = [*await self._pending_messages(), *closing, *inner, *user_messages]
        if messages:
            await self.update({"messages": messages})
        self.is_closed = True
        return bool(messages)

    async def _subgraph_calls(self, overflowed: bool, unapproved: bool) -> list[AnyMessage]:
        """Return the tool calls of the subgraphs that were cut short, each with a result."""
        if not self.is_users:
            return []
        state = await self.graph.aget_state(self.config, subgraphs=True)
        return calls_with_results(
            list(_subgraph_messages(state)), self.history.messages, overflowed, unapproved
        )

    async def uncommitted_messages(self) -> list[AnyMessage]:
        """Return the messages that an update must write again, as it drops an unfinished step's."""
        if self.is_users or not self._has_pending_step:
            return await self._pending_messages()
        reply, tail = since_last_reply(self.history.messages)
        return [reply, *tail] if reply else tail

    async def next_nodes(self) -> list[str]:
        return list(dict.fromkeys((await self.graph.aget_state(self.config)).next))

    async def _pending_messages(self) -> list[AnyMessage]:
        """Return the messages of a user's graph that no checkpoint has yet, which an update would drop.

        Its reducer may append blindly, so nothing that is stored may be written again.
        """
        if not (self.is_users and self._has_pending_step):
            return []
        latest = await self.graph.aget_state(self.config)
        stored = await self.graph.aget_state(
            latest.config
        )  # Given a checkpoint, it leaves pending writes out.
        return self.history.messages[len(stored.values.get("messages", ())) :]

    async def prune_summarized(self, files: BackendProtocol) -> None:
        """Remove the summarized messages. Call it just before a run, whose first step reports the new state."""
        if self._holds_summarized:
            update = await prune_update(await self.state(), files)
            await self.graph.aupdate_state(self.config, update, as_node=self.model_node)

    async def roll_back(self) -> None:
        """Drop any half-made write, and reload the state."""
        await self._checkpointer.roll_back()
        await self.load()

    async def sync(self) -> Cursor | None:
        return await self._checkpointer.sync()


def _subgraph_messages(state: StateSnapshot) -> Iterator[AnyMessage]:
    """Yield the replies and tool results of unfinished subgraphs, at any depth and under any key."""
    for task in state.tasks:
        if isinstance(task.state, StateSnapshot) and not task.result:
            values = task.state.values
            for value in values.values() if isinstance(values, dict) else ():
                if isinstance(value, list):
                    yield from (each for each in value if isinstance(each, AIMessage | ToolMessage))
            yield from _subgraph_messages(task.state)
