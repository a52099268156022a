"""The models of threads and runs, and the other values that routes, workers and storage exchange."""

import time
import uuid
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, Field, model_validator

from deephost.sdk import Answer
from deephost.types.updates import Breakpoints

ThreadStatus = Literal["idle", "busy", "interrupted", "error"]
RunStatus = Literal["pending", "running", "success", "error", "interrupted", "timeout"]
Strategy = Literal["enqueue", "reject", "interrupt", "rollback"]
CancelAction = Literal["interrupt", "rollback"]
SortKey = Literal["thread_id", "status", "created_at", "updated_at"]

_ASSISTANTS = uuid.UUID("6ba7b821-9dad-11d1-80b4-00c04fd430c8")
"""The namespace that gives a graph the id that it has under `langgraph dev`."""


def built_in_assistant_id(graph_id: str) -> str:
    return str(uuid.uuid5(_ASSISTANTS, graph_id))


_MAX_FILES = 100


def new_uuid() -> str:
    return str(uuid.uuid4())


def newest_paths(new: Iterable[str], old: Iterable[str]) -> list[str]:
    """Join two lists of a thread's files, and keep as many as its values may show."""
    return list(dict.fromkeys([*new, *old]))[:_MAX_FILES]


class Thread(BaseModel):
    thread_id: str = Field(default_factory=new_uuid)
    owner: str
    nonce: str = Field(default_factory=lambda: uuid.uuid4().hex[:12])
    agent: str | None = None
    """Set by its first run or upload."""
    has_uploads: bool = False
    """A client has changed its files, so its runtime outlives the rollback of a first run."""
    files: list[str] = Field(default_factory=list)
    """The paths that its runs and its clients have written, the newest first."""
    temporary: bool = False
    """It is deleted after its run."""
    metadata: dict[str, Any] = Field(default_factory=dict)
    status: ThreadStatus = "idle"
    error: dict[str, str] | None = None
    """The failure of its last run."""
    interrupt_id: str | None = None
    last_turn: int | None = None
    """The turn at which its last run left it. A rollback returns there."""
    rolled_back: list[int] = Field(default_factory=list)
    """The turns of the runs that were rolled back, which its history leaves out."""
    run_count: int = 0
    """How many runs have had a `position` in it."""
    pruned: tuple[int, int] | None = None
    """The turn whose end was kept when its history was pruned, and its newest turn at that time."""
    generation: int = 0
    """How often its runtime was deleted, by the rollback of a first run."""
    ttl_minutes: float | None = None
    """It is deleted once it has been unused for this long."""
    created_at: float = Field(default_factory=time.time)
    updated_at: float = Field(default_factory=time.time)

    def give_position(self, run: "Run") -> None:
        self.run_count += 1
        run.position = self.run_count

    @property
    def runtime_name(self) -> str:
        """Clients choose ids, so the id alone could lead to what a deleted thread left behind."""
        name = f"thread/{self.thread_id}/{self.nonce}"
        return f"{name}/{self.generation}" if self.generation else name

    def has_pruned(self, checkpoint: "Checkpoint") -> bool:
        if self.pruned is None:
            return False
        kept, newest = self.pruned
        return checkpoint.turn <= newest and checkpoint != Checkpoint(kept)


class Failure(BaseModel):
    error: str
    """A code from docs/errors.md."""
    message: str


_SHOWN_RUN_FIELDS = {
    "run_id",
    "thread_id",
    "assistant_id",
    "graph_id",
    "status",
    "metadata",
    "kwargs",
    "multitask_strategy",
}


class Run(BaseModel):
    run_id: str = Field(default_factory=new_uuid)
    thread_id: str
    assistant_id: str
    graph_id: str = ""
    """The name of the agent that runs it."""
    status: RunStatus = "pending"
    metadata: dict[str, Any] = Field(default_factory=dict)
    kwargs: dict[str, Any] = Field(default_factory=dict)
    multitask_strategy: Strategy = "enqueue"
    position: int = 0
    """Its place in the thread's stream, from 1. A delayed run has none until it starts."""
    is_update: bool = False
    """It only updates the state. If it fails it is undone. It is never listed, and its request deletes it."""
    attempt: int = 0
    """How often it was claimed. Above 1, a server that has died may have begun its turn."""
    cancel: CancelAction | None = None
    failure: Failure | None = None
    turn: int | None = None
    """The conversation's last turn when it ended."""
    rewind: dict[str, Any] | None = None
    """The `rewind` event, if it moved the thread to another checkpoint."""
    files: list[str] = Field(default_factory=list)
    """The paths that it wrote."""
    rolled_back_turn: int | None = None
    deleted_runtime: bool = False
    """It was the thread's first run, and was rolled back."""
    response: dict[str, Any] | None = None
    """If OpenAI's Responses API made it, the fields of the request that its response repeats."""
    ending: Answer | Failure | None = None
    """How a stored response ended."""
    not_before: float | None = None
    """The end of its `after_seconds`."""
    cron_id: str | None = None
    webhook: str | None = Field(default=None, repr=False)
    """Kept only until it ends, as the URL may hold a token."""
    result: bytes | None = Field(default=None, exclude=True, repr=False)
    """The thread's values as JSON, on their way to the webhook."""
    created_at: float = Field(default_factory=time.time)
    updated_at: float = Field(default_factory=time.time)

    @model_validator(mode="after")
    def _default_to_built_in_assistant(self) -> Self:
        """Without a `graph_id`, `assistant_id` is an agent's name."""
        if not self.graph_id:
            self.graph_id = self.assistant_id
            self.assistant_id = built_in_assistant_id(self.graph_id)
        return self

    def shown(self) -> dict[str, Any]:
        """Return the fields that clients and webhooks both get."""
        return {**self.model_dump(include=_SHOWN_RUN_FIELDS), "error": self.failure}

    @property
    def is_stored_response(self) -> bool:
        return bool(self.response and self.response["store"])

    @property
    def is_active(self) -> bool:
        return self.status in ("pending", "running")


class Checkpoint(NamedTuple):
    """The end of a turn, or the moment after its input. Turn 0 is the start."""

    turn: int
    at_input: bool = False

    @property
    def id(self) -> str:
        """The id for clients, which parse it as a UUID and sort by it."""
        return f"{self.turn:08x}-000{int(not self.at_input)}-4000-8000-{0:012}"


class RequestKey(BaseModel):
    """Identifies a request, to recognize a retry of it. It is remembered for longer than the run."""

    key: str
    fingerprint: str
    """A hash of what was asked."""
    must_be_new: bool
    """If so, the run is not added when the key is known."""


class RunInput(BaseModel):
    """What a run is to do. It is redacted, and kept only until the run ends."""

    api: Literal["langgraph", "openai"] = "langgraph"
    messages: list[dict[str, Any]] = Field(default_factory=list)
    """In OpenAI's format."""
    state: dict[str, Any] = Field(default_factory=dict)
    """The values other than messages."""
    then: Literal["start", "continue", "stop"] = "start"
    """What the graph does once it has the messages and the values. See `StateUpdate`."""
    as_node: str | None = None
    goto: list[str | dict[str, Any]] = Field(default_factory=list)
    answer: Any = None
    is_repeat: bool = False
    """A calling graph has resumed, and sends its node's input again."""
    breakpoints: Breakpoints | None = None
    context: dict[str, Any] = Field(default_factory=dict)
    """The client's `context` and `configurable`, over its assistant's."""
    instructions: str = ""
    """For the system prompt of this turn alone."""
    decisions: list[dict[str, Any]] | None = None
    interrupt_id: str | None = None
    """What the decisions were made for."""
    dismiss: bool = False
    checkpoint: Checkpoint | None = None
    stream_modes: list[str] = Field(default_factory=list)
    subgraphs: bool = False
    max_steps: int | None = None
    trace: dict[str, str] = Field(default_factory=dict)
    request_key: RequestKey | None = None
    personal: bool = True
    """Whether it needs its user's `env` or `context`, which only a server's memory has."""

    @property
    def calls_model(self) -> bool:
        return not self.dismiss and self.then != "stop"


class Submission(NamedTuple):
    """A run that is to be queued."""

    run: Run
    run_input: RunInput
    new_thread: Thread | None = None
    """Its thread, if that is to be kept only if the run is accepted."""


class Claim(NamedTuple):
    """A run that a worker has taken from the queue."""

    thread: Thread
    run: Run
    run_input: RunInput


class Frame(NamedTuple):
    """One event of a run, ready to send."""

    event: str
    data: bytes


RESULT = "result"
"""The event that holds the whole answer, for clients that wait rather than stream."""


class Signal(NamedTuple):
    """Tells the scheduler that a thread or a run has changed."""

    kind: Literal["queued", "ended", "lost", "abandoned", "due"] | CancelAction
    """A thread is `lost` to its worker when it is deleted, or when another replica takes it.

    With `due`, `thread_id` is the name of a job of the timer, which has new work.
    """
    thread_id: str
    run_id: str = ""
    owner: str = ""
    """With `queued`, whose turn at a host the thread takes. It is not sent to other replicas."""


class ThreadQuery(NamedTuple):
    owner: str
    metadata: dict[str, Any]
    status: ThreadStatus | None = None
    ids: list[str] | None = None


class NotThreadOwner(Exception):
    """The thread's next run belongs to another replica, so the worker here must release the thread."""


class DuplicateRequest(Exception):
    """A run has been added with the same `RequestKey`. That run and its thread may be gone by now."""

    def __init__(self, fingerprint: str, thread_id: str, run_id: str) -> None:
        self.fingerprint = fingerprint
        self.thread_id = thread_id
        self.run_id = run_id


def contains(whole: Any, part: Any) -> bool:
    """Whether one JSON value contains another, as Postgres's `@>` decides it."""
    if isinstance(whole, dict) and isinstance(part, dict):
        return all(key in whole and contains(whole[key], value) for key, value in part.items())
    if isinstance(whole, list) and isinstance(part, list):
        return all(any(contains(item, wanted) for item in whole) for wanted in part)
    return bool(whole == part) and isinstance(whole, bool) == isinstance(part, bool)
