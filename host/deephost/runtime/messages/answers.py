"""What OpenAI's APIs show of a turn: the main agent's replies as they are written, and then its answer."""

import time
from typing import Self, TypeGuard

from pydantic import Field

from deephost.types.events import ReasoningEvent, RetryEvent, StreamEvent, TextEvent
from deephost.types.record import Record
from deephost.types.results import RunResult, RunUsage
from deephost.types.stored import StoredTurn

Delta = TextEvent | ReasoningEvent | RetryEvent


def is_delta(event: StreamEvent) -> TypeGuard[Delta]:
    return isinstance(event, Delta) and event.parent_id is None


class Answer(Record):
    """The end of a turn that succeeded."""

    text: str
    message_id: str
    finish_reason: str | None
    usage: RunUsage
    ended_at: float = Field(default_factory=time.time)

    @classmethod
    def of(cls, turn: RunResult | StoredTurn) -> Self:
        output = turn.output if isinstance(turn, RunResult) else turn
        message_id = output.messages[-1]["id"] if output.messages else ""
        return cls(
            text=output.response, message_id=message_id, finish_reason=output.finish_reason, usage=turn.usage
        )

    def rest_after(self, streamed: str) -> str | None:
        """Return what a streamed reply lacks of the answer, or None if it is another text, as for typed output.

        It lacks its end if the server that streamed it died before all of it was sent.
        """
        if streamed.strip().endswith(self.text.strip()):
            return ""
        start = streamed.lstrip()
        text = self.text.lstrip()
        return text.removeprefix(start) if start and text.startswith(start) else None
