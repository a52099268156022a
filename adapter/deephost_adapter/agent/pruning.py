"""Take summarized messages out of the graph's state, so that a turn costs what its window does.

The model never sees them again, and the caller's journal has them. See docs/storage.md.
"""

from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict

from deepagents.backends.protocol import BackendProtocol
from langgraph.types import Overwrite

from deephost_adapter.agent.turn import REDACTED_FLAG
from deephost_adapter.compat.state import archive_of, new_archive_beside, summarized_count, summary_without
from deephost_adapter.environments.files.seen import Versions, versions_after

PRUNED_KEY = "_shed"
"""The state's key for a `Shed`."""
_FULL_ARCHIVE_BYTES = 128 * 1024
# Every later checkpoint holds these again.
_MAX_FILE_VERSIONS = 200


class PrunedHistory(TypedDict):
    """What must still be known of the messages that came before those in the state."""

    count: int
    hid_a_secret: bool
    file_versions: NotRequired[Versions]


def pruned_history(state: Mapping[str, Any]) -> PrunedHistory:
    return state.get(PRUNED_KEY) or PrunedHistory(count=0, hid_a_secret=False)


async def prune_update(state: Mapping[str, Any], files: BackendProtocol) -> dict[str, Any]:
    """The update of a state that holds summarized messages."""
    count, messages, before = summarized_count(state), state["messages"], pruned_history(state)
    hid = any(REDACTED_FLAG in message.response_metadata for message in messages[:count])
    versions = versions_after(before.get("file_versions", {}), messages[:count])
    return {
        "messages": Overwrite(messages[count:]),
        PRUNED_KEY: PrunedHistory(
            count=before["count"] + count,
            hid_a_secret=before["hid_a_secret"] or hid,
            file_versions=dict(list(versions.items())[-_MAX_FILE_VERSIONS:]),
        ),
        **summary_without(state, count),
        **await _leave_full_archive(state, files),
    }


async def _leave_full_archive(state: Mapping[str, Any], files: BackendProtocol) -> dict[str, Any]:
    """Each summary reads and rewrites the whole file in which the agent can look up what was summarized."""
    if (full := archive_of(state)) is None:
        return {}
    (file,) = await files.adownload_files([full])
    if len(file.content or b"") < _FULL_ARCHIVE_BYTES:
        return {}
    path, update = new_archive_beside(full)
    written = await files.awrite(path, f"The conversation before this is in {full}\n\n")
    return {} if written.error else update
