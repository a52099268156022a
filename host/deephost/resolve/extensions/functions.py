"""Wrap a plain function as a tool. The caller's process and the host use the same wrapper."""

import asyncio
import inspect
import traceback
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_json

from deephost.resolve.extensions.context import context_class, with_typed_context
from deephost.resolve.extensions.signatures import Signature
from deephost.resolve.redaction.redactor import Redactor
from deephost.system.event_loop import in_own_thread
from deephost.types.errors import root_cause
from deephost.types.inputs import MAX_INPUT_BYTES
from deephost.types.tools import ToolAnswer

OnLoop = Callable[[Callable[[], Coroutine[Any, Any, ToolAnswer]]], Awaitable[ToolAnswer]]
"""Runs async work on the loop where the function belongs."""
OnValue = Callable[[object], object]
"""Takes what a function returned, and gives what the model is to be told."""


def failure(text: str, trace: str = "") -> ToolAnswer:
    """Build a failed tool answer, cut to the size limit and safe to encode."""
    text, trace = Redactor()((f"Error: {text}"[:MAX_INPUT_BYTES], trace))
    return ToolAnswer(text=text, failed=True, traceback=trace)


class Function:
    """A Python function that a model can call."""

    def __init__(self, function: object) -> None:
        """Inspect the function. Raises `ValueError` with the reason why it cannot be a tool."""
        if not callable(function) or inspect.isclass(function):
            raise ValueError("it is not a function")
        self._function = function
        self._signature = Signature(function)
        self._context_class = context_class(function)
        self.spec = self._signature.spec

    async def call(
        self,
        arguments: dict[str, Any],
        runtime: object,
        on_loop: OnLoop,
        on_value: OnValue = lambda value: value,
    ) -> ToolAnswer:
        """Call the function, and turn its result or exception into an answer.

        A cancel interrupts an async function. A sync one runs on in its thread.
        """

        async def run() -> ToolAnswer:
            return await _finish(self._begin(arguments, runtime, on_value), on_value)

        if self._signature.is_async:
            return await on_loop(run)
        begun = await in_own_thread(lambda: self._begin(arguments, runtime, on_value))
        return begun if isinstance(begun, ToolAnswer) else await on_loop(lambda: _finish(begun, on_value))

    def _begin(
        self, arguments: dict[str, Any], runtime: object, on_value: OnValue
    ) -> ToolAnswer | Awaitable[object]:
        """Validate the arguments and make the call. Returns the answer, or an awaitable to `_finish`."""
        try:
            runtime = with_typed_context(runtime, self._context_class)
            try:
                args, kwargs = self._signature.bind(arguments, runtime)
            except ValidationError as error:
                faults = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
                return failure(f"{self.spec.name} was not run. Correct its arguments: {'; '.join(faults)}")
            value = self._function(*args, **kwargs)
            return value if inspect.isawaitable(value) else _to_answer(on_value(value))
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            return _failure_from(error)


async def _finish(begun: ToolAnswer | Awaitable[object], on_value: OnValue) -> ToolAnswer:
    try:
        return begun if isinstance(begun, ToolAnswer) else _to_answer(on_value(await begun))
    except (Exception, SystemExit) as error:
        return _failure_from(error)
    except asyncio.CancelledError as error:
        task = asyncio.current_task()
        if task and task.cancelling():
            raise
        return _failure_from(
            error
        )  # Something that the function waited for was cancelled, and the turn was not.


def _to_answer(value: object) -> ToolAnswer:
    try:
        text = value if isinstance(value, str) else to_json(value, fallback=_to_jsonable).decode()
    except ValueError:
        text = repr(value)  # The function has run, and the model must not think that it failed.
    if len(text) > MAX_INPUT_BYTES:
        return failure(f"The call ran, but its result of {len(text):,} characters is over the limit.")
    return ToolAnswer(text=Redactor().text(text))


def _to_jsonable(value: Any) -> object:
    """Convert a value that pydantic cannot serialize, such as a database row."""
    return dict(value.items()) if hasattr(value, "items") else str(value)


def _failure_from(error: BaseException) -> ToolAnswer:
    return failure(root_cause(error), "".join(traceback.format_exception(error)))
