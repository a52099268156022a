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

_MOST_THREADS = 64
_starting = threading.Lock()
# By process id. A forked child keeps its parent's loop untouched, as the two share the loop's descriptors.
_loops: dict[int, asyncio.AbstractEventLoop] = {}
_threads: dict[int, ThreadPoolExecutor] = {}


def background_loop() -> asyncio.AbstractEventLoop:
    if (loop := _loops.get(os.getpid())) is None:
        with _starting:
            if (loop := _loops.get(os.getpid())) is None:
                loop = asyncio.SelectorEventLoop()
                _threads[os.getpid()] = ThreadPoolExecutor(_MOST_THREADS, "deephost-worker")
                loop.set_default_executor(_threads[os.getpid()])
                threading.Thread(target=loop.run_forever, name="deephost", daemon=True).start()
                _loops[os.getpid()] = loop
    return loop


def in_thread(work: Callable[[], T]) -> asyncio.Future[T]:
    """Blocking work, on threads of our own."""
    background_loop()
    return asyncio.get_running_loop().run_in_executor(_threads[os.getpid()], work)


def in_own_thread(work: Callable[[], T]) -> asyncio.Future[T]:
    """For the user's code, which may never return: it fills no pool, and the process can end without it."""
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
    """From any thread. Does nothing if the loop has closed, as nobody waits there any more."""
    with suppress(RuntimeError):
        loop.call_soon_threadsafe(function)


async def wait_until_done(future: Future[Any]) -> None:
    """On any loop. Cancelling this leaves the future as it is."""
    if not future.done():
        loop, done = asyncio.get_running_loop(), asyncio.Event()
        future.add_done_callback(lambda _: call_on(loop, done.set))
        await done.wait()


async def in_background(
    work: Coroutine[Any, Any, T], undo: Callable[[T], Coroutine[Any, Any, object]] | None = None
) -> T:
    """A cancel is passed on and waited for. If the work has ended well all the same, it is undone."""
    loop, ended = background_loop(), Future[asyncio.Task[T]]()
    tasks: list[asyncio.Task[T]] = []

    def start() -> None:
        tasks.append(task := loop.create_task(work))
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
