"""`InvokeStream`: a turn's events, and then its result."""

import asyncio
from typing import Self

from deephost.runtime.turn.request import QueuedTurn
from deephost.system.event_loop import wait_until_done
from deephost.types.events import StreamEvent
from deephost.types.results import RunResult


class InvokeStream:
    """A turn's events (`async for`), and then its `result()`. The turn runs whether or not it is read.

    Cancelling a task that waits on either cancels the turn.
    """

    def __init__(self, turn: QueuedTurn) -> None:
        self._turn = turn
        self._events = turn.events.join()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> StreamEvent:
        try:
            event = await self._events.get()
        except asyncio.CancelledError:
            self._turn.cancel()
            raise
        if event is None:
            await self.result()  # Raises if the turn was refused.
            raise StopAsyncIteration
        return event

    async def result(self) -> RunResult:
        return await self._turn.wait()

    async def aclose(self) -> None:
        """Stop reading, and wait for the turn to end. This does not cancel it."""
        self._events.end(discard=True)
        await wait_until_done(self._turn.result)
