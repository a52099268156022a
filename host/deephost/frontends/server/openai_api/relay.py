"""Follows a run for a client of either of OpenAI's APIs.

The reply is built here, by the replica that knows what its client has been sent. So it goes on without a
repeat when another replica takes the run over.
"""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping
from contextlib import aclosing
from typing import Protocol

from fastapi import Response

from deephost.frontends.server.errors import ApiError, encode, json_response
from deephost.frontends.server.idempotency import already_run, has_idempotency_key, no_retry
from deephost.frontends.server.service import (
    HEARTBEAT,
    ApiRequest,
    StreamResponse,
    run_until_disconnect,
    starting_with,
)
from deephost.frontends.server.state.base import ServerState
from deephost.frontends.server.state.records import Failure, Run
from deephost.frontends.server.views import Json
from deephost.frontends.server.workers.openai_encoder import CANCELLED, Output, decode
from deephost.sdk import Answer, Delta

_ENDED_EARLY = Failure(error="runtime_stopped", message="The server stopped, or the run was cancelled.")
_TOO_SLOW = Failure(error="cancelled", message="The stream was read too slowly.")

Outputs = AsyncGenerator[Output | None, None]
"""None is a heartbeat. The last is an `Answer` or a `Failure`."""


class Format(Protocol):
    """One API's form of one run: a whole answer, or server-sent events."""

    def whole(self, answer: Answer) -> Json: ...

    def opening(self) -> Iterable[bytes]: ...

    def on_delta(self, delta: Delta) -> Iterable[bytes]: ...

    def on_answer(self, answer: Answer) -> Iterable[bytes]: ...

    def on_failure(self, failure: Failure) -> Iterable[bytes]: ...


def data_event(value: Json) -> bytes:
    return b"data: %b\n\n" % encode(value)


def stored_ending(run: Run) -> Answer | Failure | None:
    """Return how a stored response ended. One that was cancelled in the queue has had no worker to say so."""
    if run.is_active or not run.is_stored_response:
        return None
    return run.ending or run.failure or CANCELLED


async def follow(state: ServerState, run: Run, *, deltas: bool) -> Outputs:
    expected = 0
    async for batch in state.follow(run, -1):
        if deltas and not batch:
            yield None
        for number, frame in batch:
            if deltas and number != expected:
                yield _TOO_SLOW
                return
            expected = number + 1
            output = decode(frame)
            if isinstance(output, Answer | Failure):
                yield output
                return
            if deltas and output:
                yield output
    try:
        stored = await state.run(run.thread_id, run.run_id)
    except ApiError:
        stored = None
    yield (stored_ending(stored) if stored else None) or _ENDED_EARLY


async def relay(
    request: ApiRequest, run: Run, form: Format, headers: Mapping[str, str], *, stream: bool, is_repeat: bool
) -> Response:
    """Answer the request that started a run. A client that leaves cancels it, unless it can come back."""

    async def abandon() -> None:
        if not has_idempotency_key(request):
            await request.canceller(run)()

    outputs = follow(request.service.state, run, deltas=stream)
    first: list[Output | None] = []

    async def begin() -> None:
        first.append(await anext(outputs))

    # Wait for the first output, so that an early failure gets an HTTP error status.
    if not await run_until_disconnect(request.receive, begin()):
        await abandon()
        return Response(status_code=499)
    output = first[0]
    if output is _ENDED_EARLY and is_repeat:
        raise already_run("Its answer is no longer kept. To run it again, use a new key.")
    if isinstance(output, Failure):
        if output is _TOO_SLOW:
            await abandon()
        api_error = no_retry(ApiError.of(output.error, output.message))
        api_error.headers = {**headers, **(api_error.headers or {})}
        raise api_error
    if isinstance(output, Answer) and not stream:
        return json_response(form.whole(output), headers=dict(headers))
    return stream_response(form, starting_with(output, outputs), headers, abandon)


def stream_response(
    form: Format,
    outputs: Outputs,
    headers: Mapping[str, str],
    abandon: Callable[[], Awaitable[None]] | None = None,
) -> Response:
    async def events() -> AsyncGenerator[bytes, None]:
        async with aclosing(outputs):
            yield b"".join(form.opening())
            async for output in outputs:
                yield b"".join(_events_for(form, output))
                if output is _TOO_SLOW and abandon:
                    await abandon()

    return StreamResponse(events(), "text/event-stream", headers, abandon)


def _events_for(form: Format, output: Output | None) -> Iterable[bytes]:
    if output is None:
        return [HEARTBEAT]
    if isinstance(output, Answer):
        return form.on_answer(output)
    if isinstance(output, Failure):
        return form.on_failure(output)
    return form.on_delta(output)
