"""What a function that serves as a tool is given, and how it is described and answered for."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from deephost.types.record import Record

ContextT = TypeVar("ContextT")


@dataclass(frozen=True)
class ToolRuntime(Generic[ContextT]):
    """What a function in the caller gets if it has a parameter `runtime`. The names are LangChain's."""

    context: ContextT
    """The turn's `context`, or None if it has none."""
    tool_call_id: str


class ToolSpec(Record):
    name: str
    description: str
    parameters: dict[str, Any]
    """A JSON Schema."""


class ToolAnswer(Record):
    text: str
    failed: bool = False
    traceback: str = ""
    """For the host's log, which hides secrets."""
