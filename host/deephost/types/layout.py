"""The names inside a runtime's working folder, which the store, the host and the workspace code share."""

from pathlib import Path

LOCK_FILE = "lock"
HOST_LOG = "host.log"

WORKSPACE_FOLDER = "workspace"
"""The runtime's own workspace, used when the config names none."""
TURNS_FOLDER = "turns"
"""One subfolder for each turn, with its file changes and artifacts."""
KEPT_FOLDER = "kept"
"""Files that rewinds took out of the workspace."""
SCRATCH_FOLDER = "scratch"
"""Temporary files of the running host."""
OFFLOAD_FOLDER = "offload"
"""Tool results and history that were too large for the model's context."""
BLOBS_FOLDER = "blobs"
"""Attachments, each named by its SHA-256."""


def turn_path(number: int | str) -> str:
    """Return a turn's folder, relative to the runtime's."""
    return f"{TURNS_FOLDER}/{number}"


def turn_folder(runtime_folder: Path, number: int) -> Path:
    return runtime_folder / turn_path(number)
