"""Run the caller's own functions for a host that asks."""

import asyncio
import contextvars
from collections.abc import Callable, Coroutine, Iterable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from deephost.process import wire
from deephost.resolve.extensions.functions import Function, failure
from deephost.system.event_loop import call_on, wait_until_done
from deephost.types.errors import StorageError, error_for
from deephost.types.tools import ToolAnswer, ToolRuntime

Tools = Iterable[Callable[..., Any]]
Functions = Mapping[str, Function]

_POLL_SECONDS = 0.25
_CLEAN_UP_SECONDS = 1


def read_functions(tools: Tools | None) -> Functions:
    """Check the `tools=` argument, and return its functions by name."""
    if tools is not None and (isinstance(tools, str | Mapping) or not isinstance(tools, Iterable)):
        raise error_for("config_invalid", "tools= must be a list of functions, such as [get_weather].")
    functions: dict[str, Function] = {}
    for index, tool in enumerate(tools or ()):
        try:
            if hasattr(tool, "args_schema"):
                raise ValueError("it is a LangChain tool; name it in extensions.tools, or pass its function")
            function = Function(tool)
            if functions.setdefault(function.spec.name, function) is not function:
                raise ValueError("an earlier one has the same name")
        except ValueError as error:
            name = getattr(tool, "__name__", type(tool).__name__)
            raise error_for("config_invalid", f"tools[{index}] ({name}) cannot be a tool: {error}.") from None
    return functions


class CallSite:
    """Captures the event loop and context variables of the code that asks for a turn."""

    def __init__(self) -> None:
        self.variables = contextvars.copy_context()
        self._loop = asyncio.get_running_loop()

    async def run(self, work: Callable[[], Coroutine[Any, Any, ToolAnswer]]) -> ToolAnswer:
        """Run `work` on the captured loop. A cancel is forwarded and waited for, and work not yet begun never
        runs.
        """
        ended = Future[None]()
        tasks = list[asyncio.Task[ToolAnswer]]()

        def begin() -> None:
            if ended.set_running_or_notify_cancel():
                task = asyncio.create_task(work())
                tasks.append(task)
                task.add_done_callback(lambda _: ended.set_result(None))

        call_on(self._loop, begin)
        try:
            while not ended.done() and not self._loop.is_closed():
                with suppress(TimeoutError):
                    async with asyncio.timeout(_POLL_SECONDS):
                        await wait_until_done(ended)
        except asyncio.CancelledError:
            if not ended.cancel():
                call_on(self._loop, lambda: tasks[0].cancel())
                await wait_until_done(ended)
            raise
        if not tasks:
            return failure("The event loop that asked for this turn has closed, so the function was not run.")
        if not tasks[0].done() or tasks[0].cancelled() or tasks[0].exception():
            return failure("The calling program cut the function short. It may have done part of its work.")
        return tasks[0].result()


class FunctionCalls:
    """Runs one turn's calls to the caller's functions. Each runs once, and no result outlives the turn."""

    def __init__(
        self,
        functions: Functions,
        site: CallSite,
        context: object,
        send: Callable[[wire.FunctionResult], None],
        confirm_ownership: Callable[[], None],
    ) -> None:
        self._confirm_ownership = confirm_ownership
        self._functions = functions
        self._site = site
        self._context = context
        self._send = send
        self._running: dict[int, asyncio.Task[None]] = {}

    def begin(self, call: wire.FunctionCall) -> None:
        task = asyncio.create_task(self._answer(call), context=self._site.variables.copy())
        self._running[call.number] = task
        task.add_done_callback(lambda _: self._running.pop(call.number))

    def cancel(self, number: int) -> None:
        task = self._running.get(number)
        if task and not task.cancelling():
            task.cancel()

    async def close(self) -> None:
        """Cancel the running calls, and give async functions a moment to clean up."""
        for number in self._running:
            self.cancel(number)
        running = list(self._running.values())
        if running:
            _, pending = await asyncio.wait(running, timeout=_CLEAN_UP_SECONDS)
            for task in pending:
                task.cancel()

    async def _answer(self, call: wire.FunctionCall) -> None:
        runtime = ToolRuntime(self._context, call.call_id)
        try:
            self._confirm_ownership()  # This process may have been paused since the host asked.
            answer = await self._functions[call.name].call(call.arguments, runtime, self._site.run)
        except (StorageError, RuntimeError) as error:  # The second if no thread could be started.
            answer = failure(f"The function was not run: {error}")
        self._send(wire.FunctionResult(number=call.number, answer=answer))
