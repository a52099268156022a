"""The interface between the host process and an agent framework."""

import asyncio
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any, Literal, Protocol

from deephost.process.wire import (
    Describe,
    Described,
    Done,
    Execute,
    Executed,
    Failed,
    Inspect,
    Inspected,
    McpAnswer,
    McpQuery,
    QuestionKind,
    Start,
    Turn,
)
from deephost.resolve.redaction.redactor import Redactor
from deephost.types.events import StreamEvent
from deephost.types.items import Found, Operation
from deephost.types.results import ErrorInfo, Message
from deephost.types.stored import Cursor
from deephost.types.tools import ToolAnswer

ADAPTER_MODULE = "deephost_adapter.adapter"

HaltReason = Literal["cancelled", "timeout"]
Halt = asyncio.Future[HaltReason]
"""Resolves when the running turn must end."""


def halted(reason: HaltReason, timeout_seconds: float) -> Done:
    """Return the outcome of a turn that was cancelled or timed out."""
    if reason == "cancelled":
        return Done(status="cancelled")
    message = (
        f"The turn passed its deadline of {timeout_seconds:g} s. Raise runtime.timeout_seconds to allow more."
    )
    return Done(status="failed", error=ErrorInfo.of("timeout", message))


class Sink(Protocol):
    """The agent's connection to the caller. Only its async methods and `use_store` wait."""

    @property
    def seconds_left(self) -> float:
        """The time until the running turn's deadline."""

    def event(self, event: StreamEvent) -> None: ...

    def history(self, keep: int, messages: list[Message]) -> None:
        """Replace the caller's history by its first `keep` messages followed by `messages`."""

    async def admit(self, refused: ErrorInfo | None) -> ErrorInfo | None:
        """Ask the caller's `ModelGate` for permission to call the model. Only for a `gated` turn."""

    async def save(self, *, workspace_changed: bool) -> None:
        """Wait until the caller has stored the state and still holds its lease. Raises `StorageError`."""

    async def call(self, name: str, arguments: dict[str, Any], call_id: str) -> ToolAnswer:
        """Run one of the caller's functions. Cancellation is forwarded to it."""

    def use_store(self, operations: Sequence[Operation]) -> list[Found]:
        """Have the caller run `ItemStore.batch` for the runtime's user. It blocks, on any thread."""

    async def ask(self, kind: QuestionKind, content: Any) -> Any:
        """Ask the user, with the turn's deadline paused. Returns None if nobody can answer."""


class Agent(Protocol):
    """An open agent, which runs one turn or command at a time."""

    tools: dict[str, str]
    """The main agent's tools, with what each does."""

    def take_warnings(self) -> list[str]:
        """Return and clear the warnings from starting or closing."""

    async def run(self, turn: Turn, halt: Halt) -> Done:
        """Run one turn. It is on disk by the time this returns."""

    async def execute(self, request: Execute) -> Executed | Failed:
        """Run a command in the agent's sandbox. Cancelling this kills the command."""

    async def query_mcp(self, query: McpQuery) -> McpAnswer | Failed:
        """Report the MCP servers' state, or fetch one of their prompts."""

    async def close_calls(self, *, unapproved: bool = False) -> Cursor | None:
        """Give each open tool call a result, without running it, and report the history.

        `unapproved` says that the caller has dropped the approvals which the calls waited for.
        """

    async def restore(self) -> Cursor | None:
        """Report the stored history unchanged, including its open tool calls."""


class Adapter(Protocol):
    """The functions of `ADAPTER_MODULE`."""

    def warm_up(self, features: Sequence[str]) -> None:
        """Prepare a template process. It must be left with no thread, loop or connection."""

    def import_libraries(self, names: Sequence[str]) -> None:
        """Import a graph's libraries in its template. Raises if hosts must import them themselves."""

    def rehearse(self, watched: AbstractContextManager[None], *, is_thorough: bool = False) -> None:
        """Start an agent and run a plain turn, with no config or key. What a host would do is inside `watched`.

        A thorough rehearsal also streams a turn that calls a tool.
        """

    def open_agent(
        self, start: Start, sink: Sink, redactor: Redactor
    ) -> AbstractAsyncContextManager[Agent]: ...

    async def inspect(self, request: Inspect, redactor: Redactor) -> Inspected: ...

    async def describe(self, request: Describe, sink: Sink, redactor: Redactor) -> Described: ...
