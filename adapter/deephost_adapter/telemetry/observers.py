"""Open the observers that a config asks for, and close them concurrently."""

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
    """Yield the config's observers.

    Leaving the block flushes them, for `FLUSH_SECONDS` at most. Read each one's `late_warnings` after that.
    """
    observers: list[Observer] = []
    try:
        native = plan.config.telemetry.native
        if native:
            from deephost_adapter.telemetry.native import NativeObserver

            observers.append(NativeObserver(native, plan.agent_name, redactor))
        if "relay" in plan.config.telemetry.providers:
            from deephost_adapter.telemetry.relay import RelayObserver

            relay = RelayObserver(plan, runtime_folder, redactor)
            observers.append(relay)
            await relay.start()
        yield observers
    finally:
        await asyncio.gather(*(observer.close(FLUSH_SECONDS) for observer in observers))
