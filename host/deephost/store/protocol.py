"""What every store does. All methods block, and may be called from any thread.

They raise `StorageError`, or a `FabricError` with the code `runtime_not_found`, `runtime_locked`,
`state_unreadable` or `config_invalid`. `tests/store/test_protocol.py` holds each store to this.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from deephost.store.journal import Journal, Line
from deephost.store.labels import check_labels
from deephost.types.errors import error_for
from deephost.types.stored import RuntimeInfo, Transcript


@dataclass(frozen=True)
class NewRuntime:
    agent_name: str
    name: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    user: str | None = None
    """A fork that names none has its source's."""


@dataclass(frozen=True)
class Query:
    """One page of the runtimes whose id starts with `prefix` and that have all of `labels`."""

    prefix: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    limit: int | None = None
    offset: int = 0

    def __post_init__(self) -> None:
        check_labels(self.labels)
        for argument, count in {"limit": self.limit or 0, "offset": self.offset}.items():
            if type(count) is not int or count < 0:
                message = f"{argument}= must be a whole number from 0 up, not {count!r:.40}."
                raise error_for("config_invalid", message)


class Lease(Protocol):
    """Time-limited ownership of a runtime in a shared store, whose folder is then only a working copy."""

    seconds: float
    """Ownership lasts at least this long after each `save`."""
    left_behind: dict[str, str]
    """The working copy's files that could not be stored, each with the reason."""

    @property
    def has_expired(self) -> bool:
        """Whether the lease ran out. Writes then fail until `reacquire` succeeds."""

    def reacquire(self) -> None:
        """Renew an expired lease between turns. Raises `StorageError` if there has been another owner."""

    def on_handover_request(self, callback: Callable[[], None]) -> None:
        """Have `callback` called, on any thread, whenever another process asks for the runtime."""

    def mark_workspace_changed(self) -> None:
        """Make the next write scan the runtime's own workspace."""

    def keep_uploads(self, paths: Iterable[str]) -> None:
        """Store these workspace files even if they are in a folder that tools rebuild."""

    def save(self) -> None:
        """Store the working copy's changes, as the owner's `append` and `release` do too."""


class OwnedRuntime(Protocol):
    """Exclusive write access to one runtime. Once ownership is lost, every write raises `StorageError`."""

    runtime_id: str
    thread_id: str
    user: str | None
    labels: Mapping[str, str]
    """As they were when it was opened."""
    journal: Journal
    folder: Path
    """Where a host on this machine keeps the runtime's files: its log, its own workspace, its artifacts."""

    @property
    def lease(self) -> Lease | None:
        """None if the folder is the store itself, and a file lock gives ownership."""

    def confirm(self) -> None:
        """Raise `StorageError` if ownership is lost."""

    def append(self, line: Line, *, sync: bool) -> None:
        """Store `line` and apply it to `journal`, or do neither. With `sync` it survives a power cut."""

    def sync(self) -> None:
        """Flush a new runtime to disk. This is a separate step so that a host can start meanwhile."""

    def switch_checkpoints(self) -> None:
        """Make the checkpoints follow the journal's unfinished rewind. The host must have been stopped."""

    def write_blob(self, data: bytes) -> str:
        """Keep `data` for as long as the runtime, and its forks. The key is its SHA-256, in hex."""

    def release(self) -> None: ...

    def remove(self) -> None:
        """Delete the runtime, and release it."""


class Store(Protocol):
    """Creates, opens, reads, lists and removes runtimes."""

    def create(self, new: NewRuntime, lines: Sequence[Line] = ()) -> OwnedRuntime:
        """Create and own a runtime whose journal holds `lines`, atomically. A name in use raises
        `runtime_locked`.
        """

    def fork(self, source_id: str, at_turn: int | None, new: NewRuntime) -> OwnedRuntime:
        """Like `create`, with a copy of a runtime up to `at_turn`. The source may be taking turns."""

    def own(self, runtime_id: str) -> OwnedRuntime:
        """Take ownership of a runtime. Raises `runtime_locked` at once if it has a living owner."""

    @property
    def request_handover(self) -> Callable[[str], None] | None:
        """A function that asks a runtime's owner for it, by id. None for a store without leases."""

    def find(self, name: str) -> str | None:
        """The id of the runtime of this name."""

    def read(self, runtime_id: str, *, measure: bool = True) -> Transcript:
        """Read a runtime's turns. Without `measure`, its size is given as 0."""

    def read_blob(self, runtime_id: str, key: str) -> bytes: ...

    def view(
        self, runtime_id: str, paths: Sequence[str], *, max_bytes: int | None = None
    ) -> AbstractContextManager[Path]:
        """Provide a folder with at least these of the runtime's paths. A final slash includes a folder's
        entries.

        A file over `max_bytes` may hold nothing but zeros there.
        """

    def list(self, query: Query) -> list[RuntimeInfo]:
        """List runtimes, the most recently used first. The cost does not grow with the conversations' length."""

    def relabel(self, runtime_id: str, changes: Mapping[str, str | None]) -> dict[str, str]:
        """Set labels, or with None remove them, and return them all. This needs no ownership."""

    def remove(self, runtime_id: str) -> None:
        """Delete a runtime that has no owner, even an unreadable one."""
