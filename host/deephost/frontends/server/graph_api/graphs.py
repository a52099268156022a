"""The routes that describe an assistant's graph: its schemas, its drawing and its subgraphs."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from deephost.frontends.server.assistants import find_assistant
from deephost.frontends.server.errors import json_response
from deephost.frontends.server.service import ApiRequest, StrictRoute
from deephost.types.graphs import GraphDescription

router = APIRouter(route_class=StrictRoute, prefix="/assistants/{assistant_id}", tags=["Assistants"])


async def _describe(
    request: ApiRequest, assistant_id: str, xray: int | bool = False
) -> tuple[str, GraphDescription]:
    """Return the id and the description of an assistant's graph."""
    assistant = await find_assistant(request.service, request.caller, assistant_id)
    agent = request.agent(assistant.graph_id, "graph")
    return agent.name, await request.service.graphs.get(agent, assistant, request.caller, xray)


@router.get("/schemas")
async def get_schemas(request: ApiRequest, assistant_id: str) -> Response:
    graph_id, description = await _describe(request, assistant_id)
    return json_response({"graph_id": graph_id, **description.schemas})


@router.get("/graph")
async def get_graph(
    request: ApiRequest,
    assistant_id: str,
    xray: Annotated[str, Query(pattern="^([Tt]rue|[Ff]alse|[0-9]{1,2})$")] = "false",
) -> Response:
    """Draw the graph. `xray` draws all of its subgraphs too, or that many levels of them."""
    levels = int(xray) if xray.isdigit() else xray.lower() == "true"
    _, description = await _describe(request, assistant_id, levels)
    return json_response(description.drawing)


@router.get("/subgraphs")
async def get_subgraphs(request: ApiRequest, assistant_id: str, recurse: bool = False) -> Response:
    _, description = await _describe(request, assistant_id)
    subgraphs = description.subgraphs
    return json_response({name: subgraphs[name] for name in subgraphs if recurse or "|" not in name})


@router.get("/subgraphs/{namespace}")
async def get_subgraph(
    request: ApiRequest, assistant_id: str, namespace: str, recurse: bool = False
) -> Response:
    _, description = await _describe(request, assistant_id)
    subgraphs = description.subgraphs
    return json_response({namespace: subgraphs[namespace]} if namespace in subgraphs else {})
