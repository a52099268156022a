"""A runtime's files in Postgres. Each is a list of pieces, and a piece's bytes are kept once for all runtimes."""

import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from deephost.postgres.connection import Connection
from deephost.types.errors import StorageError

PIECE_BYTES = 4 << 20
BATCH_BYTES = 8 << 20
_BATCH_ROWS = 2000


class Piece(NamedTuple):
    size: int
    digest: bytes


class File(NamedTuple):
    """A stored file, folder or symlink. A symlink's bytes are its target."""

    mode: int
    modified_ns: int
    pieces: tuple[Piece, ...]

    @property
    def size(self) -> int:
        return sum(piece.size for piece in self.pieces)


def batches_of(rows: list[Any]) -> Iterator[list[Any]]:
    return (rows[start : start + _BATCH_ROWS] for start in range(0, len(rows), _BATCH_ROWS))


def list_all(connection: Connection, key: int) -> tuple[dict[str, File], dict[str, int]]:
    """List a runtime's files, parents first, and the runtime's version in which each was written."""
    rows = _select(connection, "runtime = %s", [key])
    return _as_files(rows), {os.fsdecode(row[0]): row[-1] for row in rows}


def list_near(connection: Connection, key: int, paths: Iterable[str]) -> dict[str, File]:
    """List the files at these paths. A final slash also asks for a folder's direct entries."""
    # In byte order a slash is followed by 0, and such a range can use the index.
    near = """runtime = %s AND path = ANY(%b::bytea[] || ARRAY(
        SELECT path FROM unnest(%b::bytea[]) AS _(folder) JOIN deephost_files ON runtime = %s
        AND path > folder || '/' AND path < folder || '0' AND position('/' IN substr(path, length(folder) + 2)) = 0
    ))"""
    names = {os.fsencode(path.removesuffix("/")): path.endswith("/") for path in paths}
    folders = [name for name, is_folder in names.items() if is_folder]
    return _as_files(_select(connection, near, [key, list(names), folders, key]))


def _select(connection: Connection, condition: str, values: list[Any]) -> list[Any]:
    columns = "path, mode, modified_ns, size, digest, version"
    query = f"SELECT {columns} FROM deephost_files WHERE {condition} ORDER BY path, piece"
    return connection.execute(query, values, binary=True).fetchall()


def _as_files(rows: list[Any]) -> dict[str, File]:
    files = {}
    for name, group in groupby(rows, itemgetter(0)):
        pieces = list(group)
        first = pieces[0]
        path = os.fsdecode(name)
        if not {"", ".", ".."}.isdisjoint(path.split("/")):
            raise StorageError(f"The stored path {path!r:.200} leads out of its runtime.")
        files[path] = File(first[1], first[2], tuple(Piece(*row[3:5]) for row in pieces if row[4]))
    return files


def put_files(
    connection: Connection, key: int, version: int, files: Mapping[str, File | None]
) -> list[bytes]:
    """Store files whose contents are stored already. None removes one. Returns the digests that may now be
    unused.
    """
    dropped: list[bytes] = []
    for paths in batches_of(list(map(os.fsencode, files))):
        query = "DELETE FROM deephost_files WHERE runtime = %s AND path = ANY(%b) RETURNING digest"
        dropped += [digest for (digest,) in connection.execute(query, [key, paths]) if digest]
    rows = [
        (os.fsencode(path), number, file.mode, file.modified_ns, *piece)
        for path, file in files.items()
        if file
        for number, piece in enumerate(file.pieces or [(0, None)])
    ]
    for batch in batches_of(rows):
        connection.execute(
            "INSERT INTO deephost_files (runtime, version, path, piece, mode, modified_ns, size, digest) SELECT "
            "%s, %s, * FROM unnest(%b::bytea[], %b::int[], %b::int[], %b::bigint[], %b::int[], %b::bytea[])",
            [key, version, *map(list, zip(*batch, strict=True))],
        )
    return dropped


def copy_files(connection: Connection, source: int, target: int, folders: list[str]) -> None:
    connection.execute(
        "INSERT INTO deephost_files SELECT %s, path, piece, mode, modified_ns, 0, size, digest "
        "FROM unnest(%b::bytea[]) AS _(folder) JOIN deephost_files ON runtime = %s "
        "AND path >= folder AND path < folder || '0' AND (path = folder OR path > folder || '/')",
        [target, list(map(os.fsencode, folders)), source],
    )


def put_contents(connection: Connection, contents: Mapping[bytes, bytes]) -> None:
    """Store the contents that the database lacks."""
    query = "SELECT digest FROM deephost_contents WHERE digest = ANY(%b)"
    present = {digest for (digest,) in connection.execute(query, [list(contents)])}
    missing = sorted(contents.keys() - present)
    if missing:  # In one order, so that two senders cannot deadlock.
        connection.execute(
            "INSERT INTO deephost_contents (digest, data) SELECT * FROM unnest(%b::bytea[], %b::bytea[]) "
            "ON CONFLICT DO NOTHING",
            [missing, [contents[digest] for digest in missing]],
        )


def get_contents(connection: Connection, digests: list[bytes]) -> dict[bytes, bytes]:
    query = "SELECT digest, data FROM deephost_contents WHERE digest = ANY(%b)"
    return dict(connection.execute(query, [digests], binary=True).fetchall())


def drop_unused(connection: Connection, digests: list[bytes] | None) -> None:
    """Delete unreferenced contents: among `digests`, or else all that failed pushes left over an hour ago."""
    among = "stored_at < now() - interval '1 hour'" if digests is None else "digest = ANY(%b)"
    connection.execute(
        f"DELETE FROM deephost_contents WHERE digest IN (SELECT digest FROM deephost_contents AS c WHERE {among} "
        "AND NOT EXISTS (SELECT FROM deephost_files WHERE digest = c.digest) FOR UPDATE SKIP LOCKED)",
        None if digests is None else [digests],
    )
