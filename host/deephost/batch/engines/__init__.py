"""The engines that run attempts: `local` in this process, and `cluster`, with its helpers, on Ray."""

from collections.abc import Awaitable, Callable

from deephost.batch.worker.attempt import Assignment
from deephost.batch.worker.outcome import Outcome

Attempt = Callable[[Assignment], Awaitable[Outcome]]
"""An open engine: runs a task once, on a copy of its workspace. Raises as `Worker.attempt` does."""
