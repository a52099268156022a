"""What a turn takes and what it gives back."""

import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field

from deephost.types.errors import RETRYABLE_CODES
from deephost.types.record import Record
from deephost_config.base import FabricBaseModel
from deephost_config.errors import FabricError

Status = Literal["succeeded", "failed", "cancelled", "awaiting_approval"]
Message = dict[str, Any]
INTERRUPT = "interrupt"
"""The `tool` of an approval that stands for an `interrupt(value)`."""


def new_id(kind: str) -> str:
    return f"{kind}-{uuid.uuid4().hex}"


class RunRequest(FabricBaseModel):
    """An input with an id of your own. `context` comes back in the result's `metadata["context"]`."""

    input: Any = ""
    request_id: str = Field(default_factory=lambda: new_id("request"))
    context: dict[str, Any] = Field(default_factory=dict)
    message_id: str | None = Field(default=None, min_length=1, max_length=200)
    """The id that the input gets in the messages."""
    state: dict[str, Any] = Field(default_factory=dict)
    """Input for the keys of the graph's state other than `messages`."""
    configurable: dict[str, Any] = Field(default_factory=dict)
    """What the agent's code finds in LangGraph's `config["configurable"]`. It is never stored."""
    instructions: str = ""
    """Added to the main agent's system prompt, for this turn alone."""
    max_cost_usd: float | None = Field(default=None, gt=0)
    """A budget for this turn alone, beside those of the config."""
    overrides: dict[str, Any] | None = None
    relay_session_root: str | None = None


class ErrorInfo(Record):
    stage: str
    code: str
    message: str
    retryable: bool = False
    metadata: dict[str, Any] = Field(default_factory=dict)

    @classmethod
    def of(cls, code: str, message: str, **metadata: Any) -> Self:
        """The error of a failed turn."""
        retryable = code in RETRYABLE_CODES
        return cls(stage="invoke", code=code, message=message, retryable=retryable, metadata=metadata)

    @classmethod
    def from_exception(cls, error: FabricError) -> Self:
        return cls(
            stage=error.stage or "invoke",
            code=error.code or "internal",
            message=error.message,
            retryable=error.retryable,
            metadata=error.details,
        )


class RunUsage(Record):
    """Tokens and cost. `cost_usd` is None when no call had a price or a reported cost."""

    input_tokens: int = 0
    cached_input_tokens: int = 0
    output_tokens: int = 0
    total_tokens: int = 0
    input_tokens_include_cache: bool = True
    cost_usd: float | None = None
    model_calls: int = 0
    metadata: dict[str, Any] = Field(default_factory=dict)

    @classmethod
    def total(cls, usages: Iterable["RunUsage"]) -> Self:
        parts = list(usages)
        costs = [part.cost_usd for part in parts if part.cost_usd is not None]
        counts = ("input_tokens", "cached_input_tokens", "output_tokens", "total_tokens", "model_calls")
        sums: dict[str, Any] = {name: sum(part[name] for part in parts) for name in counts}
        return cls(**sums, cost_usd=sum(costs) if costs else None)


class Approval(Record):
    """A tool call, or a graph's `interrupt(value)`, that waits for `Runtime.decide`."""

    id: str
    tool: str
    args: dict[str, Any]
    agent: str
    allowed_decisions: list[str]
    description: str | None = None
    args_schema: dict[str, Any] | None = None
    call_id: str | None = None
    """The id that the call has in the messages and in its events."""
    value: Any = None
    """What the graph gave to `interrupt()`."""
    node: str | None = None
    """The node of your own graph that waits. It is known once the turn has ended."""

    @property
    def is_interrupt(self) -> bool:
        """Whether this is an `interrupt(value)`, which `{"type": "respond", "value": ...}` answers."""
        return self.tool == INTERRUPT and self.call_id is None


class Call(Record):
    """One model call or tool call of a turn, by any agent."""

    kind: Literal["model", "tool"]
    id: str
    """For a tool call, the id that it has in the messages."""
    parent_id: str | None = None
    """The `task` call that started the subagent which made this call."""
    agent: str
    name: str
    started_at: float
    """Seconds since the epoch."""
    seconds: float
    status: Literal["succeeded", "failed", "cancelled"]
    args: dict[str, Any] | None = None
    """A tool's arguments, long texts cut short."""
    output: str = ""
    """The start of the reply or the tool's result."""
    usage: RunUsage | None = None
    error: ErrorInfo | None = None
    """For a tool call, the failure of a subagent's model or the outage that it met."""


class CommandResult(Record):
    """What `Runtime.execute` gives. The exit code is 124 after a timeout, and 130 after a cancel."""

    exit_code: int
    output: str
    """Both streams, without secrets."""
    truncated: bool = False


class Todo(Record):
    """One step of the agent's plan."""

    content: str
    status: Literal["pending", "in_progress", "completed"]


class ArtifactRef(Record):
    name: str
    kind: str
    path: Path
    media_type: str | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)


class ArtifactManifest(Record):
    root: Path | None = None
    artifacts: list[ArtifactRef] = Field(default_factory=list)


class TelemetryRef(Record):
    provider: str
    kind: str
    uri: str | None = None
    trace_id: str | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)


class FabricEvent(Record):
    """A step in a runtime's life, such as `invocation_start`."""

    event_id: str
    timestamp_millis: int
    kind: str
    message: str
    metadata: dict[str, Any] = Field(default_factory=dict)


class RunOutput(Record):
    response: str = ""
    structured: dict[str, Any] | None = None
    finish_reason: str | None = None
    """Why the model's last reply ended."""
    todos: list[Todo] = Field(default_factory=list)
    state: dict[str, Any] = Field(default_factory=dict)
    """The graph's state other than its messages."""
    messages: list[Message] = Field(default_factory=list)
    """The whole conversation so far."""
    message_count: int = 0
    events: list[dict[str, Any]] = Field(default_factory=list)
    """The graph's steps in this turn."""
    event_count: int = 0
    calls: list[Call] = Field(default_factory=list)
    usage: dict[str, int | float] = Field(default_factory=dict)
    harness: str = "deepagents"
    mode: str = "deepagents"
    adapter: str = "python"
    model: str = ""
    base_url: str | None = None
    runtime_id: str = ""
    thread_id: str = ""
    resumed: bool = False
    completed: bool = False

    def __getitem__(self, key: str) -> Any:
        """Every item is plain JSON, as in NeMo Fabric."""
        value = super().__getitem__(key)
        return [item.to_mapping() for item in value] if key in ("calls", "todos") else value


class RunResult(Record):
    agent_name: str
    harness: str
    adapter_kind: str = "python"
    adapter_id: str
    runtime_id: str
    invocation_id: str
    request_id: str
    status: Status
    output: RunOutput = Field(default_factory=RunOutput)
    error: ErrorInfo | None = None
    usage: RunUsage = Field(default_factory=RunUsage)
    approvals: list[Approval] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
    artifacts: ArtifactManifest = Field(default_factory=ArtifactManifest)
    telemetry: list[TelemetryRef] = Field(default_factory=list)
    events: list[FabricEvent] = Field(default_factory=list)
    metadata: dict[str, Any] = Field(default_factory=dict)

    def __str__(self) -> str:
        cost = "" if self.usage.cost_usd is None else f", ${self.usage.cost_usd:.4f}"
        lines = [f"{self.status} ({self.usage.total_tokens:,} tokens{cost}, {self.runtime_id})"]
        response = self.output.response
        if response:
            lines.append(response if len(response) <= 500 else f"{response[:500]}...")
        if self.error:
            lines.append(f"{self.error.code}: {self.error.message}")
        lines += [f"waiting: {approval.tool} ({approval.id})" for approval in self.approvals]
        lines += [f"warning: {warning}" for warning in self.warnings]
        text = "\n".join(lines)
        return "".join(char if char.isprintable() or char in "\n\t" else ascii(char)[1:-1] for char in text)

    def __repr__(self) -> str:
        return f"<RunResult {self}>"


def output_usage(usage: RunUsage) -> dict[str, int | float]:
    """Usage under the names that it has in `output.usage`."""
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        **({} if usage.cost_usd is None else {"cost": usage.cost_usd}),
    }
