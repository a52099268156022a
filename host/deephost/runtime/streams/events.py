"""Delivers a turn's events to any number of readers, on any threads. A reader may be slow or may leave."""

import asyncio
import threading
from weakref import WeakSet

from deephost.system.buffer import BoundedBuffer
from deephost.system.event_loop import call_on
from deephost.types.events import StreamEvent, WarningEvent

_MAX_UNREAD_BYTES = 32 * 1024 * 1024
_MAX_KEPT_BYTES = 8 * 1024 * 1024
_EVENT_OVERHEAD = 600


def _size_of(event: StreamEvent) -> int:
    return _EVENT_OVERHEAD + sum(len(str(value)) for value in vars(event).values())


def _gap_warning(event: StreamEvent, why: str) -> WarningEvent:
    """Make the warning that replaces dropped events."""
    message = f"Events were dropped because {why}. The result is whole."
    return WarningEvent(agent=event.agent, seq=event.seq, invocation_id=event.invocation_id, message=message)


class EventBuffer:
    """One reader's unread events. While it is full, new events are dropped and one warning marks the gap."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._events = BoundedBuffer(_size_of)
        self._dropping = False
        self._ended = False
        self._waiting: list[tuple[asyncio.AbstractEventLoop, asyncio.Event]] = []

    def put(self, event: StreamEvent, size: int | None = None) -> None:
        with self._lock:
            full = self._events.size > _MAX_UNREAD_BYTES
            if self._ended or (full and self._dropping):
                return
            self._dropping = full
            if full:
                self._events.append(_gap_warning(event, "they were not read in time"))
            else:
                self._events.append(event, size)
            self._wake()

    async def get(self) -> StreamEvent | None:
        """Wait for the next event. Returns None at the end."""
        while True:
            with self._lock:
                if self._events:
                    return self._events.pop_oldest()
                if self._ended:
                    return None
                changed = asyncio.Event()
                self._waiting.append((asyncio.get_running_loop(), changed))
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
    """Publishes one turn's events, and keeps the latest for readers that join late."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept = BoundedBuffer(_size_of)
        self.first_seq = 0
        self._last_dropped: StreamEvent | None = None
        self._readers = WeakSet[EventBuffer]()
        self._ended = False

    def publish(self, event: StreamEvent) -> None:
        with self._lock:
            self.first_seq = self.first_seq or event.seq
            size = self._kept.append(event)
            self._last_dropped = self._kept.trim(_MAX_KEPT_BYTES) or self._last_dropped
            for reader in self._readers:
                reader.put(event, size)

    def end(self) -> None:
        with self._lock:
            self._ended = True
            for reader in self._readers:
                reader.end()

    def join(self, after: int = 0) -> EventBuffer:
        """Add a reader, which starts with the kept events whose `seq` is above `after`."""
        reader = EventBuffer()
        with self._lock:
            if self._last_dropped and self._last_dropped.seq > after:
                reader.put(_gap_warning(self._last_dropped, "they are too old"))
            for event in self._kept:
                if event.seq > after:
                    reader.put(event)
            if self._ended:
                reader.end()
            self._readers.add(reader)
        return reader
