"""The versions of the files that an agent has seen, which its file tools check before they change one.

They are noted in its messages, so they last through restarts and go back with a rewind.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from deepagents.backends.protocol import BackendProtocol
from langchain_core.messages import AnyMessage

Versions = dict[str, str]
"""Each file's version by its path without symlinks, with the most recently seen last."""

FILE_VERSIONS = "file_versions"
"""The key under which `Versions` are stored in a message's `response_metadata`."""


@dataclass
class SeenFiles:
    """What one tool call knows of the files of `backend`, and what it learns."""

    backend: BackendProtocol
    known: Versions
    learned: Versions = field(default_factory=dict)


_CURRENT = ContextVar[SeenFiles | None]("seen_files", default=None)


def current_seen(backend: BackendProtocol) -> SeenFiles | None:
    """Return the current tool call's record, if it is about this backend."""
    seen = _CURRENT.get()
    return seen if seen and seen.backend is backend else None


@contextmanager
def track_seen(seen: SeenFiles) -> Iterator[None]:
    """Have the file tools within the block check against `seen`, and add to it."""
    token = _CURRENT.set(seen)
    try:
        yield
    finally:
        _CURRENT.reset(token)


def versions_after(earlier: Versions, messages: Iterable[AnyMessage]) -> Versions:
    """Return `earlier`, updated with the versions that the messages record."""
    versions = dict(earlier)
    for message in messages:
        for path, version in message.response_metadata.get(FILE_VERSIONS, {}).items():
            versions.pop(path, None)
            versions[path] = version
    return versions
