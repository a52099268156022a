"""How a server is set up. docs/operations.md explains each value."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

MIB = 1 << 20


@dataclass(frozen=True)
class Limits:
    body_bytes: int = 32 * MIB
    metadata_bytes: int = 64 * 1024
    hosts: int = 64
    queued_runs: int = 1000
    queued_runs_per_thread: int = 100
    queued_runs_per_user: int | None = None
    crons_per_user: int = 100
    assistant_versions_per_user: int = 10_000
    store_items_per_user: int = 100_000
    store_bytes_per_user: int = 1024 * MIB
    event_bytes_per_run: int = 64 * MIB
    event_bytes: int = 256 * MIB
    event_seconds: float = 300
    """How long a run's events outlast it."""
    idle_seconds: float = 60
    """For an agent whose config has no `runtime.idle_seconds`."""
    drain_seconds: float = 20
    thread_seconds: float | None = None
    """How long an unused thread is kept, unless it has a `ttl` of its own."""

    def queued_runs_for(self, owner: str) -> int | None:
        """Return a user's limit. By default the one user of a server without `--auth` has the whole queue."""
        return self.queued_runs_per_user or (max(self.queued_runs // 10, 10) if owner else None)


@dataclass(frozen=True)
class Settings:
    host: str = "127.0.0.1"
    port: int = 2024
    api_key: str | None = field(default=None, repr=False)
    metrics_key: str | None = field(default=None, repr=False)
    auth: str | None = None
    auth_lookup: str | None = None
    webhook_hosts: Sequence[str] = ()
    webhook_secret: str = field(default="", repr=False)
    env_files: Sequence[Path] = ()
    cors_origins: Sequence[str] = ()
    shared_workspace: bool = False
    allow_unconfined_shell: bool = False
    state: Path | None = None
    limits: Limits = Limits()
