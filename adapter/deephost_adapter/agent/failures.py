"""The exception that ends an agent's run with one of deephost's error codes."""

from typing import Any, Literal

from deephost.types.results import ErrorInfo

Fault = Literal["size", "history", "content", "endpoint"]
"""What a refused model request was found to be refused for.

- `size`: it is too large.
- `history`: its new messages are taken alone, so the earlier ones are too long or hold something refused.
- `content`: its new messages are refused for what they say.
- `endpoint`: a request without the conversation is refused too. That may pass.
"""


class TurnFailure(Exception):
    """Ends the whole turn, from inside a tool or a subagent too."""

    def __init__(self, code: str, message: str, **metadata: Any) -> None:
        super().__init__(message)
        self.error = ErrorInfo.of(code, message, **metadata)


class ModelFailure(TurnFailure):
    """Ends only the agent whose model failed: a subagent's is reported to the main agent as a tool error."""

    fault: Fault | None = None
