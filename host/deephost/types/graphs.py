"""The description of a compiled graph, in the JSON forms of LangGraph."""

from typing import Any

from pydantic import BaseModel, ConfigDict

Schemas = dict[str, dict[str, Any] | None]
"""`input_schema`, `output_schema`, `state_schema`, `config_schema` and `context_schema`."""


class GraphDescription(BaseModel):
    model_config = ConfigDict(defer_build=True)

    schemas: Schemas
    drawing: dict[str, Any]
    """The `nodes` and `edges`."""
    subgraphs: dict[str, Schemas]
    """By namespace, such as `outer|inner`."""
    depends_on_run: bool
    """Whether a function makes the graph from a run's config or context."""
