"""The threads that wait for a host, in an order that is fair between users."""

from collections import Counter


class FairQueue:
    """Serves the user with the fewest busy hosts, and equal ones in turn. One user's threads keep their order."""

    def __init__(self) -> None:
        self._threads: dict[str, dict[str, None]] = {}
        """By owner. The one whose turn is next comes first."""
        self._waiting: set[str] = set()

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, thread_id: str, owner: str) -> None:
        """Add a thread, unless it waits already."""
        if thread_id not in self._waiting:
            self._waiting.add(thread_id)
            self._threads.setdefault(owner, {})[thread_id] = None

    def next_owner(self, busy: Counter[str]) -> str:
        return min(self._threads, key=busy.__getitem__)

    def pop(self, busy: Counter[str]) -> tuple[str, str]:
        """Remove the next thread, and return it with its owner."""
        owner = self.next_owner(busy)
        threads = self._threads[owner]
        thread_id = next(iter(threads))
        del threads[thread_id]
        self._waiting.remove(thread_id)
        if not threads:
            del self._threads[owner]
        return thread_id, owner

    def send_to_back(self, owner: str) -> None:
        """Let other users go first, as this one has just had a host."""
        if owner in self._threads:
            self._threads[owner] = self._threads.pop(owner)
