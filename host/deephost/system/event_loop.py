"""The one event loop on which every runtime of this process does its work.

It has a thread of its own. So a runtime can be used from any thread and any loop, and is not held up by a
caller's loop or thread pool that is busy.
"""

import asyncio
import contextvars
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")

_MAX_THREADS = 64
_start_lock = threading.Lock()
# By process id. A forked child keeps its parent's loop untouched, as the two share the loop's descriptors.
_loops: dict[int, asyncio.AbstractEventLoop] = {}
_threads: dict[int, ThreadPoolExecutor] = {}


def background_loop() -> asyncio.AbstractEventLoop:
    """Return this process's background loop, starting it if needed."""
    loop = _loops.get(os.getpid())
    if loop is None:
        with _start_lock:
            loop = _loops.get(os.getpid())
            if loop is None:
                loop = asyncio.SelectorEventLoop()
                _threads[os.getpid()] = ThreadPoolExecutor(_MAX_THREADS, "deephost-worker")
                loop.set_default_executor(_threads[os.getpid()])
                threading.Thread(target=loop.run_forever, name="deephost", daemon=True).start()
                _loops[os.getpid()] = loop
    return loop


def in_thread(work: Callable[[], T]) -> asyncio.Future[T]:
    """Run blocking work in deephost's own thread pool."""
    background_loop()
    return asyncio.get_running_loop().run_in_executor(_threads[os.getpid()], work)


def in_own_thread(work: Callable[[], T]) -> asyncio.Future[T]:
    """Run the user's code on a daemon thread, so that it fills no pool and cannot block the process's exit."""
    outcome = Future[T]()

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(work())
            except StopIteration as error:  # No asyncio future can hold it.
                outcome.set_exception(RuntimeError(repr(error)))
            except BaseException as error:
                outcome.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return asyncio.wrap_future(outcome)


def call_on(loop: asyncio.AbstractEventLoop, function: Callable[[], object]) -> None:
    """Schedule a call on a loop from any thread. Does nothing if the loop has closed."""
    with suppress(RuntimeError):
        loop.call_soon_threadsafe(function)


async def wait_until_done(future: Future[Any]) -> None:
    """Wait for a future from any loop. Cancelling the wait does not cancel the future."""
    if not future.done():
        loop = asyncio.get_running_loop()
        done = asyncio.Event()
        future.add_done_callback(lambda _: call_on(loop, done.set))
        await done.wait()


async def in_background(
    work: Coroutine[Any, Any, T], undo: Callable[[T], Coroutine[Any, Any, object]] | None = None
) -> T:
    """Run a coroutine on the background loop.

    A cancel is forwarded and waited for. If the work succeeded anyway, `undo` gets its result.
    """
    loop = background_loop()
    ended = Future[asyncio.Task[T]]()
    tasks: list[asyncio.Task[T]] = []

    def start() -> None:
        task = loop.create_task(work)
        tasks.append(task)
        task.add_done_callback(ended.set_result)

    call_on(loop, start)
    try:
        await wait_until_done(ended)
    except asyncio.CancelledError:
        call_on(loop, lambda: tasks[0].cancel())
        await wait_until_done(ended)
        task = ended.result()
        if not task.cancelled() and task.exception() is None and undo:
            await in_background(undo(task.result()))
        raise
    return ended.result().result()
