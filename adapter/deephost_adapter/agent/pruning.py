"""Removes summarized messages from the graph's state, so that a turn's cost does not grow with the history.

The model never sees them again, and the caller's journal keeps them.
"""

from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict

from deepagents.backends.protocol import BackendProtocol
from langgraph.types import Overwrite

from deephost_adapter.agent.turn import REDACTED_FLAG
from deephost_adapter.compat.state import archive_of, new_archive_beside, summarized_count, summary_without
from deephost_adapter.environments.files.seen import Versions, versions_after

PRUNED_KEY = "_shed"
"""The state key under which checkpoints store a `PrunedHistory`."""
_FULL_ARCHIVE_BYTES = 128 * 1024
# Every later checkpoint holds these again.
_MAX_FILE_VERSIONS = 200


class PrunedHistory(TypedDict):
    """What is still needed from the pruned messages. Checkpoints store these keys."""

    count: int
    hid_a_secret: bool
    file_versions: NotRequired[Versions]


def pruned_history(state: Mapping[str, Any]) -> PrunedHistory:
    return state.get(PRUNED_KEY) or PrunedHistory(count=0, hid_a_secret=False)


async def prune_update(state: Mapping[str, Any], files: BackendProtocol) -> dict[str, Any]:
    """Return the state update that removes the summarized messages."""
    count = summarized_count(state)
    messages = state["messages"]
    before = pruned_history(state)
    has_redaction = any(REDACTED_FLAG in message.response_metadata for message in messages[:count])
    versions = versions_after(before.get("file_versions", {}), messages[:count])
    return {
        "messages": Overwrite(messages[count:]),
        PRUNED_KEY: PrunedHistory(
            count=before["count"] + count,
            hid_a_secret=before["hid_a_secret"] or has_redaction,
            file_versions=dict(list(versions.items())[-_MAX_FILE_VERSIONS:]),
        ),
        **summary_without(state, count),
        **await _rotate_archive(state, files),
    }


async def _rotate_archive(state: Mapping[str, Any], files: BackendProtocol) -> dict[str, Any]:
    """Start a new archive of summarized messages once the current one is full.

    Each summary reads and rewrites the whole file, so it must stay small.
    """
    full = archive_of(state)
    if full is None:
        return {}
    (file,) = await files.adownload_files([full])
    if len(file.content or b"") < _FULL_ARCHIVE_BYTES:
        return {}
    path, update = new_archive_beside(full)
    written = await files.awrite(path, f"The conversation before this is in {full}\n\n")
    return {} if written.error else update
