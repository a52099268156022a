"""The request bodies of the routes for threads and their states."""

from typing import ClassVar, Literal
from uuid import UUID

from pydantic import Field

from deephost.frontends.server.bodies import Body
from deephost.frontends.server.graph_api.bodies import CheckpointName, Limit, Metadata, Offset
from deephost.frontends.server.state.records import SortKey, ThreadStatus

_CENTURY_MINUTES = 100 * 365 * 24 * 60


class Ttl(Body):
    where: ClassVar[str] = "ttl."

    ttl: float | None = Field(default=None, gt=0, le=_CENTURY_MINUTES)
    """In minutes."""
    strategy: Literal["delete"] = "delete"


class NewThread(Body):
    thread_id: UUID | None = None
    metadata: Metadata
    if_exists: Literal["raise", "do_nothing"] = "raise"
    ttl: Ttl = Ttl()


class ThreadChange(Body):
    metadata: Metadata
    ttl: Ttl = Ttl()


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
