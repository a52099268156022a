"""One runtime's folder: its name, its record and its lock."""

import errno
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from deephost.store.errors import locked, unreadable
from deephost.store.record import RuntimeRecord
from deephost.system.descriptors import close_after_fork
from deephost.system.files import hold_lock, replace_file, try_lock
from deephost.types.layout import HOST_LOG, LOCK_FILE
from deephost.workspace.copies import remove_folder

RECORD_FILE = "runtime.json"


def temporary_folder(artifacts: Path) -> Path:
    """Where a runtime is while it is being made or removed, so that it comes and goes whole."""
    return artifacts / f"tmp-{secrets.token_hex(8)}"


class RuntimeFolder:
    """Locks a runtime's working folder, and reads and changes its record."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.runtime_id = path.name

    def read_record(self) -> RuntimeRecord:
        with self.reading():
            return RuntimeRecord.decode((self.path / RECORD_FILE).read_bytes())

    def change_record(self, changes: Callable[[RuntimeRecord], dict[str, Any]]) -> RuntimeRecord:
        """Update the record. Any process may change labels, so this locks the folder and needs no ownership."""
        with hold_lock(self.path):
            record = self.read_record()
            changed = record.model_copy(update=changes(record))
            if changed != record:
                replace_file(self.path / RECORD_FILE, changed.encode())
            return changed

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Turn a failure to read the folder into `state_unreadable`."""
        try:
            yield
        except (OSError, ValueError) as error:
            raise unreadable(self.path, str(error).splitlines()[0]) from None

    def lock(self) -> IO[bytes]:
        """Take the owner's lock, or raise `runtime_locked`. Closing the returned file releases it."""
        file = close_after_fork((self.path / LOCK_FILE).open("ab", buffering=0))
        # Wait briefly, as `is_open` elsewhere holds the lock for an instant. The last owner may also have
        # removed the folder meanwhile.
        if try_lock(file, 0.1) and self.is_locked_by(file):
            return file
        file.close()
        raise locked(self.runtime_id)

    def is_locked_by(self, file: IO[bytes]) -> bool:
        """Whether `file` is still this folder's lock file. It is not once the folder is deleted or replaced."""
        try:
            return not file.closed and os.path.samestat(
                os.fstat(file.fileno()), os.stat(self.path / LOCK_FILE)
            )
        except FileNotFoundError:
            return False

    def exclude_hosts(self, timeout: float) -> AbstractContextManager[None]:
        """Wait for any host to end, and keep new ones out during a block. Raises `TimeoutError`.

        A host's keeper locks the log for as long as the host lives.
        """
        log = self.path / HOST_LOG
        log.open("ab").close()
        return hold_lock(log, timeout)

    def is_open(self) -> bool:
        try:
            with (self.path / LOCK_FILE).open("rb") as file:
                return not try_lock(file, shared=True)
        except OSError:
            return False

    def delete(self) -> None:
        """Delete the folder. It is renamed first, so that a partly deleted one is never used."""
        self.path.rename(self._remains)
        self.delete_remains()

    def delete_remains(self) -> None:
        """Finish a `delete`, which a crash may have cut short."""
        with suppress(FileNotFoundError), hold_lock(self._remains):
            remove_folder(self._remains)
            if self._remains.exists():
                raise OSError(errno.ENOTEMPTY, f"some files in {self._remains} cannot be deleted")

    @property
    def _remains(self) -> Path:
        return self.path.with_name(self.runtime_id.replace("runtime-", "tmp-"))
