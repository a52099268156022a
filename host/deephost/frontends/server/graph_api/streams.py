"""A run's frames for one client: as server-sent events, or as the one answer that it waits for."""

from collections.abc import AsyncGenerator, Collection

from deephost import FabricError
from deephost.frontends.server.errors import ApiError, encode
from deephost.frontends.server.graph_api.states import States
from deephost.frontends.server.service import Service
from deephost.frontends.server.state.records import RESULT, Failure, Frame, Run, Thread
from deephost.frontends.server.workers.stream_encoders import final_frames

_ALWAYS_SENT = ("metadata", "rewind", "error", "end")


async def _stored_ending(service: Service, thread: Thread, run: Run) -> list[Frame] | None:
    """For a run whose frames are gone, or that never began. None if it has not ended."""
    try:
        return await _read_ending(service, thread, run)
    except ApiError as api_error:  # The response has begun, so its status cannot tell.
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
    """It ends without an `end` or an `error` only if the server stops, and clients then reconnect."""
    batches, wanted = service.state.follow(run, after), {*modes, *_ALWAYS_SENT}

    def format_event(frame: Frame, number: int | None = None) -> bytes:
        if frame.event.partition("|")[0] not in wanted:
            return b""
        name = "".join(frame.event.splitlines()).encode()  # A model chose the call's id in it.
        return b"event: %b\ndata: %b\n%b\n" % (
            name,
            frame.data,
            b"" if number is None else b"id: %d\n" % number,
        )

    async def send() -> AsyncGenerator[bytes, None]:
        last, ended = after, False
        async for batch in batches:
            if not batch:
                yield b": waiting\n\n"
                continue
            if last is not None and (missed := batch[0][0] - last - 1) > 0:
                yield b"event: gap\ndata: %b\n\n" % encode({"missed": missed})
            last, ended = batch[-1][0], ended or any(frame.event in ("end", "error") for _, frame in batch)
            if text := b"".join(format_event(frame, number) for number, frame in batch):
                yield text
        if not ended and (frames := await _stored_ending(service, thread, run)):
            yield b"".join(
                format_event(frame) for frame in frames if after is not None or frame.event != "values"
            )

    return send()


async def answer(service: Service, thread: Thread, run: Run) -> AsyncGenerator[bytes, None]:
    """JSON may begin with white space, which keeps the connection open meanwhile."""
    async for batch in service.state.follow(run, -1):
        for _, frame in batch:
            if frame.event == RESULT:
                yield frame.data
                return
        if not batch:
            yield b"\n"
    failure = Failure(error="server_stopping", message="The server is stopping. Join the run again later.")
    frames = await _stored_ending(service, thread, run) or [Frame(RESULT, encode({"__error__": failure}))]
    yield next(frame.data for frame in frames if frame.event == RESULT)
