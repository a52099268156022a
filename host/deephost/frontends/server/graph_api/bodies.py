"""The parts that the request bodies of the LangGraph routes share."""

from collections.abc import Sequence
from typing import Annotated, ClassVar

from pydantic import AfterValidator, Field

from deephost.frontends.server.bodies import Body
from deephost.frontends.server.errors import ApiError, encode, unsupported
from deephost.frontends.server.settings import Limits
from deephost.frontends.server.views import Json

MAX_PAGE = 1000
MAX_OFFSET = 2**31
MAX_TTL_MINUTES = 100 * 365 * 24 * 60
_EVENTS_OF_MODE = {
    **{
        mode: [mode]
        for mode in ("values", "updates", "custom", "events", "debug", "tasks", "checkpoints", "tools")
    },
    "messages-tuple": ["messages"],
    "messages": ["messages/metadata", "messages/partial", "messages/complete"],
}


def check_size(value: Json) -> Json:
    if len(encode(value)) > Limits.metadata_bytes:
        raise ApiError(413, "input_too_large", "Metadata and config are limited to 64 KiB each.")
    return value


Metadata = Annotated[Json, AfterValidator(check_size), Field(default_factory=dict)]
Limit = Annotated[int, Field(ge=1, le=MAX_PAGE)]
Offset = Annotated[int, Field(ge=0, le=MAX_OFFSET)]


def events_of(modes: Sequence[str]) -> list[str]:
    """Map stream modes to the names of their events."""
    for mode in modes:
        if mode not in _EVENTS_OF_MODE:
            raise unsupported(f"the stream_mode {mode!r:.40}", f"It has {', '.join(_EVENTS_OF_MODE)}.")
    return [event for mode in modes for event in _EVENTS_OF_MODE[mode]]


def selected(item: Json, select: Sequence[str] | None) -> Json:
    """Keep only the fields that a client selected, or all if it selected none."""
    unknown = [name for name in select or () if name not in item]
    if unknown:
        raise unsupported(f"selecting {unknown[0]!r:.40}")
    return {name: item[name] for name in select} if select else item


class CheckpointName(Body):
    where: ClassVar[str] = "checkpoint."

    thread_id: str | None = None
    checkpoint_id: str | None = None
