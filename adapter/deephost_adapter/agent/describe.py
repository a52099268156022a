"""Describes a compiled graph: its schemas, its nodes and edges, and its subgraphs."""

from collections.abc import Callable
from typing import Any

from langgraph.graph.state import CompiledStateGraph
from pydantic import PydanticUserError, TypeAdapter, create_model

from deephost.process.adapter import Sink
from deephost.process.wire import Describe, Described
from deephost.resolve.redaction.redactor import Redactor
from deephost.resolve.redaction.values import secrets_in_fields
from deephost.types.graphs import GraphDescription, Schemas
from deephost_adapter.agent.run_config import given_context, run_config
from deephost_adapter.agent.startup import open_agent
from deephost_adapter.agent.values import as_json
from deephost_adapter.compat.stack import Graph


async def describe(request: Describe, sink: Sink, redactor: Redactor) -> Described:
    """Compile the agent as a start would, and describe the graph that the request's turn would get."""
    start = request.start
    redactor.add(secrets_in_fields(request.turn.context))
    async with open_agent(start, sink, redactor, dry=True) as runner:
        agent = runner.agent
        graph = agent.graph
        if agent.graph_for:
            graph = await agent.graph_for(run_config(start, request.turn), given_context(request.turn))
        # Drawing walks the graph's steps, which must not read or write checkpoints.
        drawing = await graph.copy({"checkpointer": None}).aget_graph(xray=request.xray)
        subgraphs = {
            namespace: _schemas(subgraph)
            for namespace, subgraph in graph.get_subgraphs(recurse=True)
            if isinstance(subgraph, CompiledStateGraph)
        }
        description = GraphDescription(
            schemas=redactor(_schemas(graph)),
            drawing=redactor(as_json(drawing.to_json())),
            subgraphs=redactor(subgraphs),
            depends_on_run=agent.depends_on_run,
        )
    return Described(description=description)


def _schemas(graph: Graph) -> Schemas:
    context = _or_none(graph.get_context_jsonschema)
    return {
        "input_schema": _or_none(graph.get_input_jsonschema) or _schema_of(graph, "input_schema"),
        "output_schema": _or_none(graph.get_output_jsonschema) or _schema_of(graph, "output_schema"),
        "state_schema": _schema_of(graph, "state_schema"),
        "config_schema": context,
        "context_schema": context,
    }


def _schema_of(graph: Graph, which: str) -> dict[str, Any] | None:
    """Build a schema from the channels. A key whose type has no JSON form may hold anything."""
    fields: dict[str, Any] = {}
    for name in graph.builder.schemas[getattr(graph.builder, which)]:
        channel = graph.builder.channels.get(name)
        if channel is not None and not name.startswith("_"):
            fields[name] = (channel.UpdateType if _has_schema(channel.UpdateType) else Any, None)
    return _or_none(lambda: create_model(which.title().removesuffix("_Schema"), **fields).model_json_schema())


def _has_schema(kind: Any) -> bool:
    return _or_none(lambda: TypeAdapter(kind).json_schema()) is not None


def _or_none(make: Callable[[], dict[str, Any] | None]) -> dict[str, Any] | None:
    try:
        return make()
    except (PydanticUserError, NameError, TypeError, ValueError):
        return None
