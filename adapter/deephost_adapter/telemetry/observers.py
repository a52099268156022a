"""Open the observers that a config asks for, and close them side by side."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from deephost.resolve.redaction.redactor import Redactor
from deephost.types.reports import RunPlan
from deephost_adapter.telemetry.base import Observer

FLUSH_SECONDS = 2.0


@asynccontextmanager
async def open_observers(
    plan: RunPlan, runtime_folder: Path, redactor: Redactor
) -> AsyncIterator[Sequence[Observer]]:
    """Leaving flushes, for `FLUSH_SECONDS` at most. Read each observer's `late_warnings` after that."""
    observers: list[Observer] = []
    try:
        if native := plan.config.telemetry.native:
            from deephost_adapter.telemetry.native import NativeObserver

            observers.append(NativeObserver(native, plan.agent_name, redactor))
        if "relay" in plan.config.telemetry.providers:
            from deephost_adapter.telemetry.relay import RelayObserver

            observers.append(relay := RelayObserver(plan, runtime_folder, redactor))
            await relay.start()
        yield observers
    finally:
        await asyncio.gather(*(observer.close(FLUSH_SECONDS) for observer in observers))
