"""Decides which replica may claim a thread's next run."""

from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from deephost.frontends.server.state.records import CancelAction, RunStatus

NOBODY = ""
"""As `known_to`: the run waits until its user sends a request to any replica."""


class Replica(NamedTuple):
    agents: list[str]
    stopping: bool


class QueueHead(NamedTuple):
    """A thread's oldest unfinished run."""

    thread_id: str
    run_id: str
    status: RunStatus
    cancel: CancelAction | None
    worker: str | None
    known_to: str | None
    waited: float
    agent: str
    owner: str


@dataclass(frozen=True)
class Placement:
    """One replica's view of the live replicas."""

    me: str
    alive: Mapping[str, Replica]
    users: Container[str]
    """The users whose `env` and `context` this replica has."""

    def may_claim(self, head: QueueHead) -> bool:
        if self.me not in self.alive or (head.worker != self.me and head.worker in self.alive):
            return False
        # An agent that no replica serves any more is everyone's, so that its runs fail and do not wait.
        serving = [name for name, replica in self.alive.items() if head.agent in replica.agents]
        if serving and self.me not in serving:
            return False
        # A run that was running can be ended without its user.
        if head.known_to in (None, self.me) or head.status == "running":
            return True
        user_replica = self.alive.get(head.known_to or NOBODY)
        return (user_replica is None or user_replica.stopping) and head.owner in self.users
