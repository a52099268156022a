"""Read the rows of a tasks file: JSON Lines or a JSON array, gzipped or not."""

import gzip
import io
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from deephost_config.errors import FabricConfigError, Fault
from deephost_config.jsonfile import duplicate_keys, first_character, parse_json
from deephost_config.text import decode_text, explain_undecodable

MAX_BYTES = 1 << 30
_GZIP_MAGIC = b"\x1f\x8b"


def read_rows(path: Path) -> Iterator[tuple[str, Any]]:
    """Yield each row's location and value. The value of a malformed row is a `Fault`."""
    try:
        text = decode_text(_read(path))
        array = parse_json(text) if first_character(text) == "[" else None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        cause = f"its gzip data is damaged or cut short ({error})"
    except OSError as error:
        cause = f"it cannot be read ({error.strerror}); check the path"
    except UnicodeDecodeError as error:
        cause = explain_undecodable(error)
    except RecursionError:
        cause = "it is nested too deeply"
    except ValueError as error:
        cause = str(error)
    else:
        if array is None:
            return _parse_lines(text)
        return ((f"task {number}", _reject_duplicate_keys(row)) for number, row in enumerate(array, 1))
    raise FabricConfigError.from_faults([Fault((), cause)], str(path))


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP_MAGIC) else file
        content = stream.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise ValueError(f"it is over the limit of {MAX_BYTES >> 20:,} MiB; split it")
    return content


def _parse_lines(text: str) -> Iterator[tuple[str, Any]]:
    # This splits at CR and LF only, unlike `splitlines`: JSON strings may hold U+2028.
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        # Files that were joined have a BOM at the start of each part.
        row = line.lstrip("\ufeff").rstrip()
        if row.strip() == "{":
            message = "each task must be one whole line, or the file one JSON array"
            yield f"line {number}", Fault((), message)
            return
        if first_character(row):
            yield f"line {number}", _parse_line(row)


def _parse_line(line: str) -> Any:
    try:
        return _reject_duplicate_keys(parse_json(line))
    except RecursionError:
        return Fault((), "it is nested too deeply")
    except ValueError as error:
        return Fault((), str(error).removeprefix("line 1, "))


def _reject_duplicate_keys(row: Any) -> Any:
    for fault in duplicate_keys(row):
        return Fault((), str(fault))
    return row
