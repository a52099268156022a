"""Keeps the files in a Deep Agent's state and those in the runtime's own workspace the same.

Callers write and read the workspace, with or without a host. What changed there joins a turn's input, and what
changed in the state is written there when the turn ends.
"""

import asyncio
import base64
import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from deepagents.backends import FilesystemBackend, StateBackend
from deepagents.backends.utils import create_file_data, file_data_to_string
from pydantic import BaseModel

from deephost.process.wire import Start
from deephost.runtime.storage.uploads import check_upload_path, write_uploads
from deephost.system.files import replace_file
from deephost.types.layout import OFFLOAD_FOLDER, WORKSPACE_FOLDER
from deephost_adapter.agent.checkpoints import Checkpointer
from deephost_adapter.agent.thread import Thread
from deephost_adapter.agent.turn import RunningTurn
from deephost_adapter.compat.file_tools import default_backend
from deephost_adapter.compat.stack import Graph
from deephost_adapter.environments.base import Environment
from deephost_config.errors import FabricError

_MAX_BYTES = 16 << 20
_REMEDY = "Name a function of `backend` that passes backend=backend to create_deep_agent."


class _Synced(BaseModel):
    """Each side's digests by path, as of a checkpoint. They tell which side has changed since."""

    checkpoint_id: str | None = None
    workspace: dict[str, str] = {}
    state: dict[str, str] = {}


class StateFiles:
    """The files of a user's graph that does not have deephost's backend."""

    def __init__(self, start: Start, checkpointer: Checkpointer, environment: Environment) -> None:
        self._plan = start.plan
        self._checkpointer = checkpointer
        self._environment = environment
        self._workspace = start.plan.workspace or start.folder / WORKSPACE_FOLDER
        self._record = start.folder / OFFLOAD_FOLDER / ".state-files.json"
        self._offered: _Synced | None = None
        self._synced: _Synced | None = None

    async def updates(self, thread: Thread, turn: RunningTurn) -> dict[str, Any]:
        """Return the update to the state's `files`, or warn if the graph cannot see the caller's files."""
        self._offered = self._synced = None
        # A named workspace is shared, and is not for a graph to change that was written to touch no disk.
        if self._plan.workspace or not isinstance(default_backend(thread.graph), StateBackend):
            if self._is_hidden_from(thread.graph) and any(self._workspace.iterdir()):
                turn.warn(f"The graph's file tools cannot see the files in the workspace. {_REMEDY}")
            return {}
        synced = await self._load(thread)
        found = await asyncio.to_thread(self._read_workspace, turn)
        state = _digests(thread.files)
        updates: dict[str, Any] = dict.fromkeys(synced.workspace.keys() - found.keys())
        digests = _digests(found)
        for path, file in found.items():
            if digests[path] != synced.workspace.get(path) or path not in state:
                updates[path] = turn.redactor.conversation(file)
        kept = {path: digest for path, digest in synced.state.items() if path not in updates}
        self._offered = _Synced(workspace=digests, state=kept | _digests(updates))
        return updates

    async def accept(self, thread: Thread) -> None:
        """Note that the graph has taken the updates."""
        if self._offered:
            self._synced = self._offered
            self._offered = None
            await self._store(self._synced, thread)

    async def write_back(self, thread: Thread, turn: RunningTurn) -> None:
        """Write to the workspace what has changed in the state."""
        synced = self._synced
        self._synced = None
        if synced is None:
            return
        state = _digests(thread.files)
        changed = {path for path, _ in state.items() ^ synced.state.items()}
        if changed:
            async with self._environment.tool_call("execute", None):  # So that a rewind undoes it.
                for path in sorted(changed):
                    try:
                        await asyncio.to_thread(self._write, path, turn.redactor(thread.files.get(path)))
                    except (FabricError, ValueError) as error:
                        turn.warn(f"{path!r:.200} is only in the state: {error}")
            found = _digests(await asyncio.to_thread(self._read_workspace, turn))
            kept = {path: digest for path, digest in synced.workspace.items() if path not in changed}
            synced.workspace = kept | {path: found[path] for path in changed & found.keys()}
            synced.state = state
            await turn.sink.save(workspace_changed=True)
        await self._store(synced, thread)

    def _is_hidden_from(self, graph: Graph) -> bool:
        backend = default_backend(graph)
        if isinstance(backend, FilesystemBackend):
            return backend.cwd != self._workspace.resolve()
        return backend is not None

    async def _load(self, thread: Thread) -> _Synced:
        if not self._record.exists():
            return _Synced()
        synced = _Synced.model_validate_json(self._record.read_bytes())
        address = {**thread.config["configurable"], "checkpoint_id": synced.checkpoint_id}
        if await self._checkpointer.aget_tuple({"configurable": address}):
            return synced
        state = _digests(thread.files)  # After a rewind, the workspace decides.
        return _Synced(workspace=state, state=state)

    async def _store(self, synced: _Synced, thread: Thread) -> None:
        if synced.workspace or synced.state or self._record.exists():
            latest = await self._checkpointer.aget_tuple(thread.config)
            synced.checkpoint_id = latest.checkpoint["id"] if latest else None
            self._record.parent.mkdir(exist_ok=True)
            await asyncio.to_thread(replace_file, self._record, synced.model_dump_json().encode())

    def _read_workspace(self, turn: RunningTurn) -> dict[str, Any]:
        found = {}
        room = _MAX_BYTES
        for file in sorted(self._workspace.rglob("*")):
            if file.is_symlink() or not file.is_file():
                continue
            path = f"/{file.relative_to(self._workspace)}"
            if file.stat().st_size > room:
                turn.warn(
                    f"{path!r:.200} is past the {_MAX_BYTES >> 20} MiB that a state is given. {_REMEDY}"
                )
                continue
            room -= file.stat().st_size
            found[path] = _file_data(file)
        return found

    def _write(self, path: str, file: Any) -> None:
        relative = path.removeprefix("/")
        check_upload_path(relative)
        if file:
            text = file_data_to_string(file)
            data = base64.b64decode(text) if file.get("encoding") == "base64" else text.encode()
            write_uploads(self._plan, self._workspace, {relative: data})
        elif (self._workspace / relative).exists():
            write_uploads(self._plan, self._workspace, {relative: None})


def _file_data(file: Path) -> Any:
    data = file.read_bytes()
    try:
        return create_file_data(data.decode())
    except UnicodeDecodeError:
        return create_file_data(base64.b64encode(data).decode(), encoding="base64")


def _digests(files: Mapping[str, Any]) -> dict[str, str]:
    return {
        path: hashlib.sha256(file_data_to_string(file).encode(errors="replace")).hexdigest()
        for path, file in files.items()
        if file
    }
