"""`OpenAIInvokeStream`: a turn's text as Chat Completions chunks, and then its result."""

from collections import deque
from typing import Self

from deephost.runtime.messages.answers import Answer
from deephost.runtime.messages.completions import Chunk, Completion
from deephost.runtime.streams.invoke import InvokeStream
from deephost.types.results import RunResult


class OpenAIInvokeStream:
    """Like `InvokeStream`. If the turn did not succeed, no chunk has a `finish_reason`: see `result()`."""

    def __init__(self, stream: InvokeStream, completion: Completion) -> None:
        self._stream = stream
        self._completion = completion
        self._ready = deque[Chunk]()
        self._ended = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Chunk:
        while not self._ready:
            if self._ended:
                raise StopAsyncIteration
            event = await anext(self._stream, None)
            if event is None:
                self._ended = True
                result = await self.result()
                if result.status == "succeeded":
                    self._ready.extend(self._completion.last_chunks(Answer.of(result)))
            else:
                self._ready.extend(self._completion.chunks_for(event))
        return self._ready.popleft()

    async def result(self) -> RunResult:
        return await self._stream.result()

    async def aclose(self) -> None:
        """Stop reading, and wait for the turn to end. This does not cancel it."""
        self._ended = True
        self._ready.clear()
        await self._stream.aclose()
