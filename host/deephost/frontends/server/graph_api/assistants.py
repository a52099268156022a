"""The routes for assistants. Each agent is one assistant, which no client can change."""

from typing import Literal

from fastapi import APIRouter, Response

from deephost.frontends.server.agents import Agent
from deephost.frontends.server.bodies import Body
from deephost.frontends.server.errors import json_response
from deephost.frontends.server.graph_api.bodies import Limit, Metadata, Offset, selected
from deephost.frontends.server.graph_api.states import timestamp
from deephost.frontends.server.service import ApiRequest, StrictRoute
from deephost.frontends.server.state.records import contains
from deephost.frontends.server.views import Json

router = APIRouter(route_class=StrictRoute, tags=["Assistants"])


class AssistantSearch(Body):
    metadata: Metadata
    graph_id: str | None = None
    name: str | None = None
    limit: Limit = 10
    offset: Offset = 0
    sort_by: Literal["assistant_id", "graph_id", "name", "created_at", "updated_at"] | None = None
    sort_order: Literal["asc", "desc"] = "asc"
    select: list[str] | None = None


def _serialize(request: ApiRequest, agent: Agent) -> Json:
    return {
        **dict.fromkeys(("assistant_id", "graph_id", "name"), agent.name),
        **dict.fromkeys(("created_at", "updated_at"), timestamp(request.service.started_at)),
        "description": agent.description,
        "config": {},
        "context": {},
        "metadata": {"created_by": "system"},
        "version": 1,
    }


def _matching(request: ApiRequest, search: AssistantSearch) -> list[Json]:
    assistants = [_serialize(request, agent) for agent in request.service.agents.values()]
    return [
        assistant
        for assistant in assistants
        if search.graph_id in (None, assistant["graph_id"])
        and (search.name or "").lower() in assistant["name"].lower()
        and contains(assistant["metadata"], search.metadata)
    ]


@router.post("/assistants/search")
async def search_assistants(request: ApiRequest, search: AssistantSearch) -> Response:
    found = _matching(request, search)
    end = search.offset + search.limit
    key = search.sort_by
    if key:
        found.sort(key=lambda shown: shown[key], reverse=search.sort_order == "desc")
    page = [selected(shown, search.select) for shown in found[search.offset : end]]
    return json_response(page, headers={"X-Pagination-Next": str(end)} if end < len(found) else None)


@router.post("/assistants/count")
async def count_assistants(request: ApiRequest, search: AssistantSearch) -> Response:
    return json_response(len(_matching(request, search)))


@router.get("/assistants/{assistant_id}")
async def get_assistant(request: ApiRequest, assistant_id: str) -> Response:
    return json_response(_serialize(request, request.agent(assistant_id)))
