"""The record of a webhook that has yet to be delivered."""

import hashlib
import json
import time
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlsplit

from deephost.frontends.server.errors import encode
from deephost.frontends.server.settings import MIB
from deephost.frontends.server.state.owned import OwnedRecord
from deephost.frontends.server.state.records import Run

WEBHOOKS = "webhooks"
"""The name of the job that delivers them."""
_MAX_VALUES_BYTES = MIB


class Delivery(OwnedRecord):
    """Its id is its run's. It outlives the run and the thread, which may be temporary."""

    kind = "delivery"
    searchable = ("receiver",)

    url: str
    receiver: str
    """A hash of the user and the URL's host and port."""
    body: str
    tries: int = 0

    @classmethod
    def of(cls, run: Run, owner: str, url: str) -> "Delivery":
        """Make the delivery for a run that has just ended."""
        now = time.time()
        body = {
            **run.shown(),
            "user_id": owner or None,
            "created_at": datetime.fromtimestamp(run.created_at, UTC),
            "updated_at": datetime.fromtimestamp(now, UTC),
            **_bounded(run.result or b"null"),
        }
        receiver = hashlib.sha256(encode([owner, urlsplit(url).netloc.lower()])).hexdigest()
        return cls(
            owner=owner, id=run.run_id, due_at=now, url=url, receiver=receiver, body=encode(body).decode()
        )


def _bounded(result: bytes) -> dict[str, Any]:
    """Give a run's values, or if they are too large only the last message, or if that is too, nothing."""
    values = json.loads(result)
    if len(result) <= _MAX_VALUES_BYTES:
        return {"values": values, "truncated": False}
    last = {"messages": values.get("messages", [])[-1:]}
    return {"values": last if len(encode(last)) <= _MAX_VALUES_BYTES else None, "truncated": True}
