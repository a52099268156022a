"""Follows a thread's runs, one after another, and numbers their frames in one sequence."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import NamedTuple

from deephost.frontends.server.errors import ApiError
from deephost.frontends.server.graph_api.streams import stored_ending
from deephost.frontends.server.service import Service
from deephost.frontends.server.state.logs import QUIET_SECONDS
from deephost.frontends.server.state.records import Frame, Run, Thread
from deephost.frontends.server.users import User

# A `seq` holds a run's position in its thread, a frame's number, and an event's among those of that frame.
_RUN_SPAN = 2**32
FRAME_SPAN = 2**8
_REBUILT = _RUN_SPAN // FRAME_SPAN - 16
"""The number of the first frame of an ending that had to be rebuilt. It is past any that was sent."""
_MAX_BACKLOG = 1000


def seq_before(run: Run) -> int:
    """Return a `seq` that is above those of all earlier runs, and below this one's."""
    return run.position * _RUN_SPAN


def position_of(seq: int) -> int:
    return seq // _RUN_SPAN


class Batch(NamedTuple):
    """Consecutive frames of a run, each with its `seq`."""

    run: Run
    frames: list[tuple[int, Frame]]
    ended: bool = False
    """Whether they are the last. `run` then has its final status."""


async def recent_runs(service: Service, thread: Thread, position: int) -> list[Run]:
    """Return a thread's runs from a position on, the oldest first."""
    positions = range(max(position, 1), thread.run_count + 1)[-_MAX_BACKLOG:]
    found: list[Run] = []
    for limit in (len(positions), _MAX_BACKLOG):  # A delayed run was added before some that it follows.
        if len(found) < len(positions):
            runs = await service.state.runs(thread.thread_id, None, limit, 0)
            found = [run for run in runs if run.position in positions]
    return sorted(found, key=lambda run: run.position)


async def current_run(service: Service, thread: Thread) -> Run | None:
    """Return the run that a client should see first: the oldest that will go on, or else the newest."""
    active = await service.state.read(lambda tables: tables.active_runs(thread.thread_id))
    going_on = [run for run in active if run.position and not run.cancel]
    wanted = going_on or await recent_runs(service, thread, thread.run_count)
    return min(wanted, key=lambda run: run.position, default=None)


async def follow_new_thread(
    service: Service, user: User, thread_id: str
) -> AsyncGenerator[Batch | None, None]:
    """Wait until the user has a thread of this id, and follow it from its first run."""
    watches = service.state.new_runs
    watch = watches.watch(thread_id)
    while not watches.ended:
        changed = watch.next
        try:
            thread = await service.thread(user, thread_id)
        except ApiError:
            if not await _is_set_soon(changed):
                yield None
        else:
            async for batch in follow_thread(service, thread, 1):
                yield batch
            return


async def _is_set_soon(event: asyncio.Event) -> bool:
    """Wait for an event until a heartbeat is due."""
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), QUIET_SECONDS)
    return event.is_set()


async def follow_thread(service: Service, first: Thread, position: int) -> AsyncGenerator[Batch | None, None]:
    """Yield the frames of each run from a position on, until the thread is deleted or the server stops.

    None is a heartbeat.
    """
    watches = service.state.new_runs
    watch = watches.watch(first.thread_id)
    while not watches.ended:
        changed = watch.next
        with suppress(ApiError):  # The database is unavailable, so wait and try again.
            thread = await service.state.thread(first.thread_id)
            if thread is None or thread.nonce != first.nonce:
                return
            for run in await recent_runs(service, thread, position):
                is_kept = run.is_active or time.time() < run.updated_at + service.limits.event_seconds
                if is_kept or run.position == thread.run_count:
                    async for batch in _follow_run(service, thread, run):
                        yield batch
            position = max(position, thread.run_count + 1)
        if not await _is_set_soon(changed):
            yield None


async def _follow_run(service: Service, thread: Thread, run: Run) -> AsyncGenerator[Batch | None, None]:
    def seq_of(number: int) -> int:
        return seq_before(run) + (number + 1) * FRAME_SPAN

    last: list[tuple[int, Frame]] = []
    async for batch in service.state.follow(run, -1):
        frames = [(seq_of(number), frame) for number, frame in batch]
        if last or any(frame.event in ("end", "error") for _, frame in batch):
            last += frames
        else:
            yield Batch(run, frames) if frames else None
    if not last:
        rebuilt = await stored_ending(service, thread, run) or []
        last = [(seq_of(number), frame) for number, frame in enumerate(rebuilt, _REBUILT)]
    if last:
        with suppress(ApiError):
            stored = await service.state.run(run.thread_id, run.run_id)
            run = stored or run.model_copy(update={"status": "interrupted"})  # It was rolled back.
        yield Batch(run, last, ended=True)
