"""Reach a caller's `ModelGate` from the background loop."""

import asyncio

from deephost.system.event_loop import call_on
from deephost.types.errors import root_cause
from deephost.types.gate import ModelGate
from deephost.types.results import ErrorInfo, RunUsage


class GateProxy:
    """A `ModelGate` that forwards each call to the event loop on which it was made."""

    def __init__(self, gate: ModelGate) -> None:
        self._gate = gate
        self._loop = asyncio.get_running_loop()

    async def admit(self, refused: ErrorInfo | None) -> ErrorInfo | None:
        try:
            asking = asyncio.run_coroutine_threadsafe(self._gate.admit(refused), self._loop)
            verdict = await asyncio.wrap_future(asking)
            if isinstance(verdict, ErrorInfo | None):
                return verdict
            cause = "admit() must return None or an ErrorInfo"
        except Exception as error:
            cause = root_cause(error)
        return ErrorInfo.of("internal", f"The runtime's gate failed: {cause}")

    def record(self, usage: RunUsage) -> None:
        call_on(self._loop, lambda: self._gate.record(usage))
