"""What MCP servers need from the runtime that uses them. It does not import `mcp`, which is slow to load."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

from deephost.process.adapter import Sink
from deephost.process.wire import Start
from deephost.resolve.redaction.redactor import Redactor
from deephost.types.layout import WORKSPACE_FOLDER


@dataclass(frozen=True)
class Caller:
    redactor: Redactor
    user: str | None = None
    workspace: Path | None = None
    ask: Callable[[Any], Awaitable[Any]] | None = None
    """Puts a server's question to the user. None if nobody can answer."""
    is_served: bool = False
    """Whether the user comes through `deephost serve`, and so sees no warnings and has no shell here."""

    @classmethod
    def of(cls, start: Start, sink: Sink, redactor: Redactor) -> Self:
        workspace = start.plan.workspace or start.folder / WORKSPACE_FOLDER
        ask = partial(sink.ask, "elicitation") if "elicitation" in start.question_kinds else None
        return cls(redactor, start.user, workspace, ask, is_served="thread_id" in start.labels)
