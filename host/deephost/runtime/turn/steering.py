"""The messages that the user sends to a turn while it runs."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future

from deephost.types.content import UserMessage
from deephost.types.results import Message


class Steering:
    """Offers messages to a running turn, and tracks which its host accepts. Use it on the background loop only."""

    def __init__(self) -> None:
        self.accepted: list[UserMessage] = []
        self._offered: dict[str, tuple[UserMessage, Future[bool]]] = {}
        self._send: Callable[[UserMessage], None] | None = None
        self._closed = False

    def offer(self, message: UserMessage, taken: Future[bool]) -> None:
        """Offer a message. `taken` resolves to whether the turn accepted it."""
        if self._closed:
            taken.set_result(False)
            return
        self._offered[message.id] = message, taken
        if self._send:
            self._send(message)

    def connect(self, send: Callable[[UserMessage], None]) -> None:
        """Start sending offers, once the turn has reached its host."""
        self._send = send
        for message, _ in self._offered.values():
            send(message)

    def accept(self, message_id: str) -> None:
        message, taken = self._offered.pop(message_id)
        self.accepted.append(message)
        taken.set_result(True)

    def close(self) -> None:
        self._closed = True
        for _, taken in self._offered.values():
            taken.set_result(False)


def not_yet_in(history: Sequence[Message], messages: Sequence[UserMessage]) -> list[UserMessage]:
    """Return the `messages` that `history` does not hold."""
    ids = {message["id"] for message in history} if messages else set()
    return [message for message in messages if message.id not in ids]
