"""Sends a run's frames to a client, as server-sent events or as one JSON answer."""

from collections.abc import AsyncGenerator, Collection

from deephost import FabricError
from deephost.frontends.server.errors import ApiError, encode
from deephost.frontends.server.graph_api.states import States
from deephost.frontends.server.service import HEARTBEAT, Service
from deephost.frontends.server.state.records import RESULT, Failure, Frame, Run, Thread
from deephost.frontends.server.workers.stream_encoders import final_frames

_ALWAYS_SENT = ("metadata", "rewind", "error", "end")


def format_event(event: str, data: bytes, number: int | None) -> bytes:
    """Format one server-sent event."""
    name = "".join(event.splitlines()).encode()  # A model chose the call's id in it.
    return b"event: %b\ndata: %b\n%b\n" % (name, data, b"" if number is None else b"id: %d\n" % number)


async def stored_ending(service: Service, thread: Thread, run: Run) -> list[Frame] | None:
    """Rebuild the final frames of a run whose own are gone. Returns None if it has not ended."""
    try:
        return await _read_ending(service, thread, run)
    except ApiError as api_error:  # The HTTP status is sent already, so the error goes in the body.
        failure = Failure(error=api_error.code, message=api_error.detail)
    except FabricError as error:
        failure = Failure(error=error.code or "internal", message=error.message)
    return final_frames(run.model_copy(update={"failure": failure}), b"")


async def _read_ending(service: Service, thread: Thread, run: Run) -> list[Frame] | None:
    run = await service.state.run(run.thread_id, run.run_id) or run.model_copy(
        update={"status": "interrupted"}
    )
    if run.is_active:
        return None
    current = await service.state.thread(thread.thread_id)
    if current and current.nonce == thread.nonce:
        thread = current
    states = await States.read(service, thread, branches=True)
    values = encode(states.result_after(run.turn))
    rewind = [Frame("rewind", encode(run.rewind))] if run.rewind else []
    return [*rewind, Frame("values", values), *final_frames(run, values)]


def events(
    service: Service, thread: Thread, run: Run, after: int | None, modes: Collection[str]
) -> AsyncGenerator[bytes, None]:
    """Yield a run's server-sent events.

    They stop without an `end` or an `error` only if the server stops, and clients then reconnect.
    """
    batches = service.state.follow(run, after)
    wanted = {*modes, *_ALWAYS_SENT}

    def format_wanted(frame: Frame, number: int | None = None) -> bytes:
        return format_event(*frame, number) if frame.event.partition("|")[0] in wanted else b""

    async def send() -> AsyncGenerator[bytes, None]:
        last = after
        ended = False
        async for batch in batches:
            if not batch:
                yield HEARTBEAT
                continue
            missed = 0 if last is None else batch[0][0] - last - 1
            if missed > 0:
                yield b"event: gap\ndata: %b\n\n" % encode({"missed": missed})
            last = batch[-1][0]
            ended = ended or any(frame.event in ("end", "error") for _, frame in batch)
            text = b"".join(format_wanted(frame, number) for number, frame in batch)
            if text:
                yield text
        frames = None if ended else await stored_ending(service, thread, run)
        if frames:
            yield b"".join(
                format_wanted(frame) for frame in frames if after is not None or frame.event != "values"
            )

    return send()


async def answer(service: Service, thread: Thread, run: Run) -> AsyncGenerator[bytes, None]:
    """Yield a run's result as JSON. Until then, white space keeps the connection open."""
    async for batch in service.state.follow(run, -1):
        for _, frame in batch:
            if frame.event == RESULT:
                yield frame.data
                return
        if not batch:
            yield b"\n"
    failure = Failure(error="server_stopping", message="The server is stopping. Join the run again later.")
    frames = await stored_ending(service, thread, run) or [Frame(RESULT, encode({"__error__": failure}))]
    yield next(frame.data for frame in frames if frame.event == RESULT)
