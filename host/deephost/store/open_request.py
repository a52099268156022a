"""Open a runtime in a store: new, resumed, forked or by name."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from deephost.store.errors import locked
from deephost.store.journal import Entry
from deephost.store.labels import check_labels, check_name
from deephost.store.protocol import NewRuntime, OwnedRuntime, Store
from deephost.types.errors import error_for
from deephost.types.results import Message
from deephost_config.errors import FabricError


@dataclass(frozen=True)
class OpenRequest:
    """Which runtime `start_runtime` was asked for. By default a new, empty one."""

    resume: str | None = None
    fork: str | None = None
    at_turn: int | None = None
    name: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    history: list[Message] | None = None
    wait_seconds: float = 0
    seed: Path | None = None
    """What a runtime's own workspace starts as a copy of."""
    seed_exclude: Collection[Path] = ()
    """Real paths that the copy leaves out."""
    user: str | None = None
    """None keeps the user of the runtime that is resumed or forked."""

    def __post_init__(self) -> None:
        for pair in (("resume", "fork"), ("resume", "name"), ("resume", "history"), ("fork", "history")):
            if all(getattr(self, argument) is not None for argument in pair):
                raise error_for("config_invalid", "Give {}= or {}=, not both.".format(*pair))
        if self.at_turn is not None and self.fork is None:
            raise error_for("config_invalid", "at_turn= applies only with fork=.")
        if type(self.wait_seconds) not in (int, float) or not self.wait_seconds >= 0:
            message = f"wait_seconds= must be a number from 0 up, not {self.wait_seconds!r:.40}."
            raise error_for("config_invalid", message)
        if self.name is not None:
            check_name(self.name)
        if self.user is not None:
            check_name(self.user, "user=")
        check_labels(self.labels)


@dataclass(frozen=True)
class OpenedRuntime:
    runtime: OwnedRuntime
    is_new: bool

    def undo(self) -> None:
        """After a failed start, remove a new runtime or release an existing one."""
        if self.is_new:
            self.runtime.remove()
        else:
            self.runtime.release()


def open_runtime(store: Store, request: OpenRequest, agent_name: str) -> OpenedRuntime:
    """Try once to open the runtime. It blocks, and raises `runtime_locked` if another process owns it."""
    runtime_id = request.resume if request.name is None else store.find(request.name)
    if runtime_id is None:
        new = NewRuntime(agent_name, request.name, request.labels, request.user)
        if request.fork is not None:
            return OpenedRuntime(store.fork(request.fork, request.at_turn, new), is_new=True)
        lines = [Entry.of_history(request.history)] if request.history else []
        return OpenedRuntime(store.create(new, lines), is_new=True)
    try:
        runtime = store.own(runtime_id)
    except FabricError as error:
        if request.name is not None and error.code == "runtime_not_found":
            raise locked(runtime_id) from None  # Its owner removed it just now, so the next try creates it.
        raise
    try:
        if request.user not in (None, runtime.user):
            whose = "has no user" if runtime.user is None else "belongs to another user"
            message = f"Runtime {runtime_id} {whose}, so it cannot be resumed with user={request.user!r:.80}."
            raise error_for("config_invalid", message)
        if request.history and runtime.journal.next_number == 1 and not runtime.journal.history:
            runtime.append(Entry.of_history(request.history), sync=True)  # It had only files so far.
        if request.labels:
            store.relabel(runtime_id, request.labels)
    except BaseException:
        runtime.release()
        raise
    return OpenedRuntime(runtime, is_new=False)


def identify(store: Store, runtime_id: str | None, name: str | None) -> str:
    """Return the id of a stored runtime, given its id or its name."""
    if runtime_id is not None and name is None:
        return runtime_id
    if runtime_id is not None or name is None:
        raise error_for("config_invalid", "Give either a runtime's id or name=.")
    check_name(name)
    found = store.find(name)
    if found is None:
        raise error_for("runtime_not_found", f"No stored runtime is named {name!r:.80}.")
    return found
