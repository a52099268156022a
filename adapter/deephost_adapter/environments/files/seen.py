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
"""By the file's path without symlinks. The file that was seen last comes last."""

FILE_VERSIONS = "file_versions"
"""The key of some `Versions` in a message's `response_metadata`."""


@dataclass
class SeenFiles:
    """What one tool call knows of the files of `backend`, and what it learns."""

    backend: BackendProtocol
    known: Versions
    learned: Versions = field(default_factory=dict)


_CURRENT = ContextVar[SeenFiles | None]("seen_files", default=None)


def current_seen(backend: BackendProtocol) -> SeenFiles | None:
    seen = _CURRENT.get()
    return seen if seen and seen.backend is backend else None


@contextmanager
def track_seen(seen: SeenFiles) -> Iterator[None]:
    token = _CURRENT.set(seen)
    try:
        yield
    finally:
        _CURRENT.reset(token)


def versions_after(earlier: Versions, messages: Iterable[AnyMessage]) -> Versions:
    versions = dict(earlier)
    for message in messages:
        for path, version in message.response_metadata.get(FILE_VERSIONS, {}).items():
            versions.pop(path, None)
            versions[path] = version
    return versions
