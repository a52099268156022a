"""Presents a stored runtime's turns as a thread's states: one after each input, and one at each turn's end."""

import asyncio
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import chain
from weakref import WeakValueDictionary

from deephost import StoredTurn, Transcript
from deephost.frontends.server.branches import input_position, messages_of, pending_approvals_at, turns_of
from deephost.frontends.server.errors import not_found
from deephost.frontends.server.service import Service
from deephost.frontends.server.shown_files import read_shown_files, with_files
from deephost.frontends.server.state.records import Checkpoint, Thread
from deephost.frontends.server.users import User
from deephost.frontends.server.views import (
    Json,
    serialize_interrupts,
    serialize_messages,
    serialize_values,
    with_interrupts,
)
from deephost.sdk import to_langchain_message
from deephost.types.results import Approval
from deephost.types.updates import BREAKPOINT

_CHECKPOINT_ID = re.compile(r"([0-9a-f]{8})-000([01])-4000-8000-0{12}")
_RETURN_ID = re.compile(r"[0-9a-f]{8}-0002-4000-8000-([0-9a-f]{12})")

_loading = asyncio.Semaphore(2)
"""Loading a conversation takes several times its size, so few are loaded at once."""
_in_use = WeakValueDictionary[tuple[str, float, bool, bool], "States"]()
"""Requests for a thread at rest share its states, for as long as one of them is being answered."""


def _return_id(newest: int, turn: int) -> str:
    """Make the state id of a thread that has gone back to `turn`. It sorts after those of turn `newest`."""
    return f"{newest:08x}-0002-4000-8000-{turn:012x}"


def read_checkpoint(text: str) -> Checkpoint:
    """Parse a checkpoint id."""
    returned = _RETURN_ID.fullmatch(text)
    if returned:
        return Checkpoint(int(returned[1], 16))
    match = _CHECKPOINT_ID.fullmatch(text)
    if not match:
        raise not_found("checkpoint", text)
    return Checkpoint(int(match[1], 16), match[2] == "0")


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds")


@dataclass(frozen=True)
class _Snapshot:
    """One state of a thread. `length` is its number of messages."""

    id: str
    checkpoint: Checkpoint
    length: int
    at: float
    parent: int | None = None
    """The index of the state before it."""
    step: int = -1
    turn: StoredTurn | None = None
    ended: StoredTurn | None = None
    """The last turn that had ended by then."""

    @property
    def approvals(self) -> Sequence[Approval]:
        return self.turn.approvals if self.turn and not self.checkpoint.at_input else ()


class States:
    """The states of a thread's branches, the oldest first. Each is named by its index, from 0 for the start.

    The last is always the thread's present state.
    """

    def __init__(
        self,
        thread: Thread,
        transcript: Transcript | None,
        messages: list[Json],
        undone: dict[int, list[Json]],
    ) -> None:
        """`messages` are the current branch's. `undone` has those of each turn that was undone or edited since."""
        self._thread = thread
        self._messages = messages
        self._undone = undone
        self._turns = turns_of(transcript, thread)
        start = len(transcript.history) if transcript else 0
        self._snapshots = [_Snapshot(Checkpoint(0).id, Checkpoint(0), start, thread.created_at)]
        self._end_of = {0: 0}
        head = transcript.turns[-1].number if transcript and transcript.turns else 0
        for turn in self._turns.values():
            self._add_turn(turn, is_head=turn.number == head)
        newest = max(self._turns, default=0)
        if head != newest:
            index = self._end_of[head]
            end = self._snapshots[index]
            at = max(thread.updated_at, self._snapshots[-1].at)
            self._snapshots.append(
                replace(end, id=_return_id(newest, head), at=at, parent=index, step=end.step + 1)
            )
        self.last = len(self._snapshots) - 1
        self._files: Json = {}

    def _add_turn(self, turn: StoredTurn, is_head: bool) -> None:
        parent = self._end_of[turn.previous]
        ended = self._snapshots[parent].ended
        # The store has a running turn's messages only from its end.
        added = self._messages[turn.first_message :] if is_head else turn.messages

        def add(checkpoint: Checkpoint, count: int, at: float) -> int:
            length = turn.first_message + count
            step = self._snapshots[parent].step + 1
            self._snapshots.append(
                _Snapshot(checkpoint.id, checkpoint, length, at, parent, step, turn, ended)
            )
            return len(self._snapshots) - 1

        position = input_position(turn, added)
        if position is not None:
            parent = add(Checkpoint(turn.number, at_input=True), position + 1, turn.started_at)
        if turn.status != "running":
            ended = turn
        self._end_of[turn.number] = add(Checkpoint(turn.number), len(added), turn.started_at + turn.seconds)

    @classmethod
    async def read(
        cls, service: Service, thread: Thread, *, attachments: bool = True, branches: bool = False
    ) -> "States":
        """Load a thread's states. Without `branches`, only those of the current branch can be serialized."""
        key = (thread.runtime_name, thread.updated_at, attachments, branches)
        async with _loading:
            states = _in_use.get(key) or await cls._load(service, thread, attachments, branches)
            if thread.status != "busy":
                _in_use[key] = states
        return states

    @classmethod
    async def _load(cls, service: Service, thread: Thread, attachments: bool, branches: bool) -> "States":
        agent = service.agents.get(thread.agent or "")
        transcript = await agent.read(thread) if agent else None
        if agent is None or transcript is None:
            return cls(thread, None, [], {})

        async def serialize(messages: list[Json]) -> list[Json]:
            if attachments:
                return await serialize_messages(agent, thread, messages)
            return [to_langchain_message(message) for message in messages]

        turns = transcript.turns
        stored = messages_of(transcript)
        live = service.scheduler.running_conversation(thread)
        running = turns[-1] if turns and turns[-1].status == "running" else None
        remote = await service.state.remote_values(running.request_id) if running and not live else None
        if running and live:
            messages = list(live.messages)
        elif remote:
            messages = json.loads(remote)["messages"]
        else:
            messages = await serialize(stored)
        if running and running.input is not None and not live and len(messages) == len(stored):
            # The store has a turn's input from its start, but its messages only from its end.
            given = {"role": "human", "id": f"{running.request_id}-input", "content": running.input}
            if not running.messages:
                messages.append(to_langchain_message(given))
        last_edit = max((turn.number for turn in turns if turn.update and turn.update.edits), default=0)
        others = [*transcript.undone, *(turn for turn in turns if turn.number < last_edit)]
        undone = {turn.number: await serialize(turn.messages) for turn in others if branches}
        if last_edit and branches:
            undone[0] = await serialize(transcript.history)
        return cls(thread, transcript, messages, undone)

    async def load_files(self, service: Service, user: User) -> None:
        """Add the thread's files to its present state. Those of earlier states are not known."""
        agent = service.agents.get(self._thread.agent or "")
        if agent:
            self._files = await read_shown_files(agent, self._thread, user, self._thread.files)

    def index_of(self, name: str | None) -> int:
        if name is None or name == self._snapshots[-1].id:
            return self.last
        wanted = read_checkpoint(name)
        for index, snapshot in enumerate(self._snapshots):
            if snapshot.checkpoint == wanted and not self.is_pruned(index):
                return index
        raise not_found("checkpoint", name)

    def is_pruned(self, index: int) -> bool:
        return index != self.last and self._thread.has_pruned(self._snapshots[index].checkpoint)

    def lineage(self, index: int | None) -> list[int]:
        """Return the indexes of a state and its ancestors, the newest first."""
        indexes = []
        while index is not None:
            indexes.append(index)
            index = self._snapshots[index].parent
        return indexes

    def pending_approvals_at(self, checkpoint: Checkpoint) -> Sequence[Approval]:
        return pending_approvals_at(self._turns, checkpoint.turn)

    def approvals_before_updates(self, checkpoint: Checkpoint) -> Sequence[Approval]:
        """Return what waited before the state updates that led to a checkpoint."""
        turn = self._turns.get(checkpoint.turn)
        while turn and turn.update and turn.update.then == "stop":
            turn = self._turns.get(turn.previous)
        return turn.approvals if turn else ()

    def values(self, index: int) -> Json:
        snapshot = self._snapshots[index]
        ended = snapshot.ended
        structured = ended.structured if ended and ended is snapshot.turn else None
        todos = ended.todos if ended else ()
        values = serialize_values(
            self._messages_at(snapshot), todos, structured, ended.state if ended else {}
        )
        return with_files(values, self._files) if index == self.last else values

    def _messages_at(self, snapshot: _Snapshot) -> list[Json]:
        """Join the current branch's messages, up to the fork, with those of the undone turns after it."""
        number = snapshot.checkpoint.turn
        length = snapshot.length
        pieces = []
        while number and number in self._undone:
            turn = self._turns[number]
            pieces.append(self._undone[number][: max(length - turn.first_message, 0)])
            number = turn.previous
            length = min(length, turn.first_message)
        shared = self._undone.get(number, self._messages)
        return [*shared[:length], *chain.from_iterable(reversed(pieces))]

    def result_after(self, turn: int | None) -> Json:
        """Return the result of the run that ended with this turn, or the present state if it is unknown."""
        index = self.last if turn is None else self._end_of.get(turn, self.last)
        return with_interrupts(self.values(index), self._snapshots[index].approvals)

    def metadata(self, index: int) -> Json:
        snapshot = self._snapshots[index]
        agent = self._thread.agent
        if snapshot.id != snapshot.checkpoint.id:
            source = "fork"
        elif snapshot.turn and snapshot.turn.update and snapshot.turn.update.then == "stop":
            source = "update"
        elif index:
            source = "loop"
        else:
            source = "input"
        return {
            "source": source,
            "step": snapshot.step,
            "parents": {},
            "thread_id": self._thread.thread_id,
            "graph_id": agent,
            "assistant_id": self._thread.metadata.get("assistant_id", agent),
            **({"run_id": snapshot.turn.request_id, "turn": snapshot.turn.number} if snapshot.turn else {}),
        }

    def serialize(self, index: int) -> Json:
        snapshot = self._snapshots[index]
        interrupts = serialize_interrupts(snapshot.approvals)
        turn = snapshot.turn
        is_open = turn and (snapshot.checkpoint.at_input or turn.status == "running")
        failure = turn.error if turn and not is_open and turn.status == "failed" else None
        node = None
        if interrupts:
            first = snapshot.approvals[0]
            node = first.value[0] if first.id == BREAKPOINT and first.value else first.node or "tools"
        elif is_open or failure:
            node = "model"
        task = {
            "id": snapshot.checkpoint.id,
            "name": node,
            "path": ["__pregel_pull", node],
            "error": f"{failure.code}: {failure.message}" if failure else None,
            "interrupts": interrupts,
            **dict.fromkeys(("checkpoint", "state", "result")),
        }
        own = self._checkpoint_ref(index)
        before = snapshot.parent
        parent = None if before is None or self.is_pruned(before) else self._checkpoint_ref(before)
        return {
            "values": self.values(index),
            "next": [node] if node else [],
            "tasks": [task] if node else [],
            "interrupts": interrupts,
            "metadata": self.metadata(index),
            "created_at": timestamp(snapshot.at),
            "checkpoint": own,
            "parent_checkpoint": parent,
            "checkpoint_id": own["checkpoint_id"],
            "parent_checkpoint_id": parent["checkpoint_id"] if parent else None,
        }

    def _checkpoint_ref(self, index: int) -> Json:
        name = self._snapshots[index].id
        return {"thread_id": self._thread.thread_id, "checkpoint_ns": "", "checkpoint_id": name}
