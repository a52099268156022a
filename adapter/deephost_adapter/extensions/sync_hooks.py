"""Runs a middleware's sync `wrap_` hook in an async graph, which LangChain would refuse."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

from deephost.system.event_loop import call_on, in_own_thread


async def wrap_in_thread(
    hook: Callable[[Any, Callable[[Any], Any]], Any], request: Any, handler: Callable[[Any], Awaitable[Any]]
) -> Any:
    """Run `hook` in a thread. Its calls of `handler` run in this task, so that a cancel reaches them."""
    loop = asyncio.get_running_loop()
    abandoned = Future[None]()
    calls = asyncio.Queue[tuple[Any, Future[Any]] | None]()

    def blocking_handler(request: Any) -> Any:
        outcome = Future[Any]()
        call_on(loop, lambda: calls.put_nowait((request, outcome)))
        wait([outcome, abandoned], return_when=FIRST_COMPLETED)
        if not outcome.done():
            raise asyncio.CancelledError
        return outcome.result()

    running = in_own_thread(lambda: hook(request, blocking_handler))
    running.add_done_callback(lambda _: calls.put_nowait(None))
    try:
        while call := await calls.get():
            inner_request, outcome = call
            try:
                outcome.set_result(await handler(inner_request))
            except Exception as error:
                outcome.set_exception(error)
        return running.result()
    finally:
        running.cancel()
        abandoned.set_result(None)
