"""The request bodies of the routes for threads and their states."""

from typing import Any, ClassVar, Literal, cast, get_args
from uuid import UUID

from pydantic import Field

from deephost.frontends.server.bodies import Body
from deephost.frontends.server.graph_api.bodies import (
    MAX_PAGE,
    MAX_TTL_MINUTES,
    CheckpointName,
    Limit,
    Metadata,
    Offset,
)
from deephost.frontends.server.graph_api.run_bodies import Command
from deephost.frontends.server.state.records import SortKey, ThreadStatus


class Ttl(Body):
    where: ClassVar[str] = "ttl."

    ttl: float | None = Field(default=None, gt=0, le=MAX_TTL_MINUTES)
    """In minutes."""
    strategy: Literal["delete"] = "delete"


class StepUpdate(Body):
    values: Any = None
    command: Command = Command()
    as_node: str | None = None


class Superstep(Body):
    updates: list[StepUpdate] = Field(max_length=100)


class NewThread(Body):
    thread_id: UUID | None = None
    metadata: Metadata
    if_exists: Literal["raise", "do_nothing"] = "raise"
    supersteps: list[Superstep] = Field(default_factory=list, max_length=MAX_PAGE)
    ttl: Ttl = Ttl()


class ThreadChange(Body):
    metadata: Metadata
    ttl: Ttl = Ttl()


class ThreadFilter(Body):
    metadata: Metadata
    values: Metadata
    status: ThreadStatus | None = None
    ids: list[UUID] | None = None


class ThreadSearch(ThreadFilter):
    limit: Limit = 10
    offset: Offset = 0
    extract: dict[str, str] = Field(default_factory=dict, max_length=10)
    sort_by: SortKey | Literal["state_updated_at"] = "created_at"
    sort_order: Literal["asc", "desc"] = "desc"
    select: list[str] | None = None
    order_by: str = ""
    """Aegra's form, such as `created_at ASC`. As there, it yields to `sort_by`, and an unknown one is ignored."""

    @property
    def order(self) -> tuple[SortKey, bool]:
        """The key to sort by, and whether the order is descending."""
        name, _, direction = self.order_by.lower().partition(" ")
        if name in get_args(SortKey) and "sort_by" not in self.model_fields_set:
            return cast(SortKey, name), direction != "asc"
        return "updated_at" if self.sort_by == "state_updated_at" else self.sort_by, self.sort_order == "desc"


class Pruning(Body):
    thread_ids: list[UUID] = Field(max_length=MAX_PAGE)
    strategy: Literal["delete", "keep_latest"] = "delete"


class StateChange(Body):
    values: Any = None
    as_node: str | None = None
    checkpoint: CheckpointName = CheckpointName()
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
