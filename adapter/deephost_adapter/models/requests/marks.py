"""The metadata on a stored reply: which endpoint gave it, and which remedies its request needed."""

import hashlib
from typing import NotRequired, TypedDict

from langchain_core.messages import AnyMessage

MARK = "deephost"
OPAQUE = "opaque"
"""The key under which a reply keeps the fields that a server added: to its `message`, and by id to its `calls`."""


class Mark(TypedDict):
    origin: str
    remedies: NotRequired[dict[str, list[str]]]
    """Each remedy that the request needed, with the keys of the messages that it changed."""


def mark_of(message: AnyMessage, origin: str) -> Mark | None:
    """Return the message's mark if it is a reply from the endpoint `origin`, and else None."""
    mark: Mark | None = message.additional_kwargs.get(MARK)
    return mark if mark and mark["origin"] == origin else None


def key_of(message: AnyMessage) -> str:
    """Identify a message by its id, or by a hash for a summary, which has none."""
    return message.id or hashlib.sha256(str(message.content).encode()).hexdigest()[:16]
