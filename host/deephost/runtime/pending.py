"""`PendingRuntime`: what `Fabric.start_runtime` returns."""

from collections.abc import Coroutine, Generator
from typing import Any

from deephost.runtime.runtime import Runtime


class PendingRuntime(Coroutine[Any, Any, Runtime]):
    """A coroutine that gives a `Runtime`, and that also works directly in `async with`."""

    def __init__(self, coroutine: Coroutine[Any, Any, Runtime]) -> None:
        self._coroutine = coroutine

    def __await__(self) -> Generator[Any, None, Runtime]:
        return self._coroutine.__await__()

    def send(self, value: Any) -> Any:
        return self._coroutine.send(value)

    def throw(self, *exception: Any) -> Any:
        return self._coroutine.throw(*exception)

    def close(self) -> None:
        self._coroutine.close()

    async def __aenter__(self) -> Runtime:
        self._runtime = await self._coroutine
        return self._runtime

    async def __aexit__(self, *exception: object) -> None:
        await self._runtime.stop()
