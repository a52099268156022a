"""Reach a caller's `ModelGate` from the background loop."""

import asyncio

from deephost.system.event_loop import call_on
from deephost.types.errors import root_cause
from deephost.types.gate import ModelGate
from deephost.types.results import ErrorInfo, RunUsage


class GateProxy:
    """Make it on the loop on which the gate is to run."""

    def __init__(self, gate: ModelGate) -> None:
        self._gate, self._loop = gate, asyncio.get_running_loop()

    async def admit(self, refused: ErrorInfo | None) -> ErrorInfo | None:
        try:
            asking = asyncio.run_coroutine_threadsafe(self._gate.admit(refused), self._loop)
            if isinstance(verdict := await asyncio.wrap_future(asking), ErrorInfo | None):
                return verdict
            cause = "admit() must return None or an ErrorInfo"
        except Exception as error:
            cause = root_cause(error)
        return ErrorInfo.of("internal", f"The runtime's gate failed: {cause}")

    def record(self, usage: RunUsage) -> None:
        call_on(self._loop, lambda: self._gate.record(usage))
