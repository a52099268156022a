"""What `Runtime.stream` and `Runtime.events` yield."""

from typing import Annotated, Any, Literal

from pydantic import Field

from deephost.types.record import Record
from deephost.types.results import Approval, Message, RunUsage, Todo


class Event(Record):
    agent: str
    """`main`, or a subagent's name."""
    seq: int = 0
    """Counts an open runtime's events from 1, across its turns."""
    invocation_id: str = ""
    parent_id: str | None = None
    """The `task` call that this happened under. None for the main agent."""


class TextEvent(Event):
    type: Literal["text"] = "text"
    text: str
    message_id: str = ""
    """The id that the reply has in the messages."""


class ReasoningEvent(Event):
    type: Literal["reasoning"] = "reasoning"
    text: str
    message_id: str = ""


class RetryEvent(Event):
    """The model is asked again, so this message's text and reasoning start over."""

    type: Literal["retry"] = "retry"
    message_id: str = ""
    reason: str = ""


class ToolStartEvent(Event):
    type: Literal["tool_start"] = "tool_start"
    id: str
    tool: str
    args: dict[str, Any]


class ToolProgressEvent(Event):
    """More of a running command's output, or how far an MCP call has come."""

    type: Literal["tool_progress"] = "tool_progress"
    id: str
    tool: str
    text: str = ""
    progress: float | None = None
    total: float | None = None


class ToolEndEvent(Event):
    type: Literal["tool_end"] = "tool_end"
    id: str
    tool: str
    status: Literal["succeeded", "failed", "cancelled"]
    output: str
    seconds: float
    replaced: str | None = None
    """In a streamed turn, what the file held that a `write_file` replaced. None if the file is new."""


class TodosEvent(Event):
    """The agent's whole plan, each time that it changes."""

    type: Literal["todos"] = "todos"
    todos: list[Todo]


class MessagesEvent(Event):
    """The conversation is now its first `keep` messages, then `messages`. Only with `stream(messages=True)`."""

    type: Literal["messages"] = "messages"
    keep: int
    messages: list[Message]


class ApprovalEvent(Event):
    type: Literal["approval"] = "approval"
    approval: Approval


class CustomEvent(Event):
    """What the agent's code gave to LangGraph's `get_stream_writer()`."""

    type: Literal["custom"] = "custom"
    data: Any = None


GraphMode = Literal[
    "values", "updates", "custom", "tasks", "debug", "events", "tools", "steps", "calls", "subgraphs"
]
"""LangGraph's stream modes, and three more.

`steps` is `tasks` without their input. `calls` says in which node each reply and tool call starts.
`subgraphs` adds the parts of subgraphs and subagents to the other modes.
"""


class GraphEvent(Event):
    """A part of LangGraph's own stream. Only for the modes in `stream(graph_modes=...)`."""

    type: Literal["graph"] = "graph"
    turn: int
    mode: GraphMode
    namespace: list[str]
    """The subgraphs that it came from, the outermost first. A subagent's is `tools:` and its call's id."""
    data: Any = None
    """JSON. The graph's own `values` lack its messages, which `MessagesEvent` has."""


class UsageEvent(Event):
    """The usage of one model call."""

    type: Literal["usage"] = "usage"
    usage: RunUsage


class WarningEvent(Event):
    type: Literal["warning"] = "warning"
    message: str


StreamEvent = Annotated[
    TextEvent
    | ReasoningEvent
    | RetryEvent
    | ToolStartEvent
    | ToolProgressEvent
    | ToolEndEvent
    | TodosEvent
    | MessagesEvent
    | ApprovalEvent
    | CustomEvent
    | GraphEvent
    | UsageEvent
    | WarningEvent,
    Field(discriminator="type"),
]
