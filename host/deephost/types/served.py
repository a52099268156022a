"""What a server tells a host about the run that a turn is."""

from typing import Any

from pydantic import BaseModel, ConfigDict

SERVED_RUN = "__served_run"
"""The key of a request's `configurable` that holds a `ServedRun`. A client can give no key that begins so."""


class ServedRun(BaseModel):
    model_config = ConfigDict(defer_build=True)

    assistant_id: str
    graph_id: str
    metadata: dict[str, Any]
    tags: list[str]
    user_keys: list[str]
    """The keys of the turn's context that `--auth` gave."""
