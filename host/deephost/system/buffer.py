"""A queue of numbered items that keeps count of their size, so that it can be bounded in bytes."""

from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

T = TypeVar("T")


class BoundedBuffer(Generic[T]):
    """Holds the items numbered from `first` up to `end`. `trim` bounds it by dropping the oldest.

    An item keeps its number, so a reader needs only a position and can tell what it missed. Not thread-safe.
    """

    def __init__(self, size_of: Callable[[T], int], first: int = 0) -> None:
        self._size_of = size_of
        self._items: dict[int, tuple[T, int]] = {}
        self.first = first
        self.end = first
        self.size = 0

    def __len__(self) -> int:
        return self.end - self.first

    def __iter__(self) -> Iterator[T]:
        return (self._items[number][0] for number in range(self.first, self.end))

    def append(self, item: T, size: int | None = None) -> int:
        """Add an item, and return its size. That is worked out unless it is given."""
        if size is None:
            size = self._size_of(item)
        self._items[self.end] = (item, size)
        self.end += 1
        self.size += size
        return size

    def pop_oldest(self) -> T:
        item, size = self._items.pop(self.first)
        self.first += 1
        self.size -= size
        return item

    def trim(self, max_bytes: int, keep: int = 0) -> T | None:
        """Drop the oldest items until the rest fit, but never the newest `keep`. Returns the last one dropped."""
        dropped = None
        while self.size > max_bytes and len(self) > keep:
            dropped = self.pop_oldest()
        return dropped

    def drop_before(self, position: int) -> None:
        while self.first < position:
            self.pop_oldest()

    def clear(self) -> None:
        self._items.clear()
        self.first = self.end
        self.size = 0

    def read(self, position: int, max_bytes: int) -> list[tuple[int, T]]:
        """Return numbered items from `position` on, up to the one that passes `max_bytes`."""
        batch = []
        total = 0
        for number in range(max(position, self.first), self.end):
            item, size = self._items[number]
            batch.append((number, item))
            total += size
            if total > max_bytes:
                break
        return batch
