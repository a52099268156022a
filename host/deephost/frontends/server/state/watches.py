"""Wakes those who wait for news of a run or a thread."""

import asyncio
from weakref import WeakValueDictionary


class Watch:
    """Lives for as long as a reader refers to it. Take `next` before looking, and wait on it after."""

    def __init__(self) -> None:
        self.next = asyncio.Event()


class Watches:
    """The watches that are in use, by the id of what they watch."""

    def __init__(self) -> None:
        self._watches = WeakValueDictionary[str, Watch]()
        self.ended = False
        """The server is stopping, so readers must not wait again."""

    @property
    def ids(self) -> list[str]:
        return list(self._watches)

    def watch(self, watched_id: str) -> Watch:
        return self._watches.setdefault(watched_id, Watch())

    def wake(self, watched_id: str) -> None:
        watch = self._watches.get(watched_id)
        if watch:
            watch.next.set()
            watch.next = asyncio.Event()

    def wake_all(self) -> None:
        for watched_id in self.ids:
            self.wake(watched_id)

    def end(self) -> None:
        self.ended = True
        self.wake_all()
