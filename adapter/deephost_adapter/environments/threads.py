"""Blocking work, off the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def in_thread(work: Callable[..., T], *args: object) -> asyncio.Future[T]:
    """Start `work` at once. The loop's own pool is small, and a few long commands would fill it."""
    pool = ThreadPoolExecutor(1)
    future = asyncio.wrap_future(pool.submit(work, *args))
    pool.shutdown(wait=False)
    # After a cancel nobody may be left to read a failure.
    future.add_done_callback(lambda done: done.cancelled() or done.exception())
    return future
