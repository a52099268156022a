"""How a turn ended. The host reports this, the store keeps it, and a result shows it."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from deephost.types.results import Approval, Call, ErrorInfo, RunUsage, Status, Todo


class TurnOutcome(BaseModel):
    """A field added here is stored, and shows in whichever of `RunResult` and `RunOutput` declares it."""

    model_config = ConfigDict(defer_build=True)

    status: Status
    response: str = ""
    structured: dict[str, Any] | None = None
    finish_reason: str | None = None
    todos: list[Todo] = Field(default_factory=list)
    state: dict[str, Any] = Field(default_factory=dict)
    error: ErrorInfo | None = None
    usage: RunUsage = Field(default_factory=RunUsage)
    approvals: list[Approval] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
    calls: list[Call] = Field(default_factory=list)


def outcome_fields(outcome: TurnOutcome, target: type[BaseModel] = TurnOutcome) -> dict[str, Any]:
    """The fields of an outcome that `target` has too."""
    wanted = target.model_fields
    return {name: getattr(outcome, name) for name in TurnOutcome.model_fields if name in wanted}
