"""Where this machine keeps its working copies. Any that is not in use can be deleted."""

import hashlib
import itertools
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

from deephost.postgres.database import Database
from deephost.store.postgres.files import drop_unused
from deephost.store.record import RUNTIME_ID
from deephost.store.workdir.runtime_folder import RuntimeFolder, temporary_folder
from deephost.types.layout import HOST_LOG
from deephost.workspace.artifacts import make_artifacts_folder
from deephost.workspace.copies import remove_folder
from deephost_config.errors import FabricError

KEPT_SECONDS = 7 * 86400
_SWEEP_SECONDS = 3600
_HOST_END_SECONDS = 2


class WorkingCopies:
    """Allocates and cleans up the working copies of one database's runtimes."""

    def __init__(self, database: Database, artifacts: Path) -> None:
        self._database = database
        self._artifacts = artifacts
        self._root = artifacts / f"copies-{hashlib.sha256(database.where.encode()).hexdigest()[:8]}"

    def default_path(self, runtime_id: str) -> Path:
        return self._root / "0" / runtime_id

    def lock(self, runtime_id: str) -> tuple[RuntimeFolder, IO[bytes]]:
        """Lock a folder for a runtime. If an owner that lost its lease still uses the default one, take the
        next.
        """
        make_artifacts_folder(self._artifacts)
        self._sweep_if_due()
        for slot in itertools.count():
            folder = RuntimeFolder(self._root / str(slot) / runtime_id)
            folder.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(FabricError, FileNotFoundError), ExitStack() as on_failure:
                lock = on_failure.enter_context(folder.lock())
                if _has_no_host(folder):
                    on_failure.pop_all()
                    return folder, lock
        raise AssertionError

    def remove(self, runtime_id: str) -> None:
        for path in self._root.glob(f"*/{runtime_id}"):
            _remove_unless_used(path)

    def _sweep_if_due(self) -> None:
        self._root.mkdir(mode=0o700, exist_ok=True)
        stamp = self._root / "swept"
        if not stamp.exists():
            stamp.touch()
        elif time.time() - stamp.stat().st_mtime > _SWEEP_SECONDS:
            stamp.touch()
            threading.Thread(target=self.sweep, name="deephost-sweep", daemon=True).start()

    def sweep(self) -> None:
        """Delete copies that are old or whose runtime is gone, and stored contents that no file refers to."""
        with suppress(OSError, FabricError):
            for leftover in self._root.glob("*/tmp-*"):
                remove_folder(leftover)
            paths = [path for path in self._root.glob("*/*") if RUNTIME_ID.fullmatch(path.name)]
            with self._database.connection() as connection:
                query = "SELECT runtime_id FROM deephost_runtimes WHERE runtime_id = ANY(%s)"
                stored = {name for (name,) in connection.execute(query, [[path.name for path in paths]])}
            for path in paths:
                with suppress(OSError):
                    if path.name not in stored or time.time() - path.stat().st_mtime > KEPT_SECONDS:
                        _remove_unless_used(path)
            with self._database.connection() as connection:
                drop_unused(connection, None)


def discard(path: Path) -> None:
    """Delete a copy, renaming it first so that a partly deleted one is never used."""
    remove_folder(path.rename(temporary_folder(path.parent)))


def _remove_unless_used(path: Path) -> None:
    with suppress(FabricError, OSError), RuntimeFolder(path).lock():
        discard(path)


def _has_no_host(folder: RuntimeFolder) -> bool:
    if not (folder.path / HOST_LOG).exists():
        return True
    try:
        with folder.exclude_hosts(_HOST_END_SECONDS):
            return True
    except TimeoutError:
        return False
