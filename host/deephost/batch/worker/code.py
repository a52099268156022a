"""Collect the user's modules that a config names, to hash them and send them to workers."""

from contextlib import suppress
from pathlib import Path

from deephost.sdk import own_files
from deephost.types.reports import RunPlan


class Code:
    """The source of the user's modules, by relative path."""

    def __init__(self, plan: RunPlan) -> None:
        self._originals = own_files(plan)
        self.files = {path: file.read_bytes() for path, file in self._originals.items()}

    def install(self, folder: Path) -> Path | None:
        """Write the modules to `folder`, and return it.

        Returns None if this machine has the originals, which are preferred because their data files lie
        beside them.
        """
        with suppress(OSError):
            if all(file.read_bytes() == self.files[path] for path, file in self._originals.items()):
                return None
        for path, content in self.files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(content)
        return folder
