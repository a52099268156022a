"""A runtime's journal: the lines that are appended to it, and what they add up to. See docs/storage.md."""

import copy
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    SkipValidation,
    Tag,
    TypeAdapter,
    field_validator,
)

from deephost.store.recordings import RecordingSum
from deephost.types.content import UserMessage
from deephost.types.errors import error_for
from deephost.types.record import Record, freeze, parse_frozen
from deephost.types.recording import Recording
from deephost.types.results import Message, RunUsage
from deephost.types.stored import Cursor, StoredTurn

_PARSED_AT_ONCE = 100
"""Few enough messages to stay in the processor's cache, and to let other threads run between."""


class ApprovalSite(Record):
    """Where calls that await approval were meant to run."""

    provider: str
    workspace: str | None


class Receipt(Record):
    """The record that lets a repeat of a turn with an idempotency key be answered."""

    key: str
    digest: str
    """A hash of the input or the decisions."""
    details: dict[str, Any] = Field(default_factory=dict)
    """The parts of the result that a stored turn lacks."""


class Entry(StoredTurn):
    """A turn's line in the journal. A later entry with the same number replaces it.

    After it, the history is the first `keep` earlier messages, followed by `messages`.
    """

    keep: int
    cursor: Cursor | None
    finished: bool
    revision: str = Field(default="", pattern="^[0-9a-f]*$")
    """Set anew when checkpoints are added to a turn after its end. A branch keeps the revision it grew from."""
    place: ApprovalSite | None = None
    receipt: Receipt | None = None
    recording: Recording | None = None
    """What it adds to those of the turns before it."""
    unread: list[UserMessage] = Field(default_factory=list)
    """Steering that is not in the conversation yet. The next turn brings it there."""

    @field_validator("cursor", mode="before")
    @classmethod
    def _from_format_1(cls, cursor: Any) -> Any:
        return ",".join(map(str, cursor)) if isinstance(cursor, list) else cursor

    @classmethod
    def of_history(cls, messages: list[Message]) -> Self:
        """Turn 0: the messages that a runtime is created with."""
        unrun: dict[str, Any] = {
            "invocation_id": "",
            "request_id": "",
            "status": "succeeded",
            "started_at": 0,
        }
        return cls(**unrun, number=0, messages=messages, keep=0, cursor=None, finished=True)


class Rewind(Record):
    """A rewind's line in the journal. It is written as the rewind begins, and again once it is finished."""

    to_turn: int
    undone: list[int]
    """The turns that leave the conversation, oldest first."""
    redone: list[int] = Field(default_factory=list)
    """The undone turns that come back, oldest first."""
    saved: bool = False
    """The store has saved the checkpoints of the turns that leave. Format 2 deleted them."""
    files: bool
    workspace: str | None = None
    """The configured workspace whose files go back."""
    at: float
    finished: bool


Line = Entry | Rewind


@dataclass(frozen=True)
class Route:
    """The way from one branch of a conversation to another. Each list has the oldest turn first."""

    shared: list[Entry]
    leaving: list[Entry]
    entering: list[Entry]

    @classmethod
    def between(cls, old: list[Entry], new: list[Entry]) -> Self:
        count = 0
        for one, other in zip(old, new, strict=False):
            if (one.number, one.revision) != (other.number, other.revision):
                break
            count += 1
        return cls(shared=new[:count], leaving=old[count:], entering=new[count:])

    @property
    def shared_cursor(self) -> Cursor | None:
        """Both branches have the same checkpoints up to here."""
        return self.shared[-1].cursor if self.shared else None

    @property
    def undone(self) -> list[int]:
        return _numbers_only_in(self.leaving, self.entering)

    @property
    def redone(self) -> list[int]:
        return _numbers_only_in(self.entering, self.leaving)


def _numbers_only_in(entries: list[Entry], others: list[Entry]) -> list[int]:
    return sorted({entry.number for entry in entries} - {entry.number for entry in others})


def _call_ids_in(messages: Iterable[Message]) -> set[str]:
    return {call["id"] for message in messages for call in message.get("tool_calls", ()) if call.get("id")}


def encode_line(line: Line) -> bytes:
    return line.model_dump_json(exclude_defaults=True).encode()


def decode_line(data: bytes) -> Line:
    """Parse a journal line. Raises pydantic's `ValidationError`."""
    return _lines().validate_json(data)


@cache
def _lines() -> TypeAdapter[Line]:
    def kind(line: Any) -> Literal["rewind", "turn"]:
        return "rewind" if isinstance(line, dict) and "to_turn" in line else "turn"

    tagged = Annotated[Entry, Tag("turn")] | Annotated[Rewind, Tag("rewind")]
    return TypeAdapter(Annotated[tagged, Discriminator(kind)])


class Snapshot(BaseModel):
    """All that a next turn needs of a journal. A store may keep one, so that a resume replays few lines."""

    model_config = ConfigDict(defer_build=True)

    last: Entry
    next_number: int
    turn_count: int
    usage: RunUsage
    last_used_at: float
    number_of_key: dict[str, int]
    recording: Recording
    call_ids: set[str]
    history: SkipValidation[list[Message]] = []


class Journal:
    """The state that results from a runtime's lines. The turns form a tree, and the conversation is one branch."""

    def __init__(self) -> None:
        self.next_number = 1
        self.turn_count = 0
        self.usage = RunUsage()
        """The total of all turns, undone ones included."""
        self.recordings = RecordingSum()
        self.last_used_at = 0.0
        self.unfinished_rewind: Rewind | None = None
        self.unfinished_route: Route | None = None
        self._lost: set[int] = set()
        self._history: list[Any] = []
        self._unparsed = 0
        """How many of its first messages are still a snapshot's JSON text."""
        self._call_ids: set[str] = set()
        self._number_of_key: dict[str, int] = {}
        self._parents: dict[int, Entry | None] = {}
        self._entries: dict[int, Entry] = {}
        self._kept: list[Entry] = []
        self._skipped_lines: Callable[[], Iterable[Line]] | None = None
        self._lock = threading.RLock()  # A read may replay, while another thread appends.

    @classmethod
    def from_snapshot(
        cls, snapshot: Snapshot, messages: list[bytes], lines: Callable[[], Iterable[Line]]
    ) -> Self:
        """Restore a journal, with its history as JSON texts, and the `lines` that the snapshot covers.

        Each is read only when needed.
        """
        journal = cls()
        last = snapshot.last
        journal.next_number = snapshot.next_number
        journal.turn_count = snapshot.turn_count
        journal.usage = snapshot.usage
        journal.last_used_at = snapshot.last_used_at
        journal._history = messages
        journal._unparsed = len(messages)
        journal.recordings.add(snapshot.recording)
        journal._call_ids = snapshot.call_ids
        last = last.model_copy(update={"messages": journal._parsed_from(last.keep)[last.keep :]})
        journal._entries = {last.number: last}
        journal._kept = [last]
        journal._number_of_key = snapshot.number_of_key
        journal._skipped_lines = lines
        return journal

    def snapshot(self) -> Snapshot | None:
        if self.last is None or self.unfinished_rewind:
            return None
        return Snapshot(
            last=self.last,
            next_number=self.next_number,
            turn_count=self.turn_count,
            usage=self.usage,
            last_used_at=self.last_used_at,
            number_of_key=self._number_of_key,
            recording=self.recordings.total,
            call_ids=self._call_ids,
            history=self.history,
        )

    def _replay_skipped(self) -> None:
        with self._lock:
            if self._skipped_lines is None:
                return
            earlier = Journal()
            for line in self._skipped_lines():
                earlier.apply(line)
            self._entries = earlier._entries | self._entries
            self._kept = earlier._kept[:-1] + self._kept
            self._parents = earlier._parents | self._parents
            self._lost = earlier._lost
            self._skipped_lines = None

    def _parsed_from(self, start: int) -> list[Any]:
        """Return the history, having parsed its messages from `start` on."""
        with self._lock:
            while start < self._unparsed:
                piece = slice(max(start, self._unparsed - _PARSED_AT_ONCE), self._unparsed)
                self._history[piece] = parse_frozen(self._history[piece])
                self._unparsed = piece.start
            return self._history

    @property
    def history(self) -> list[Message]:
        return self._parsed_from(0)

    @property
    def entries(self) -> dict[int, Entry]:
        """Each turn, undone ones too, with the whole change that it made to the history."""
        self._replay_skipped()
        return self._entries

    @property
    def kept(self) -> list[Entry]:
        """The entries that make up the conversation."""
        self._replay_skipped()
        return self._kept

    @property
    def lost(self) -> set[int]:
        """The undone turns that cannot come back."""
        self._replay_skipped()
        return self._lost

    @property
    def last(self) -> Entry | None:
        return self._kept[-1] if self._kept else None

    @property
    def last_number(self) -> int:
        return self._kept[-1].number if self._kept else 0

    @property
    def cursor(self) -> Cursor | None:
        return self.last.cursor if self.last else None

    @property
    def settled_cursor(self) -> Cursor | None:
        """The cursor that the checkpoints are sure to reach. During a rewind, that is where the branches part."""
        return self.unfinished_route.shared_cursor if self.unfinished_route else self.cursor

    @property
    def call_ids(self) -> list[str]:
        """The ids of the tool calls of every branch. None may be used again."""
        return list(self._call_ids)

    def with_key(self, key: str) -> Entry | None:
        return self.entries[self._number_of_key[key]] if key in self._number_of_key else None

    def up_to(self, number: int) -> list[Entry]:
        """The conversation's entries as they were when this turn ended. It may be an undone one."""
        entries = []
        entry = self.entries.get(number)
        while entry:
            entries.append(entry)
            entry = self.parent_of(entry)
        return entries[::-1]

    def parent_of(self, entry: Entry) -> Entry | None:
        """The turn before this one, as it was when this one began."""
        self._replay_skipped()
        return self._parents[entry.number]

    def route_to(self, number: int) -> Route:
        return Route.between(self.kept, self.up_to(number))

    def history_at(self, number: int) -> list[Message]:
        history: list[Message] = []
        for entry in self.up_to(number):
            history[entry.keep :] = entry.messages
        return history

    def require_turn(self, number: object, argument: str, runtime_id: str) -> int:
        """Return `number` if it is 0 or a turn of any branch, and raise otherwise."""
        if type(number) is int and (number == 0 or number in self.entries):
            return number
        reason = f"{runtime_id} has {self.turn_count} turns, and the last is number {self.last_number}"
        raise error_for("config_invalid", f"{argument} is {number!r:.40}, but {reason}.")

    def can_follow(self, line: Line) -> bool:
        """Whether `line` can come next. If not, lines are missing before it."""
        if isinstance(line, Rewind):
            return line.to_turn == 0 or line.to_turn in self.entries
        is_next = line.number >= self.next_number and line.previous == self.last_number
        return (is_next or line.number == self.last_number) and line.keep <= len(self._history)

    def preview(self, line: Line) -> Self:
        """Return a copy with `line` applied, without the recordings."""
        with self._lock:
            trial = copy.copy(self)
            trial._history = list(self._history)
            trial._kept = list(self._kept)
            trial._entries = dict(self._entries)
            trial._parents = dict(self._parents)
        trial._number_of_key = {}
        trial._call_ids = set()
        trial.recordings = RecordingSum()
        trial.apply(line)
        return trial

    def apply(self, line: Line) -> None:
        with self._lock:
            if isinstance(line, Rewind):
                self._apply_rewind(line)
            else:
                self._apply_entry(line)

    def _apply_rewind(self, line: Rewind) -> None:
        route = self.route_to(line.to_turn)
        self.unfinished_route = None if line.finished else route
        if not line.saved:
            self._lost = self._lost.union(route.undone)
        self._kept = [*route.shared, *route.entering]
        self._entries.update((entry.number, entry) for entry in self._kept)
        self.turn_count = len(self._kept) - (0 in self._entries)
        self._history = self.history_at(line.to_turn)
        self._unparsed = 0
        self.recordings = RecordingSum(entry.recording for entry in self.kept)
        self.unfinished_rewind = None if line.finished else line
        self.last_used_at = max(self.last_used_at, line.at)

    def _apply_entry(self, line: Entry) -> None:
        self._parsed_from(line.keep)[line.keep :] = map(freeze, line.messages)
        self._call_ids |= _call_ids_in(line.messages)
        earlier = self._kept.pop() if line.number in self._entries else None
        if not earlier:
            self._parents[line.number] = self.last
        if line.number and not earlier:
            self.next_number = line.number + 1
            self.turn_count = self.turn_count + 1
        keep = min(line.keep, earlier.keep) if earlier else line.keep
        whole: dict[str, Any] = {"keep": keep, "messages": self._parsed_from(keep)[keep:]}
        if earlier:
            whole["input"] = earlier.input  # Only a turn's first line holds it.
        if earlier and earlier.recording:
            whole["recording"] = earlier.recording
        else:
            self.recordings.add(line.recording)
        if line.finished and not (earlier and earlier.finished):
            self.usage = RunUsage.total([self.usage, line.usage])
        if line.receipt:
            self._number_of_key[line.receipt.key] = line.number
        self._entries[line.number] = line.model_copy(update=whole)
        self._kept.append(self._entries[line.number])
        self.last_used_at = max(self.last_used_at, line.started_at + line.seconds)
