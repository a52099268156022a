"""Read and write a runtime's blobs (its attachments) in its working folder."""

import hashlib
import re
from pathlib import Path

from deephost.store.errors import storage_errors
from deephost.system.files import replace_file, sync_paths
from deephost.types.errors import StorageError
from deephost.types.layout import BLOBS_FOLDER


def blob_path(key: str) -> str:
    if not re.fullmatch("[0-9a-f]{64}", key):
        raise StorageError(f"{key!r:.80} is not the key of a blob.")
    return f"{BLOBS_FOLDER}/{key}"


def write_blob(folder: Path, data: bytes, *, sync: bool) -> str:
    """Write a blob unless it is there already, and return its key."""
    path = folder / BLOBS_FOLDER / hashlib.sha256(data).hexdigest()
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        replace_file(path, data, sync=sync)
        if sync:
            sync_paths(folder)
    return path.name


def read_blob(folder: Path, key: str) -> bytes:
    with storage_errors(f"A blob of {folder.name} cannot be read"):
        return (folder / blob_path(key)).read_bytes()
