"""The interface that a provider implements to run commands and transfer files."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from deephost_adapter.agent.failures import TurnFailure


class SandboxLost(TurnFailure):
    """The sandbox has ended, so the turn fails."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            "sandbox_lost", f"The sandbox is gone ({cause}). A runtime makes a new one for its next turn."
        )
        self.cause = cause


class AnswerLost(Exception):
    """No reply came back, so the command may or may not have run."""


class Job(Protocol):
    """One request to the runner."""

    def run(self, progress: Callable[[bytes], object]) -> bytes:
        """Send the request and return the reply, passing on lines of progress. Raises `AnswerLost` or
        `SandboxLost`.
        """

    def cancel(self) -> None:
        """Kill the command's processes, or keep it from starting. It is called from another thread."""


class Machine(Protocol):
    """A place where the runner runs. Every method but `job` may block."""

    @property
    def id(self) -> str: ...

    def job(self, request: Mapping[str, Any]) -> Job: ...

    def read(self, path: str) -> bytes:
        """Return a file's content. Raises `OSError` or `TransferError`, as `write` does."""

    def write(self, path: str, data: bytes) -> None: ...
