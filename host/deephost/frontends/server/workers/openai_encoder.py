"""Encodes a run for OpenAI's APIs, as frames from which a route builds either API's reply."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import Field, TypeAdapter

from deephost import RunResult, StoredTurn
from deephost.frontends.server.errors import encode
from deephost.frontends.server.state.records import Failure, Frame, Run
from deephost.frontends.server.views import Json
from deephost.sdk import Answer, Delta, is_delta
from deephost.types.events import StreamEvent

Output = Delta | Answer | Failure

CANCELLED = Failure(error="cancelled", message="The run was cancelled.")

_DELTA = TypeAdapter[Delta](Annotated[Delta, Field(discriminator="type")])


class OpenAIEncoder:
    def __init__(self, run: Run) -> None:
        self._run = run

    def opening(self) -> Iterator[Frame]:
        return iter(())

    def on_event(self, event: StreamEvent, added: list[Json]) -> Iterator[Frame]:
        if is_delta(event):
            yield Frame("delta", encode(event.model_dump(include={"type", "agent", "message_id", "text"})))

    def on_rewind(self, rewind: Json) -> Iterator[Frame]:
        return iter(())

    def closing(self, outcome: RunResult | StoredTurn | None) -> Iterator[Frame]:
        """Yield the answer or the failure, and put it on the run if that is a stored response."""
        ending = self._run.failure or _ending_of(outcome)
        if self._run.is_stored_response:
            self._run.ending = ending
        yield Frame("answer" if isinstance(ending, Answer) else "error", encode(ending))


def _ending_of(outcome: RunResult | StoredTurn | None) -> Answer | Failure:
    if outcome is None or outcome.status in ("cancelled", "running"):
        return CANCELLED
    if outcome.approvals:
        tools = ", ".join(approval.tool for approval in outcome.approvals)
        message = f"The agent needs approval for {tools}, which OpenAI's APIs cannot give. Use a thread."
        return Failure(error="approval_pending", message=message)
    return Answer.of(outcome)


def decode(frame: Frame) -> Output | None:
    """Read a frame of an `OpenAIEncoder`. Any other gives None."""
    match frame.event:
        case "delta":
            return _DELTA.validate_json(frame.data)
        case "answer":
            return Answer.model_validate_json(frame.data)
        case "error":
            return Failure.model_validate_json(frame.data)
    return None
