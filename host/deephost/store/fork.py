"""What a fork takes from its source, whichever store holds that."""

from dataclasses import dataclass
from typing import Self

from deephost.store.journal import Entry, Journal, Route
from deephost.types.layout import BLOBS_FOLDER, OFFLOAD_FOLDER, WORKSPACE_FOLDER, turn_path
from deephost.types.stored import Cursor


@dataclass(frozen=True)
class ForkPoint:
    """The turns, checkpoints and folders that a fork copies."""

    route: Route
    """Its shared turns have their checkpoints in the source's tables. Those of the others are saved apart."""
    beyond: bool
    """The checkpoints past `cursor` belong to it too."""

    @classmethod
    def of(cls, journal: Journal, at_turn: int | None, runtime_id: str) -> Self:
        number = _last_finished(journal) if at_turn is None else at_turn
        entries = journal.up_to(journal.require_turn(number, "at_turn", runtime_id))
        last = entries[-1] if entries else None
        # A host that died could not tell how far its turn had come, so all that it stored is that turn's.
        was_cut_short = last is not None and last is journal.last and last.status in ("failed", "cancelled")
        settled = journal.unfinished_route.shared if journal.unfinished_route else journal.kept
        return cls(Route.between(settled, entries), beyond=was_cut_short and not journal.unfinished_rewind)

    @property
    def entries(self) -> list[Entry]:
        return [*self.route.shared, *self.route.entering]

    @property
    def cursor(self) -> Cursor | None:
        return self.route.shared_cursor

    @property
    def folders(self) -> list[str]:
        """The folders that a fork copies, as they are now."""
        turns = [turn_path(entry.number) for entry in self.entries]
        return [OFFLOAD_FOLDER, WORKSPACE_FOLDER, BLOBS_FOLDER, *turns]


def _last_finished(journal: Journal) -> int:
    return journal.last.previous if journal.last and not journal.last.finished else journal.last_number
