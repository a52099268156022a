"""Build the summaries and transcripts that readers get from a journal."""

from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from deephost.store.journal import Entry, Journal
from deephost.types.content import text_of
from deephost.types.results import ArtifactRef, Message, RunUsage
from deephost.types.stored import RuntimeInfo, StoredTurn, Transcript


class Summary(BaseModel):
    """All that a listing needs of a journal. A store keeps it up to date, so that it replays none."""

    model_config = ConfigDict(defer_build=True)

    first_input: str
    turns: int
    usage: RunUsage
    last_used_at: float
    awaiting_approval: bool

    @classmethod
    def of(cls, journal: Journal, created_at: float) -> Self:
        inputs = (message for message in journal.history if message["role"] == "human")
        return cls(
            first_input=next(map(text_of, inputs), "")[:200],
            turns=journal.turn_count,
            usage=journal.usage,
            last_used_at=max(created_at, journal.last_used_at),
            awaiting_approval=bool(journal.last and journal.last.approvals),
        )

    def info_fields(self, is_open: bool) -> dict[str, Any]:
        fields = dict(self)
        at_rest = "awaiting_approval" if fields.pop("awaiting_approval") else "stopped"
        return {**fields, "state": "open" if is_open else at_rest}


def transcript_of(journal: Journal, info: RuntimeInfo, folder: Path) -> Transcript:
    """Build a transcript, in which each turn has the messages that it added."""
    kept = {entry.number for entry in journal.kept}
    last_edit = max((entry.number for entry in journal.kept if _edits(entry)), default=0)
    turns: list[StoredTurn] = []
    undone: list[StoredTurn] = []
    for number, entry in journal.entries.items():
        start = _length_after(journal.parent_of(entry))
        if _edits(entry):
            start = min(start, entry.keep)
        end = _length_after(entry)
        # A later turn may have cut a message short, so the conversation's own are read from its history.
        is_current = number in kept and number >= last_edit
        added = journal.history[start:end] if is_current else entry.messages[max(start - entry.keep, 0) :]
        if _has_other_parent(journal, entry):
            whole = journal.history_at(number)
            start = min(start, _shared_length(whole, journal.history_at(entry.previous)))
            added = whole[start:]
        fields = {name: entry[name] for name in StoredTurn.model_fields}
        fields.update(messages=added, first_message=start, artifacts=located_in(folder, entry.artifacts))
        if entry.input is None and not entry.update and added and added[0]["role"] == "human":
            fields["input"] = text_of(added[0])  # Format 1 stored no input.
        if info.state == "open" and not entry.finished and entry is journal.last:
            fields.update(status="running", error=None)
        if number:
            (turns if number in kept else undone).append(StoredTurn(**fields))
    history = journal.history_at(0) if last_edit else journal.history[: _length_after(journal.entries.get(0))]
    return Transcript(
        info=info,
        turns=turns,
        undone=undone,
        lost=sorted(journal.lost),
        history=history,
        recording=journal.recordings.total,
    )


def relative_to(folder: Path, artifacts: list[ArtifactRef]) -> list[ArtifactRef]:
    """Make artifact paths relative for storing, so that a runtime can be moved and forked."""
    return [
        artifact.model_copy(update={"path": artifact.path.relative_to(folder)})
        if artifact.path.is_relative_to(folder)
        else artifact
        for artifact in artifacts
    ]


def located_in(folder: Path, artifacts: list[ArtifactRef]) -> list[ArtifactRef]:
    """Make stored artifact paths absolute again."""
    return [artifact.model_copy(update={"path": folder / artifact.path}) for artifact in artifacts]


def _edits(entry: Entry) -> bool:
    return bool(entry.update and entry.update.edits)


def _has_other_parent(journal: Journal, entry: Entry) -> bool:
    """Whether the turn grew from another revision of the turn before it than the one that is listed."""
    parent = journal.parent_of(entry)
    return parent is not None and parent.revision != journal.entries[parent.number].revision


def _shared_length(one: list[Message], other: list[Message]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(one), len(other)))


def _length_after(entry: Entry | None) -> int:
    return entry.keep + len(entry.messages) if entry else 0
