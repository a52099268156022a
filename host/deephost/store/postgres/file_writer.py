"""Write stored files into a folder. Nothing else may be using that folder."""

import os
import stat
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

from deephost.store.postgres.files import BATCH_BYTES, File, Piece
from deephost.types.errors import StorageError
from deephost.workspace import files, tree
from deephost.workspace.copies import remove_folder
from deephost.workspace.files import CHANGED_NS, MODE

Fetch = Callable[[list[bytes]], Mapping[bytes, bytes]]
_MAX_BATCH_PIECES = 2000


def write_files(root: Path, stored: Mapping[str, File], fetch: Fetch, may_keep: Container[str] = ()) -> None:
    """Write the `stored` files, parents first. One in `may_keep` is skipped if its mode, size and time match."""
    wanted = {}
    for path, file in stored.items():
        if stat.S_ISDIR(file.mode):
            _write_folder(root, path, file)
        elif _clear_path(root, path, file, path in may_keep):
            wanted[path] = file
    contents = _contents([piece for file in wanted.values() for piece in file.pieces], fetch)
    for path, file in wanted.items():
        pieces = islice(contents, len(file.pieces))
        # Build tools go by the time.
        tree.write_entry(
            str(root), path, file.mode & ~tree.SPECIAL_BITS, pieces, modified_ns=file.modified_ns
        )


def write_view(root: Path, stored: Mapping[str, File], fetch: Fetch, max_bytes: int | None) -> None:
    """Write files for reading. One over `max_bytes` gets its size but not its content."""
    hollow = {
        path: file._replace(mode=stat.S_IFREG | 0o600, pieces=())
        for path, file in stored.items()
        if max_bytes is not None and stat.S_ISREG(file.mode) and file.size > max_bytes
    }
    write_files(root, {**stored, **hollow}, fetch)
    for path in hollow:
        os.truncate(root / path, stored[path].size)


def set_folder_modes(root: Path, stored: Mapping[str, File]) -> None:
    """Apply the folders' permissions. This comes last, as a folder may be read-only."""
    for path, file in reversed(list(stored.items())):
        if stat.S_ISDIR(file.mode) and ~file.mode & stat.S_IRWXU:
            tree.set_folder_mode(str(root), path, file.mode & ~tree.SPECIAL_BITS)


def remove(path: str) -> None:
    with suppress(FileNotFoundError, NotADirectoryError):
        if stat.S_ISDIR(os.lstat(path).st_mode):
            os.chmod(path, 0o700)
            remove_folder(Path(path))
        else:
            os.unlink(path)


def _write_folder(root: Path, path: str, file: File) -> None:
    found = files.stamp_of(str(root), path)
    if found and not stat.S_ISDIR(found[MODE]):
        remove(f"{root}/{path}")
    tree.write_entry(str(root), path, file.mode & ~tree.SPECIAL_BITS)


def _clear_path(root: Path, path: str, file: File, may_keep: bool) -> bool:
    """Remove what is at a file's path. Returns False, and leaves it, if it is that file already."""
    found = files.stamp_of(str(root), path)
    if found is None:
        return True
    if may_keep and found[:CHANGED_NS] == (file.mode, file.size, file.modified_ns):
        return False
    remove(f"{root}/{path}")
    return True


def _contents(pieces: list[Piece], fetch: Fetch) -> Iterator[bytes]:
    """Yield the bytes of each piece, fetched in batches."""
    batch = []
    size = 0
    for number, piece in enumerate(pieces, 1):
        batch.append(piece.digest)
        size += piece.size
        if size >= BATCH_BYTES or len(batch) >= _MAX_BATCH_PIECES or number == len(pieces):
            fetched = fetch(batch)
            if not fetched.keys() >= set(batch):
                raise StorageError("The runtime's files changed while they were being read.")
            yield from (fetched[digest] for digest in batch)
            batch = []
            size = 0
