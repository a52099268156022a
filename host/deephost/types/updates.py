"""What a turn can do to the graph besides giving it a user's message: change its state, and pause it."""

from typing import Any, Literal

from pydantic import Field

from deephost.types.record import Record
from deephost.types.results import Message

REMOVE = "remove"
"""The role of a message that removes the one with its id."""
ALL_MESSAGES = "__remove_all__"
"""LangGraph's id for all the messages so far."""
BREAKPOINT = "breakpoint"
"""The id and the tool of the approval for a pause between nodes. Its `value` lists the next nodes."""


class NodeCall(Record):
    """LangGraph's `Send`: a node to run with an input of its own."""

    node: str
    input: Any = None


class StateUpdate(Record):
    """A change to the graph's state, which a turn makes before its input or its decisions."""

    edits: list[Message] = Field(default_factory=list)
    """Each replaces or removes the message with its id."""
    messages: list[Message] = Field(default_factory=list)
    """These are appended."""
    state: dict[str, Any] = Field(default_factory=dict)
    """For the other keys. Those that the graph lacks are ignored."""
    as_node: str | None = None
    goto: list[str | NodeCall] = Field(default_factory=list)
    """Nodes to run besides those that are due."""
    answer: Any = None
    """For the next `interrupt()`, when the turn goes on from a breakpoint."""
    then: Literal["start", "continue", "stop"] = "start"
    """Whether the graph then runs from its start, runs the steps that are due, or does not run."""
    input_id: str | None = None
    """The id of the message that the agent is to answer: the turn's input, or the last of `messages`."""


class Breakpoints(Record):
    """The nodes before and after which a turn pauses. `*` stands for all."""

    before: list[str] | Literal["*"] = Field(default_factory=list)
    after: list[str] | Literal["*"] = Field(default_factory=list)
