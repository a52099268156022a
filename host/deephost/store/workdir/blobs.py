"""Where a host finds its runtime's blobs: in the runtime's folder, whichever store keeps them."""

import re
from pathlib import Path

from deephost.store.errors import storage_errors
from deephost.types.errors import StorageError

BLOBS_FOLDER = "blobs"


def blob_path(key: str) -> str:
    if not re.fullmatch("[0-9a-f]{64}", key):
        raise StorageError(f"{key!r:.80} is not the key of a blob.")
    return f"{BLOBS_FOLDER}/{key}"


def read_blob(folder: Path, key: str) -> bytes:
    with storage_errors(f"A blob of {folder.name} cannot be read"):
        return (folder / blob_path(key)).read_bytes()
