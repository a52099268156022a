"""The paths that one agent may not change."""

import json
from dataclasses import asdict, dataclass, field
from typing import Self

from deephost.resolve.paths import is_within


@dataclass
class Protection:
    """What was protected when the agent began to work. All paths are real and absolute."""

    places: list[str]
    """The folders that the agent can write to, the workspace first."""
    lifted: list[str] = field(default_factory=list)
    """`environment.unprotected`."""
    reasons: dict[str, str] = field(default_factory=dict)
    """Why each path is protected, as the end of a sentence that starts with "because"."""
    read_only: list[str] = field(default_factory=list)
    """The protected files and folders that exist."""
    absent: list[str] = field(default_factory=list)
    """The protected paths that do not exist, and must not be made."""
    links: dict[str, str] = field(default_factory=dict)
    """The symlinks on the way to a protected path, with their targets."""
    repositories: list[str] = field(default_factory=list)
    """The user's git folders and `.git` files. Any other is taken to be the agent's."""
    hidden: list[str] = field(default_factory=list)
    """Folders that hold runtimes' state."""

    def spares(self, path: str) -> bool:
        """Whether the agent is kept from changing `path`, so that any change to it is the user's."""
        return is_within(path, [*self.read_only, *self.links]) and not is_within(path, self.lifted)

    def to_json(self) -> str:
        return json.dumps(asdict(self), sort_keys=True)

    @classmethod
    def from_json(cls, text: str) -> Self:
        return cls(**json.loads(text))
