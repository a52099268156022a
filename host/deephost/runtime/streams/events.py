"""A runtime's events, for any number of readers on any threads, who may be slow or may leave."""

import asyncio
import threading
from collections import deque
from weakref import WeakSet

from deephost.system.event_loop import call_on
from deephost.types.events import StreamEvent, WarningEvent

_MAX_UNREAD_BYTES = 32 * 1024 * 1024
_MAX_KEPT_BYTES = 8 * 1024 * 1024
_EVENT_OVERHEAD = 600


def _size_of(event: StreamEvent) -> int:
    return _EVENT_OVERHEAD + sum(len(str(value)) for value in vars(event).values())


def _in_place_of(event: StreamEvent, why: str) -> WarningEvent:
    message = f"Events were dropped because {why}. The result is whole."
    return WarningEvent(agent=event.agent, seq=event.seq, invocation_id=event.invocation_id, message=message)


class EventBuffer:
    """What one reader has not read yet."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._events = deque[tuple[StreamEvent, int]]()
        self._size = 0
        self._dropping = self._ended = False
        self._waiting: list[tuple[asyncio.AbstractEventLoop, asyncio.Event]] = []

    def put(self, event: StreamEvent) -> None:
        with self._lock:
            full = self._size > _MAX_UNREAD_BYTES
            if self._ended or (full and self._dropping):
                return
            self._dropping = full
            if full:
                event = _in_place_of(event, "they were not read in time")
            self._events.append((event, size := _size_of(event)))
            self._size += size
            self._wake()

    async def get(self) -> StreamEvent | None:
        while True:
            with self._lock:
                if self._events:
                    event, size = self._events.popleft()
                    self._size -= size
                    return event
                if self._ended:
                    return None
                self._waiting.append((asyncio.get_running_loop(), changed := asyncio.Event()))
            await changed.wait()

    def end(self, *, discard: bool = False) -> None:
        with self._lock:
            if discard:
                self._events.clear()
            self._ended = True
            self._wake()

    def _wake(self) -> None:
        while self._waiting:
            loop, changed = self._waiting.pop()
            call_on(loop, changed.set)


class TurnEvents:
    """One turn's events. The latest are kept for readers that join late."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept = deque[tuple[StreamEvent, int]]()
        self._size = 0
        self.first_seq = 0
        self._last_dropped: StreamEvent | None = None
        self._readers = WeakSet[EventBuffer]()
        self._ended = False

    def publish(self, event: StreamEvent) -> None:
        with self._lock:
            self.first_seq = self.first_seq or event.seq
            self._kept.append((event, size := _size_of(event)))
            self._size += size
            while self._size > _MAX_KEPT_BYTES:
                self._last_dropped, size = self._kept.popleft()
                self._size -= size
            for reader in self._readers:
                reader.put(event)

    def end(self) -> None:
        with self._lock:
            self._ended = True
            for reader in self._readers:
                reader.end()

    def join(self, after: int = 0) -> EventBuffer:
        reader = EventBuffer()
        with self._lock:
            if self._last_dropped and self._last_dropped.seq > after:
                reader.put(_in_place_of(self._last_dropped, "they are too old"))
            for event, _ in self._kept:
                if event.seq > after:
                    reader.put(event)
            if self._ended:
                reader.end()
            self._readers.add(reader)
        return reader
