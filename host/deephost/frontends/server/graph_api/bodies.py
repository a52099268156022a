"""The request bodies of the LangGraph routes."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal
from uuid import UUID

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from deephost.frontends.server.bodies import Body
from deephost.frontends.server.errors import ApiError, encode, unsupported
from deephost.frontends.server.settings import Limits
from deephost.frontends.server.state.records import SortKey, Strategy, ThreadStatus
from deephost.frontends.server.views import Json

MAX_PAGE = 1000
MAX_OFFSET = 2**31
_EVENT_OF_MODE = {"values": "values", "updates": "updates", "messages-tuple": "messages", "custom": "custom"}
_SET_BY_THE_SERVER = "The server's config and its --auth function set that."
_ID_KEYS = ("thread_id", "checkpoint_id", "run_id", "assistant_id", "graph_id", "deepagents_parent")
_USE_APPROVALS = "Set interrupt_on in the agent's config to approve tool calls."


def _check_size(value: Json) -> Json:
    if len(encode(value)) > Limits.metadata_bytes:
        raise ApiError(413, "input_too_large", "Metadata and config are limited to 64 KiB each.")
    return value


Metadata = Annotated[Json, AfterValidator(_check_size), Field(default_factory=dict)]
Limit = Annotated[int, Field(ge=1, le=MAX_PAGE)]
Offset = Annotated[int, Field(ge=0, le=MAX_OFFSET)]


def events_of(modes: Sequence[str]) -> list[str]:
    """Map stream modes to the names of their events."""
    for mode in modes:
        if mode not in _EVENT_OF_MODE:
            raise unsupported(f"the stream_mode {mode!r:.40}", f"It has {', '.join(_EVENT_OF_MODE)}.")
    return [_EVENT_OF_MODE[mode] for mode in modes]


def selected(item: Json, select: Sequence[str] | None) -> Json:
    """Keep only the fields that a client selected, or all if it selected none."""
    unknown = [name for name in select or () if name not in item]
    if unknown:
        raise unsupported(f"selecting {unknown[0]!r:.40}")
    return {name: item[name] for name in select} if select else item


class AssistantSearch(Body):
    metadata: Metadata
    graph_id: str | None = None
    name: str | None = None
    limit: Limit = 10
    offset: Offset = 0
    sort_by: Literal["assistant_id", "graph_id", "name", "created_at", "updated_at"] | None = None
    sort_order: Literal["asc", "desc"] = "asc"
    select: list[str] | None = None


class NewThread(Body):
    thread_id: UUID | None = None
    metadata: Metadata
    if_exists: Literal["raise", "do_nothing"] = "raise"


class ThreadChange(Body):
    metadata: Metadata


class ThreadFilter(Body):
    metadata: Metadata
    status: ThreadStatus | None = None
    ids: list[UUID] | None = None


class ThreadSearch(ThreadFilter):
    limit: Limit = 10
    offset: Offset = 0
    sort_by: SortKey = "created_at"
    sort_order: Literal["asc", "desc"] = "desc"
    select: list[str] | None = None


class CheckpointName(Body):
    where: ClassVar[str] = "checkpoint."

    thread_id: str | None = None
    checkpoint_id: str | None = None


class StateRequest(Body):
    checkpoint: CheckpointName = CheckpointName()
    subgraphs: bool = False
    """A stored state has no subgraph that is running, so this changes nothing."""
    select: list[str] | None = None


class ConfigurableCheckpoint(CheckpointName):
    configurable: CheckpointName | None = None


class HistoryRequest(Body):
    limit: Limit = 10
    before: str | ConfigurableCheckpoint | None = None
    metadata: Metadata
    checkpoint: CheckpointName = CheckpointName()
    select: list[str] | None = None


class GraphInput(BaseModel):
    """The messages, and in `model_extra` the other keys of a graph's state."""

    model_config = ConfigDict(extra="allow")

    messages: Any = Field(default_factory=list, examples=[[{"role": "user", "content": "Hello."}]])


class Command(Body):
    where: ClassVar[str] = "command."

    resume: Any = None
    goto: Literal["__end__"] | list[Literal["__end__"]] | None = None


class RunConfig(Body):
    where: ClassVar[str] = "config."

    recursion_limit: Annotated[int, Field(ge=1)] | None = None
    tags: list[Annotated[str, Field(max_length=200)]] = Field(default_factory=list, max_length=100)
    metadata: Metadata
    configurable: Metadata

    @property
    def own_values(self) -> Json:
        """`configurable` without the ids and a calling graph's bookkeeping, which ask nothing of this server."""
        return {
            name: value
            for name, value in self.configurable.items()
            if name not in _ID_KEYS and not name.startswith(("__", "langgraph_"))
        }


class NewRun(Body):
    advice: ClassVar[Mapping[str, str]] = {
        "interrupt_before": _USE_APPROVALS,
        "interrupt_after": _USE_APPROVALS,
        "webhook": "The server calls no address that a client names. Join the run instead.",
    }

    assistant_id: str
    input: GraphInput = GraphInput()
    command: Command = Command()
    context: Metadata
    config: RunConfig = Field(default_factory=lambda: RunConfig(metadata={}, configurable={}))
    metadata: Metadata
    checkpoint: CheckpointName = CheckpointName()
    checkpoint_id: str | None = None
    stream_mode: str | list[str] = Field("values", examples=[list(_EVENT_OF_MODE)])
    stream_subgraphs: bool = False
    multitask_strategy: Strategy = "enqueue"
    if_not_exists: Literal["create", "reject"] = "reject"
    on_disconnect: Literal["cancel", "continue"] = "continue"
    on_completion: Literal["delete", "keep"] | None = None
    # Every run gets the most that these can ask for.
    stream_resumable: bool = True
    durability: Literal["sync", "async", "exit"] = "sync"
    checkpoint_during: bool = True
    strict_resume: bool = True

    @property
    def graph_context(self) -> Json:
        """`context` and `configurable` as one, without the keys in which a server names the user."""
        given = {**self.config.own_values, **self.context}
        return {
            name: given[name] for name in given if name != "deephost" and not name.startswith("langgraph_")
        }

    def refuse_graph_fields(self) -> None:
        """Raise for what only an agent that is written as a graph can take."""
        fields = {f"input.{name}": value for name, value in (self.input.model_extra or {}).items()}
        fields |= {f"config.configurable.{name}": value for name, value in self.config.own_values.items()}
        for name, value in {**fields, "context": self.context}.items():
            if value:
                advice = "Attach files to a message." if name == "input.files" else _SET_BY_THE_SERVER
                raise unsupported(f"the field {name!r:.80}", advice)
