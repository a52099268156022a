"""Which paths hold runtimes' state, and so are kept from the agent."""

from dataclasses import dataclass
from pathlib import Path

from deephost.types.reports import RunPlan

DEFAULT_ARTIFACTS = ".deephost"
STAGING_PREFIX = ".deephost-rewind-"
"""Begins the name of the folder that a rewind works in."""


@dataclass(frozen=True)
class Hidden:
    """Within one folder: the artifacts root, and anything that has the default root's name."""

    artifacts: str | None = None
    """Relative to that folder, if it lies inside."""

    @classmethod
    def within(cls, folder: Path, plan: RunPlan) -> "Hidden":
        inside = folder in plan.artifacts.parents
        return cls(plan.artifacts.relative_to(folder).as_posix() if inside else None)

    def covers(self, relative: str) -> bool:
        # Case is ignored because some file systems ignore it.
        path = f"/{relative}/".casefold()
        if self.artifacts and path.startswith(f"/{self.artifacts}/".casefold()):
            return True
        return f"/{DEFAULT_ARTIFACTS}/" in path
