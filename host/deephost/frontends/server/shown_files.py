"""The `files` in a thread's values: those that its runs and its clients have written, in Deep Agents' form."""

from collections.abc import Sequence
from contextlib import suppress

from deephost import FabricError
from deephost.frontends.server.agents import Agent
from deephost.frontends.server.state.records import Thread
from deephost.frontends.server.users import User
from deephost.frontends.server.views import Json
from deephost.sdk import read_text_files

_MAX_FILE_BYTES = 128 * 1024
_MAX_BYTES = 512 * 1024


async def read_shown_files(agent: Agent, thread: Thread, user: User, paths: Sequence[str]) -> Json:
    """Read these files as they are now. Like the routes for files, it gives none if `permissions` hide any."""
    texts = {}
    if paths and not agent.hides_files:
        with suppress(FabricError):  # The conversation is worth having without them.
            texts = await read_text_files(
                agent.plan_for(user),
                thread.runtime_name,
                paths,
                max_file_bytes=_MAX_FILE_BYTES,
                max_bytes=_MAX_BYTES,
            )
    return {f"/{path}": {"content": texts[path], "encoding": "utf-8"} for path in sorted(texts)}


def with_files(values: Json, files: Json) -> Json:
    """Add files to values, unless a graph keeps something of its own under that key."""
    return {**values, "files": files} if files and values.get("files", {}) == {} else values
