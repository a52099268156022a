"""Make sure that a call ends when it is cancelled.

Code can swallow a cancel. On Python 3.11 `asyncio.wait_for` does so whenever its result is ready at that
moment, which in a fast stream is about every other time.
"""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any, TypeVar

from deephost_adapter.agent.turn import current_scope

T = TypeVar("T")

_GIVE_UP_SECONDS = 3


async def cancellable(call: Awaitable[T], *, retry_seconds: float) -> T:
    """Await `call`. After a cancel or a halt, cancel it again every `retry_seconds` until it has ended."""
    task = asyncio.ensure_future(call)
    call_or_halt: list[asyncio.Future[Any]] = [task, current_scope().turn.halt]
    with suppress(asyncio.CancelledError):
        await asyncio.wait(call_or_halt, return_when=asyncio.FIRST_COMPLETED)
        if task.done():
            return task.result()
    loop = asyncio.get_running_loop()
    give_up_at = loop.time() + _GIVE_UP_SECONDS
    while loop.time() < give_up_at and task.cancel():
        again_at = loop.time() + retry_seconds
        # The graph's own cancel follows a halt, and must not cut short the call's cleaning up.
        while not task.done() and loop.time() < again_at:
            with suppress(asyncio.CancelledError):
                await asyncio.wait([task], timeout=again_at - loop.time())
    # Retrieve any exception, so that asyncio does not log it as unhandled.
    task.add_done_callback(lambda _: task.cancelled() or task.exception())
    raise asyncio.CancelledError
