"""The messages between a caller and its host, one JSON object a line. See docs/architecture.md."""

from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, TypeAdapter

from deephost.types.content import UserMessage
from deephost.types.events import GraphMode, StreamEvent
from deephost.types.graphs import GraphDescription
from deephost.types.items import Found, Operation
from deephost.types.mcp import McpServerState
from deephost.types.outcome import TurnOutcome
from deephost.types.recording import Recording
from deephost.types.reports import DoctorCheck, RunPlan
from deephost.types.results import (
    ArtifactRef,
    CommandResult,
    ErrorInfo,
    Message,
    RunUsage,
    TelemetryRef,
)
from deephost.types.stored import Cursor
from deephost.types.tools import ToolAnswer, ToolSpec
from deephost.types.updates import Breakpoints, StateUpdate
from deephost_config.harness import DecisionType

WIRE_VERSION = 1

QuestionKind = Literal["network", "elicitation"]
"""`network` asks about a `host:port`, and is answered by "once", "always" or "no".
`elicitation` is an MCP server's question, and is answered by a mapping, or by None to decline.
"""


class WireModel(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Start(WireModel):
    """Opens the agent. Answered by `Ready` or `Failed`."""

    type: Literal["start"] = "start"
    version: int = WIRE_VERSION
    plan: RunPlan
    folder: Path
    runtime_id: str
    thread_id: str
    user: str | None = None
    """Whose runtime it is. None if it was started without `user=`."""
    labels: dict[str, str] = Field(default_factory=dict)
    cursor: Cursor | None = None
    """The checkpoint that the store must have reached. None for a runtime with no stored turn."""
    history: list[Message] = Field(default_factory=list)
    """What the conversation starts with, if the store holds nothing yet."""
    call_ids: list[str] = Field(default_factory=list)
    """The tool call ids that the conversation has used. The host does not load its summarized part."""
    awaiting_approval: bool = False
    dropped_approvals: bool = False
    """The calls that are open waited for approval, so they are known not to have run."""
    functions: list[ToolSpec] = Field(default_factory=list)
    """The tools that run in the caller."""
    question_kinds: list[QuestionKind] = Field(default_factory=list)
    """The kinds of question that the caller can answer."""
    lease_seconds: float | None = None
    """Set if `folder` is only a working copy. Each model call and tool then waits for a `SaveRequest`."""


class Inspect(WireModel):
    """Checks a config without opening a runtime. Answered by `Inspected` or `Failed`."""

    type: Literal["inspect"] = "inspect"
    version: int = WIRE_VERSION
    plan: RunPlan
    live: bool
    functions: list[ToolSpec] = Field(default_factory=list)


class Decision(WireModel):
    """The user's decision on a tool call that waits for approval."""

    type: DecisionType
    args: dict[str, Any] | None = None
    message: str | None = None
    value: JsonValue = None


class Turn(WireModel):
    """Runs one turn. Answered by `Done`."""

    type: Literal["turn"] = "turn"
    number: int = 0
    invocation_id: str
    request_id: str
    message: UserMessage = Field(default_factory=UserMessage)
    compact: bool = False
    """Summarize the conversation, in place of taking an input."""
    update: StateUpdate | None = None
    breakpoints: Breakpoints | None = None
    drops_approvals: bool = False
    """The calls that are open waited for approval, and get a result that says they did not run."""
    unread: list[UserMessage] = Field(default_factory=list)
    """Steering that an earlier turn accepted, and could not put in the conversation."""
    steering: list[UserMessage] = Field(default_factory=list)
    """Set by the host: the steering that it has accepted and the model has not seen yet."""
    takes_steering: bool = True
    decisions: dict[str, Decision] | None = None
    """Given in place of an input, by approval id."""
    stream: bool = False
    graph_modes: list[GraphMode] = Field(default_factory=list)
    gated: bool = False
    """Whether each model request must first pass the caller's gate."""
    spent: RunUsage = Field(default_factory=RunUsage)
    """What earlier turns have used of the budgets."""
    max_cost_usd: float | None = None
    """The request's own budget, for this turn alone."""
    context: dict[str, Any] | None = None
    """The caller's data for the host's extensions. It is never stored."""
    state: dict[str, Any] = Field(default_factory=dict)
    configurable: dict[str, Any] = Field(default_factory=dict)
    instructions: str = ""
    trace_context: dict[str, str] = Field(default_factory=dict)
    relay_session_root: str | None = None


class Describe(WireModel):
    """Compiles the agent, and runs nothing. Answered by `Described` or `Failed`."""

    type: Literal["describe"] = "describe"
    version: int = WIRE_VERSION
    start: Start
    turn: Turn
    """The turn whose graph to describe."""
    xray: bool | int
    """How many levels of subgraphs to draw, or whether to draw all."""


class Steer(WireModel):
    """Adds a user message to the running turn."""

    type: Literal["steer"] = "steer"
    message: UserMessage


class Steered(WireModel):
    """The running turn took the message. One that comes too late gets no answer."""

    type: Literal["steered"] = "steered"
    message_id: str


class Execute(WireModel):
    """Run a command in the sandbox, between turns."""

    type: Literal["execute"] = "execute"
    command: str
    timeout_seconds: int


class McpQuery(WireModel):
    """Asks for the MCP servers' state, or for one server's prompt. Answered by `McpAnswer` or `Failed`."""

    type: Literal["mcp_query"] = "mcp_query"
    server: str | None = None
    prompt: str | None = None
    arguments: dict[str, str] = Field(default_factory=dict)


class McpAnswer(WireModel):
    type: Literal["mcp_answer"] = "mcp_answer"
    servers: list[McpServerState] = Field(default_factory=list)
    text: str = ""


class GateRequest(WireModel):
    """A model request waits for the caller's gate."""

    type: Literal["asking"] = "asking"
    number: int
    refused: ErrorInfo | None


class SaveRequest(WireModel):
    """A model call or a tool waits until the caller has stored what is new. A `Verdict` answers."""

    type: Literal["saving"] = "saving"
    number: int
    workspace_changed: bool


class Verdict(WireModel):
    """Answers a `GateRequest` or a `SaveRequest`. No error means that the host may continue."""

    type: Literal["verdict"] = "verdict"
    number: int
    error: ErrorInfo | None


class FunctionCall(WireModel):
    """A tool call waits for one of the caller's functions."""

    type: Literal["calling"] = "calling"
    number: int
    name: str
    arguments: dict[str, Any]
    call_id: str


class Question(WireModel):
    """A turn or a command waits for the user. Its clock stands still until the `Answer`."""

    type: Literal["question"] = "question"
    number: int
    kind: QuestionKind
    content: JsonValue


class Answer(WireModel):
    type: Literal["answer"] = "answer"
    number: int
    content: JsonValue = None


class Abandoned(WireModel):
    """Cancels a `FunctionCall` or a `Question`."""

    type: Literal["abandoned"] = "abandoned"
    number: int


class FunctionResult(WireModel):
    type: Literal["returned"] = "returned"
    number: int
    answer: ToolAnswer


class StoreRequest(WireModel):
    """Runs operations on the user's items, if those are in Postgres. Answered by `StoreResult`."""

    type: Literal["store_request"] = "store_request"
    number: int
    operations: list[Operation]


class StoreResult(WireModel):
    type: Literal["store_result"] = "store_result"
    number: int
    results: list[Found] = Field(default_factory=list)
    failure: Literal["conflict", "invalid", "storage"] | None = None
    message: str = ""


class Command(WireModel):
    type: Literal["ping", "cancel", "close_calls", "secret_hidden", "stop"]


class Alive(WireModel):
    """A heartbeat, or the answer to a ping."""

    type: Literal["alive"] = "alive"


class Ready(WireModel):
    """The agent is open and can take a turn."""

    type: Literal["ready"] = "ready"
    cursor: Cursor | None
    warnings: list[str] = Field(default_factory=list)
    tools: dict[str, str] = Field(default_factory=dict)


class Failed(WireModel):
    type: Literal["failed"] = "failed"
    error: ErrorInfo


class History(WireModel):
    """Replaces the caller's history by its first `keep` messages followed by `messages`."""

    type: Literal["history"] = "history"
    keep: int
    messages: list[Message]


class Emitted(WireModel):
    type: Literal["event"] = "event"
    event: StreamEvent


class Done(TurnOutcome):
    """The outcome of a turn."""

    type: Literal["done"] = "done"
    steps: list[dict[str, Any]] = Field(default_factory=list)
    artifacts: list[ArtifactRef] = Field(default_factory=list)
    telemetry: list[TelemetryRef] = Field(default_factory=list)
    recording: Recording | None = None
    extra_output: dict[str, Any] = Field(default_factory=dict)
    cursor: Cursor | None = None


# Unchecked, so that importing deephost compiles no validator.
INTERRUPTED = CommandResult.model_construct(exit_code=130, output="")


class Executed(WireModel):
    type: Literal["executed"] = "executed"
    result: CommandResult


class Inspected(WireModel):
    type: Literal["inspected"] = "inspected"
    checks: list[DoctorCheck]
    tools: list[str]
    """The names of all tools. The MCP servers' are among them if those were started."""


class Described(WireModel):
    type: Literal["described"] = "described"
    description: GraphDescription


class Stopped(WireModel):
    type: Literal["stopped"] = "stopped"
    warnings: list[str]


Request = (
    Start
    | Inspect
    | Describe
    | Turn
    | Steer
    | Verdict
    | FunctionResult
    | StoreResult
    | Answer
    | McpQuery
    | Execute
    | Command
)
Reply = (
    Alive
    | GateRequest
    | SaveRequest
    | FunctionCall
    | StoreRequest
    | Question
    | Abandoned
    | Ready
    | Failed
    | History
    | Emitted
    | Steered
    | Done
    | Executed
    | McpAnswer
    | Inspected
    | Described
    | Stopped
)


def encode(message: Request | Reply) -> bytes:
    return message.model_dump_json(warnings=False).encode()


def decode_request(line: bytes) -> Request:
    return _requests().validate_json(line)


def decode_reply(line: bytes) -> Reply:
    return _replies().validate_json(line)


@cache
def _requests() -> TypeAdapter[Request]:
    return TypeAdapter(Annotated[Request, Field(discriminator="type")])


@cache
def _replies() -> TypeAdapter[Reply]:
    return TypeAdapter(Annotated[Reply, Field(discriminator="type")])


def shared_length(old: list[Any], new: list[Any]) -> int:
    """Return the length of the common prefix of two lists."""
    length = min(len(old), len(new))
    if old[:length] == new[:length]:  # Quick, as the same object needs no comparing.
        return length
    return next(index for index in range(length) if old[index] is not new[index] and old[index] != new[index])
