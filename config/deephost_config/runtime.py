"""`runtime`: where state is kept, and the limits of one turn."""

from collections.abc import Iterator
from typing import Literal

from pydantic import Field

from deephost_config.base import Amount, Count, FabricBaseModel, PathText
from deephost_config.errors import Fault


class LoopDetectionConfig(FabricBaseModel):
    """What happens when an agent keeps making the same tool calls and getting the same results."""

    enabled: bool = True
    """Turn this off for an agent that polls."""
    warn_after: int = Field(default=3, ge=2)
    """The agent is warned after this many identical calls in a row."""
    stop_after: int = Field(default=6, ge=2)
    """The turn fails with `loop_detected` after this many."""

    def faults(self) -> Iterator[Fault]:
        if self.stop_after <= self.warn_after:
            yield Fault(("stop_after",), f"must be greater than warn_after ({self.warn_after})")


class RuntimeConfig(FabricBaseModel):
    """Storage and limits. Each limit counts subagents too."""

    artifacts: PathText | None = None
    """The folder that holds each runtime's state. By default `.deephost` in the base folder."""
    store: str | None = Field(default=None, repr=False)
    """A Postgres URL, in which `$VAR` is expanded. Runtimes are then kept there, for any machine to open."""
    timeout_seconds: Amount = 3600
    """A turn's deadline, counted from when it starts to run."""
    max_turns: Count | None = None
    """The most model calls."""
    max_total_tokens: Count | None = None
    """No model call starts once this many tokens are used."""
    max_cost_usd: Amount | None = None
    """No model call starts once this much is spent."""
    budget_scope: Literal["turn", "input", "runtime"] = "turn"
    """What the three limits above count: one turn, one input through all its approvals, or all turns."""
    idle_seconds: Amount | None = None
    """The host ends after this long without a turn, and the next turn gets a new one."""
    loop_detection: LoopDetectionConfig = Field(default_factory=LoopDetectionConfig)
    """Stops an agent that repeats itself."""
    input_schema: str | None = None
    """A label, accepted for NeMo Fabric programs."""
    output_schema: str | None = None
    """A label, accepted for NeMo Fabric programs. For typed output see `response_format`."""
