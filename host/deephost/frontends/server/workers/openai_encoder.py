"""Encodes a run's events as the frames of OpenAI's APIs."""

from collections.abc import Iterator

from deephost import RunResult
from deephost.frontends.server.errors import encode
from deephost.frontends.server.state.records import RESULT, Frame, Run
from deephost.frontends.server.views import Json
from deephost.sdk import Completion
from deephost.types.events import StreamEvent


class ChatEncoder:
    """Encodes a run as Chat Completions chunks."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._completion = Completion(run.run_id, run.graph_id)

    def opening(self) -> Iterator[Frame]:
        return iter(())

    def on_event(self, event: StreamEvent, added: list[Json]) -> Iterator[Frame]:
        return (Frame("chunk", encode(chunk)) for chunk in self._completion.chunks_for(event))

    def on_rewind(self, rewind: Json) -> Iterator[Frame]:
        return iter(())

    def closing(self, result: RunResult | None) -> Iterator[Frame]:
        if self._run.failure:
            yield Frame("error", encode(self._run.failure))
        elif result is None or result.status == "cancelled":
            yield Frame("error", encode({"error": "cancelled", "message": "The run was cancelled."}))
        elif result.approvals:
            tools = ", ".join(approval.tool for approval in result.approvals)
            message = (
                f"The agent needs approval for {tools}, which Chat Completions cannot give. Use a thread."
            )
            yield Frame("error", encode({"error": "approval_pending", "message": message}))
        else:
            yield from (Frame("chunk", encode(chunk)) for chunk in self._completion.last_chunks(result))
            yield Frame("usage", encode(self._completion.usage_chunk(result)))
            yield Frame(RESULT, encode(self._completion.whole(result)))
