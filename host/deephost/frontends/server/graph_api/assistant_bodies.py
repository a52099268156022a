"""The request bodies of the routes for assistants."""

from typing import Annotated, Literal
from uuid import UUID

from pydantic import AfterValidator, Field

from deephost.frontends.server.bodies import Body
from deephost.frontends.server.graph_api.bodies import Limit, Metadata, Offset
from deephost.frontends.server.graph_api.run_bodies import RunConfig
from deephost.frontends.server.views import Json


def _check_config(config: Json) -> Json:
    """Check the keys that a run uses. Others are kept for the client, as LangGraph's server keeps them."""
    known = RunConfig.model_validate({name: config.get(name) for name in RunConfig.model_fields})
    others = {name: value for name, value in config.items() if name not in RunConfig.model_fields}
    return {**others, **known.model_dump(exclude_unset=True)}


class AssistantChange(Body):
    graph_id: str | None = None
    name: Annotated[str, Field(max_length=1000)] | None = None
    description: Annotated[str, Field(max_length=20_000)] | None = None
    config: Annotated[Metadata, AfterValidator(_check_config)]
    context: Metadata
    metadata: Metadata


class NewAssistant(AssistantChange):
    graph_id: str
    assistant_id: UUID | None = None
    if_exists: Literal["raise", "do_nothing"] = "raise"


class AssistantFilter(Body):
    metadata: Metadata
    graph_id: str | None = None
    name: str | None = None


class AssistantSearch(AssistantFilter):
    limit: Limit = 10
    offset: Offset = 0
    sort_by: Literal["assistant_id", "graph_id", "name", "created_at", "updated_at"] = "created_at"
    sort_order: Literal["asc", "desc"] = "desc"
    select: list[str] | None = None


class VersionSearch(Body):
    metadata: Metadata
    limit: Limit = 10
    offset: Offset = 0


class VersionChoice(Body):
    version: int
