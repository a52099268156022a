"""What the encoders of a run's events share, whichever API they are for."""

from collections.abc import Iterator
from typing import Protocol

from deephost import RunResult, StoredTurn
from deephost.frontends.server.errors import encode
from deephost.frontends.server.state.records import RESULT, Frame, Run
from deephost.frontends.server.views import Json
from deephost.types.events import (
    StreamEvent,
)


class StreamEncoder(Protocol):
    """Encodes one run for one API."""

    def opening(self) -> Iterator[Frame]: ...

    def on_event(self, event: StreamEvent, added: list[Json]) -> Iterator[Frame]:
        """Encode an event. `added` has the messages that it added to the conversation."""

    def on_rewind(self, rewind: Json) -> Iterator[Frame]: ...

    def closing(self, outcome: RunResult | StoredTurn | None) -> Iterator[Frame]: ...


def final_frames(run: Run, values: bytes) -> list[Frame]:
    """Return the frames that end a LangGraph run: its result or its error."""
    if run.failure:
        return [Frame("error", encode(run.failure)), Frame(RESULT, encode({"__error__": run.failure}))]
    return [Frame(RESULT, values), Frame("end", b"null")]
