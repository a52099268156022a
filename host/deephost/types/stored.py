"""What can be read from a stored runtime without starting it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from pydantic import Field

from deephost.types.content import Attachment
from deephost.types.outcome import TurnOutcome
from deephost.types.record import Record
from deephost.types.recording import Recording
from deephost.types.results import ArtifactRef, Message, RunUsage, Status
from deephost.types.updates import StateUpdate

Cursor = str
"""A moment in a runtime's checkpoints. Only the store that holds them knows what it means."""


class StoredTurn(Record, TurnOutcome):
    number: int
    invocation_id: str
    request_id: str
    status: Status | Literal["running"]  # type: ignore[assignment]
    started_at: float
    """Seconds since the epoch."""
    seconds: float = 0
    input: str | None = None
    """None for a turn that gave decisions, compacted, or had only an `update`."""
    update: StateUpdate | None = None
    attachments: list[Attachment] = Field(default_factory=list)
    messages: list[Message] = Field(default_factory=list)
    """The messages that this turn added. After an edit, all from the first that changed."""
    first_message: int = 0
    """How many messages come before those, on its branch."""
    artifacts: list[ArtifactRef] = Field(default_factory=list)
    follows: int | None = None
    """The turn before it, if a rewind made that another than `number - 1`."""

    @property
    def previous(self) -> int:
        """The turn that this one went on from, or 0 for the start."""
        return self.number - 1 if self.follows is None else self.follows


class RuntimeInfo(Record):
    runtime_id: str
    path: Path
    state: Literal["open", "stopped", "awaiting_approval", "unreadable"]
    name: str | None = None
    labels: dict[str, str] = Field(default_factory=dict)
    user: str | None = None
    agent_name: str = ""
    forked_from: str | None = None
    first_input: str = ""
    """The start of it, to tell runtimes apart by."""
    turns: int = 0
    usage: RunUsage = Field(default_factory=RunUsage)
    size_bytes: int
    last_used_at: float
    """Seconds since the epoch."""


class Transcript(Record):
    info: RuntimeInfo
    turns: list[StoredTurn]
    """Those that make up the conversation."""
    undone: list[StoredTurn] = Field(default_factory=list)
    """Those that a rewind took back. A rewind to one of them brings its branch back."""
    lost: list[int] = Field(default_factory=list)
    """The numbers of those that cannot come back, as deephost 0.2.0 undid them."""
    history: list[Message] = Field(default_factory=list)
    """The messages that the runtime was created with."""
    recording: Recording = Field(default_factory=Recording)


def join_messages(history: Iterable[Message], turns: Iterable[StoredTurn]) -> list[Message]:
    """Return the conversation after the turns of one branch."""
    messages = list(history)
    for turn in turns:
        messages[turn.first_message :] = turn.messages
    return messages


class RewindResult(Record):
    to_turn: int
    undone_turns: list[int] = Field(default_factory=list)
    redone_turns: list[int] = Field(default_factory=list)
    """The undone turns that came back."""
    restored: list[str] = Field(default_factory=list)
    """The files that were put back or removed, relative to the workspace."""
    not_restored: dict[str, str] = Field(default_factory=dict)
    """Each file that could not be, with the reason."""
    kept_in: Path | None = None
    """The folder that holds each file that was removed or overwritten, at its path in the workspace."""
