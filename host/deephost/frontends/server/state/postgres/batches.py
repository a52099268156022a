"""Stores a run's events as rows, each of which holds consecutive frames. Every function blocks."""

import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from deephost.frontends.server.settings import Limits
from deephost.frontends.server.state.postgres.tables import PostgresTables
from deephost.frontends.server.state.records import Frame

_ROW_BYTES = 256 * 1024
_ROWS_AT_ONCE = 8
_LENGTHS = struct.Struct("!II")
# A second try, after a write whose answer was lost, may hold more frames than the first.
_WRITE = """
INSERT INTO @run_events (run_id, first, next, has_values, frames)
SELECT run_id, first, next, has_values, frames
FROM unnest(?::text[], ?::text[], ?::bigint[], ?::bigint[], ?::boolean[], %b::bytea[])
    AS _(thread_id, run_id, first, next, has_values, frames)
JOIN @threads USING (thread_id) WHERE worker = ?
ON CONFLICT (run_id, first) DO UPDATE SET (next, has_values, frames) =
    (excluded.next, excluded.has_values, excluded.frames) WHERE excluded.next > @run_events.next
"""
_READ = """
SELECT active, first, frames
FROM (SELECT EXISTS (SELECT FROM @runs JOIN @queue USING (number) WHERE run_id = ?)) AS _(active)
LEFT JOIN (SELECT * FROM @run_events WHERE run_id = ? AND next > ? ORDER BY first LIMIT ?) AS found ON true
ORDER BY first
"""
_TRIM = """
DELETE FROM @run_events WHERE run_id = ? AND first IN (
    SELECT first FROM (
        SELECT first, sum(length(frames)) OVER newer AS size, row_number() OVER newer AS place
        FROM @run_events WHERE run_id = ? WINDOW newer AS (ORDER BY first DESC)
    ) AS _ WHERE size > ? AND place > 1
)
"""
_EXPIRE = """
WITH marked AS (
    SELECT run_id, first, written_at, length(frames) AS size, max(written_at) OVER run AS last_at,
        first = max(first) OVER run AS is_last,
        run_id IN (SELECT run_id FROM @runs JOIN @queue USING (number)) AS active
    FROM @run_events WINDOW run AS (PARTITION BY run_id)
), summed AS (
    SELECT *, sum(size) OVER (ORDER BY active DESC, written_at DESC, first DESC) AS total FROM marked
)
DELETE FROM @run_events e USING summed s WHERE (e.run_id, e.first) = (s.run_id, s.first) AND (
    (NOT active AND last_at < clock_timestamp() - ?::float8 * interval '1 second')
    OR (total > ? AND NOT (active AND is_last))
)
"""


class Batch(NamedTuple):
    thread_id: str
    run_id: str
    first: int
    frames: Sequence[Frame]


def _rows_of(batch: Batch) -> Iterator[tuple[str, str, int, int, bool, bytes]]:
    first = batch.first
    has_values = False
    packed = bytearray()
    for end, frame in enumerate(batch.frames, batch.first + 1):
        name = frame.event.encode(errors="replace")
        packed += _LENGTHS.pack(len(name), len(frame.data)) + name + frame.data
        has_values |= frame.event == "values"
        if len(packed) >= _ROW_BYTES or end == batch.first + len(batch.frames):
            yield batch.thread_id, batch.run_id, first, end, has_values, bytes(packed)
            first = end
            has_values = False
            packed = bytearray()


def _frames_in(packed: bytes) -> Iterator[Frame]:
    end = 0
    while end < len(packed):
        name_length, data_length = _LENGTHS.unpack_from(packed, end)
        name_at = end + _LENGTHS.size
        data_at = name_at + name_length
        end = data_at + data_length
        yield Frame(packed[name_at:data_at].decode(), packed[data_at:end])


def write(tables: PostgresTables, batches: Sequence[Batch]) -> None:
    """Store batches, except those of threads that another replica has taken."""
    rows = [row for batch in batches for row in _rows_of(batch)]
    if rows:
        tables.rows(_WRITE, *map(list, zip(*rows, strict=True)), tables.replica)


def read(tables: PostgresTables, run_id: str, position: int) -> tuple[list[tuple[int, Frame]], bool | None]:
    """Return frames from `position` on, and whether the run is active. That is None if there may be more."""
    rows = tables.rows(_READ, run_id, run_id, position, _ROWS_AT_ONCE)
    found = {
        number: frame
        for _, first, packed in rows
        for number, frame in enumerate(_frames_in(packed or b""), first or 0)
        if number >= position
    }
    return list(found.items()), None if len(rows) == _ROWS_AT_ONCE else rows[0][0]


def end_of(tables: PostgresTables, run_id: str) -> int:
    """Return the number of a run's next frame."""
    return int(tables.rows("SELECT coalesce(max(next), 0) FROM @run_events WHERE run_id = ?", run_id)[0][0])


def newest_values(tables: PostgresTables, run_id: str) -> bytes | None:
    sql = "SELECT frames FROM @run_events WHERE run_id = ? AND has_values ORDER BY first DESC LIMIT 1"
    frames = [frame for (packed,) in tables.rows(sql, run_id) for frame in _frames_in(packed)]
    return next((frame.data for frame in reversed(frames) if frame.event == "values"), None)


def trim(tables: PostgresTables, run_id: str, limits: Limits) -> None:
    """Delete a run's oldest rows that are over its limit."""
    tables.rows(_TRIM, run_id, run_id, limits.event_bytes_per_run)


def expire(tables: PostgresTables, limits: Limits) -> None:
    """Delete expired rows, and those over the total limit. Those of ended runs go first."""
    tables.rows(_EXPIRE, limits.event_seconds, limits.event_bytes)
