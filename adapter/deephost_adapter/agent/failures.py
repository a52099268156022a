"""The exceptions that end an agent's run with one of deephost's error codes."""

from typing import Any, Literal

from deephost.types.results import ErrorInfo

Fault = Literal["size", "history", "content", "endpoint"]
"""Why a model request was refused.

- `size`: it is too large.
- `history`: its new messages are accepted alone, so the earlier ones are too long or hold refused content.
- `content`: its new messages are refused for what they say.
- `endpoint`: a request without the conversation is refused too. That may be temporary.
"""


class TurnFailure(Exception):
    """Ends the whole turn, even when raised inside a tool or a subagent."""

    def __init__(self, code: str, message: str, **metadata: Any) -> None:
        super().__init__(message)
        self.error = ErrorInfo.of(code, message, **metadata)


class ModelFailure(TurnFailure):
    """Ends only the agent whose model failed. A subagent's failure reaches the main agent as a tool error."""

    fault: Fault | None = None
