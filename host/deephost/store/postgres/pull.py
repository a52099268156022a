"""Bring a working copy up to date as its runtime is opened. Where the two differ, the database is right."""

import json
import os
import sqlite3
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path

import psutil
from pydantic import BaseModel

from deephost.postgres.database import Database
from deephost.store.journal import Rewind, decode_line
from deephost.store.postgres import files
from deephost.store.postgres.file_writer import remove, set_folder_modes, write_files
from deephost.store.postgres.scanner import Scanner, areas_in
from deephost.store.workdir.checkpoints import (
    CHECKPOINTS_FILE,
    LAST_ROWS_QUERY,
    cursor_at,
    read_only,
    verify_checkpoints,
)
from deephost.system.files import replace_file
from deephost.types.layout import LOCK_FILE, WORKSPACE_FOLDER
from deephost.types.stored import Cursor
from deephost.workspace.files import Stamp, stamp_of
from deephost_config.errors import FabricError

_STATE_FILE = "copy.json"
_CLOCK_DRIFT_SECONDS = 2


class SyncState(BaseModel):
    """The point at which a copy was released with all of it stored. Only later changes need be fetched."""

    version: int
    line_count: int
    checksum: int
    cursor: Cursor | None
    booted_at: float
    """A copy is never synced to disk, so it is not trusted after a power cut."""
    paths: list[str] = []
    """The stored workspace paths. If another machine deletes one, it is deleted here too."""


class CopyState(BaseModel):
    """`copy.json`: whose working copy this is, and how it relates to the database."""

    thread_id: str
    agreement: SyncState | None = None
    left_behind: dict[str, int] = {}
    """The files that could not be stored, each with the runtime's version at the last attempt."""
    has_sent_ignored_files: bool = False
    """False for a copy that 0.2 left. Its ignored files were never stored, so a pull must keep them."""

    def write(self, folder: Path) -> None:
        """Write the file atomically, as a copy without it is emptied. This also marks the folder as recently
        used.
        """
        data = json.dumps(self.model_dump()).encode()  # pydantic refuses a file name that is not UTF-8.
        replace_file(folder / _STATE_FILE, data, sync=False)


def checksum_of(texts: Iterable[str], checksum: int = 0) -> int:
    for text in texts:
        checksum = zlib.crc32(text.encode(), checksum)
    return checksum


def prepare_copy(folder: Path, thread_id: str, version: int, texts: Sequence[str]) -> CopyState:
    """Delete the parts of a copy that cannot be reused: all of it, if it was another runtime's of this name."""
    state = None
    with suppress(OSError, ValueError):
        state = CopyState.model_validate(json.loads((folder / _STATE_FILE).read_bytes()))
    if state is None or state.thread_id != thread_id:
        state = CopyState(thread_id=thread_id, has_sent_ignored_files=True)
        for name in set(os.listdir(folder)) - {LOCK_FILE}:
            remove(f"{folder}/{name}")
    state.model_copy(update={"agreement": None}).write(folder)
    agreement = state.agreement if state.agreement and _is_valid(state.agreement, version, texts) else None
    if not (agreement and _has_its_checkpoints(folder, agreement, texts)):
        for path in folder.glob(f"{CHECKPOINTS_FILE}*"):
            path.unlink()
    return state.model_copy(update={"agreement": agreement})


def _is_valid(agreement: SyncState, version: int, texts: Sequence[str]) -> bool:
    return (
        abs(agreement.booted_at - psutil.boot_time()) < _CLOCK_DRIFT_SECONDS
        and agreement.version <= version
        and agreement.checksum == checksum_of(texts[: agreement.line_count])
    )


def _has_its_checkpoints(folder: Path, agreement: SyncState, texts: Sequence[str]) -> bool:
    if any(isinstance(decode_line(text.encode()), Rewind) for text in texts[agreement.line_count :]):
        return False
    with suppress(FabricError, sqlite3.Error):
        if agreement.cursor:
            verify_checkpoints(folder, agreement.cursor, quickly=True)
            # A host that was slow to die may have added rows, whose ids another machine has used since.
            with closing(sqlite3.connect(read_only(folder), uri=True)) as file:
                return cursor_at(file.execute(LAST_ROWS_QUERY).fetchone()) == agreement.cursor
    return False


def fetch_files(
    database: Database, key: int, folder: Path, scanner: Scanner, state: CopyState
) -> tuple[dict[str, files.File], dict[str, Stamp]]:
    """Bring the copy's files up to date. Returns the stored files, and the stamps of those that now match."""

    def fetch(digests: list[bytes]) -> Mapping[bytes, bytes]:
        with database.connection() as connection:
            return files.get_contents(connection, digests)

    with database.connection() as connection:
        stored, versions = files.list_all(connection, key)
    since = state.agreement.version if state.agreement else -1
    may_keep = {path for path, version in versions.items() if version <= since}
    spared = _newer_here(folder, state.left_behind, versions)
    wanted = {path: file for path, file in stored.items() if not f"{path}/".startswith(spared)}
    write_files(folder, wanted, fetch, may_keep)
    known = {*stored, *(state.agreement.paths if state.agreement else ())}
    for area in areas_in(folder):
        for path in sorted(scanner.scan(area, known)[0].keys() - stored.keys()):
            may_be_unsent = (
                area == WORKSPACE_FOLDER and not state.has_sent_ignored_files and path not in known
            )
            if not (may_be_unsent or f"{path}/".startswith(spared)):
                remove(f"{folder}/{path}")
    set_folder_modes(folder, wanted)
    return stored, {path: stamp for path in wanted if (stamp := _stamp_in(folder, path))}


def _newer_here(folder: Path, left_behind: Mapping[str, int], versions: Mapping[str, int]) -> tuple[str, ...]:
    """List the unstored paths that no other machine has written since, each with a final slash."""
    spared = {path for path in left_behind if _stamp_in(folder, path)}
    for path, version in versions.items() if spared else ():
        while path:
            if path in spared and version > left_behind[path]:
                spared.remove(path)
            path = path.rpartition("/")[0]
    return tuple(f"{path}/" for path in spared)


def _stamp_in(folder: Path, path: str) -> Stamp | None:
    with suppress(PermissionError):
        return stamp_of(str(folder), path)
    return None
