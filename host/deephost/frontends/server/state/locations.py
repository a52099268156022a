"""Leads from an agent's artifacts to the folders in which servers keep its threads."""

import os
from pathlib import Path

DEFAULT_FOLDER = "server"
_LIST_FILE = "server-folders"
"""Paths relative to the artifacts folder, so that a project can move. Each ends in NUL."""


def state_folders(artifacts: Path) -> list[Path]:
    """Return every folder that may hold threads of the agents that use this artifacts folder."""
    file = artifacts / _LIST_FILE
    listed = os.fsdecode(file.read_bytes()).split("\0")[:-1] if file.is_file() else []
    return list(dict.fromkeys((artifacts / path).resolve() for path in (DEFAULT_FOLDER, *listed)))


def note_state_folder(artifacts: Path, folder: Path) -> None:
    if folder.resolve() not in state_folders(artifacts):
        path = os.path.relpath(folder.resolve(), artifacts.resolve())
        with (artifacts / _LIST_FILE).open("ab") as file:
            file.write(os.fsencode(path) + b"\0")
