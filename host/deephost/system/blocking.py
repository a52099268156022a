"""Run a coroutine from code that cannot await, and blocking work from a coroutine."""

import asyncio
import contextvars
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from deephost.system.event_loop import in_thread

T = TypeVar("T")


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine to its end on another thread, as this one may have a running loop. Ctrl-C cancels it."""
    started: Future[asyncio.Task[T]] = Future()

    async def main() -> T:
        task = asyncio.ensure_future(coroutine)
        started.set_result(task)
        return await task

    with ThreadPoolExecutor(1) as thread:
        outcome = thread.submit(contextvars.copy_context().run, asyncio.run, main())
        try:
            return outcome.result()
        except KeyboardInterrupt:
            task = started.result()
            with suppress(RuntimeError):  # Its loop has closed already.
                task.get_loop().call_soon_threadsafe(task.cancel)
            raise


async def finish_in_thread(work: Callable[[], T], undo: Callable[[T], object] = lambda _: None) -> T:
    """Run blocking work. A thread cannot be cancelled, so a cancel waits for it and then undoes it."""
    future = in_thread(work)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        with suppress(Exception):
            undo(await future)
        raise
