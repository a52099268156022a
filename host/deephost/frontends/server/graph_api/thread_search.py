"""Finds threads by their values, and extracts parts of them."""

import asyncio
import re
from collections.abc import AsyncIterator, Mapping
from typing import Any

from deephost import FabricError
from deephost.frontends.server.errors import invalid
from deephost.frontends.server.graph_api.states import States
from deephost.frontends.server.service import Service
from deephost.frontends.server.state.records import SortKey, Thread, ThreadQuery, contains
from deephost.frontends.server.views import Json

_PAGE = 100
_PATH = re.compile(r"(values|metadata|config|interrupts)(\.[^.\[\]]+|\[-?\d{1,9}\])*")
_STEP = re.compile(r"([^.\[\]]+)|\[(-?\d+)\]")


async def threads_with_values(
    service: Service,
    query: ThreadQuery,
    values: Json,
    sort_by: SortKey = "created_at",
    descending: bool = False,
) -> AsyncIterator[Thread]:
    """Yield the query's threads whose values contain `values`. It reads one conversation at a time."""
    seen: set[str] = set()  # A new thread shifts the pages.
    offset = 0
    while page := await service.state.search_threads(query, sort_by, descending, _PAGE, offset):
        offset += len(page)
        for thread in page:
            if thread.thread_id not in seen and await _has_values(service, thread, values):
                yield thread
            seen.add(thread.thread_id)


async def _has_values(service: Service, thread: Thread, values: Json) -> bool:
    try:
        states = await States.read(service, thread, attachments=False)
    except FabricError:  # One that cannot be read must not hide the others.
        return False
    return await asyncio.to_thread(contains, states.values(states.last), values)


def check_paths(paths: Mapping[str, str]) -> None:
    for path in paths.values():
        if not _PATH.fullmatch(path):
            raise invalid(
                f"{path!r:.80} cannot be extracted. A path is like values.messages[-1].content, "
                "and starts with values, metadata, config or interrupts."
            )


def extract(value: Any, path: str) -> Any:
    """Return the part of a thread at a path, or None if it has none."""
    for key, index in _STEP.findall(path):
        if key and isinstance(value, dict):
            value = value.get(key)
        elif index and isinstance(value, list) and -len(value) <= int(index) < len(value):
            value = value[int(index)]
        else:
            return None
    return value
