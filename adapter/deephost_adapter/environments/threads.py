"""Helpers for blocking work that runs off the event loop."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")


def in_thread(work: Callable[..., T], *args: object) -> asyncio.Future[T]:
    """Run `work` at once on a new thread. A few long commands would fill a shared pool."""
    pool = ThreadPoolExecutor(1)
    future = asyncio.wrap_future(pool.submit(work, *args))
    pool.shutdown(wait=False)
    # Mark the exception as retrieved, since a cancelled caller never reads it.
    future.add_done_callback(lambda done: done.cancelled() or done.exception())
    return future


def drain(queue: deque[T]) -> list[T]:
    """Remove and return all items of a queue that other threads may be using."""
    items = []
    with suppress(IndexError):
        while True:
            items.append(queue.popleft())
    return items
