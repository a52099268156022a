"""A worker's temporary folder. What a killed worker left is swept up by the next one on that machine."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from deephost.system.descriptors import close_after_fork
from deephost.system.files import lock, try_lock
from deephost.workspace.copies import remove_folder

_PREFIX = "deephost-batch-"


class Scratch:
    """A temporary folder for the tasks' copies of the workspace.

    It is not under the artifacts folder, where git in a copy would find the user's repository.
    """

    def __init__(self) -> None:
        _sweep()
        self.path = Path(os.path.realpath(tempfile.mkdtemp(prefix=_PREFIX)))
        self._lock = close_after_fork((self.path / "locking").open("wb", buffering=0))
        lock(self._lock)
        os.rename(self.path / "locking", self.path / "lock")  # So that no sweep ever finds it unlocked.

    def close(self) -> None:
        with self._lock:
            remove_folder(self.path)


def _sweep() -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):
            if not folder.is_symlink() and folder.stat().st_uid == os.getuid():
                with (folder / "lock").open("rb") as file:
                    if try_lock(file):
                        remove_folder(folder)
