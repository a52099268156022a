"""Reads a file as text and as lines, for `read_file`, `grep` and the tools that change files.

A file is UTF-8 unless its byte order mark declares another encoding. A byte that does not decode is kept as a
lone surrogate, so that it is written back unchanged.
"""

from __future__ import annotations

import codecs
import errno
import os
import re
import stat
from collections.abc import Iterator
from typing import BinaryIO

# A longer line counts as several, since a model is shown at most 80,000 characters at once.
MAX_LINE = 60_000
_HEAD_BYTES = 8192
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_CONTROLS = bytes([*range(8), *range(14, 27)])
REPLACEMENT = "\ufffd"
SURROGATE = re.compile("[\ud800-\udfff]")
_BREAKS = " \t,;\"'<>"


def open_regular(path: str, flags: int = os.O_RDONLY) -> BinaryIO:
    """Open a regular file. Raises `OSError` for a folder, a pipe or a device."""
    # Opening a named pipe would otherwise wait for its other end.
    descriptor = os.open(path, flags | os.O_NONBLOCK)
    mode = os.fstat(descriptor).st_mode
    if stat.S_ISREG(mode):
        return open(descriptor, "r+b" if flags else "rb")
    os.close(descriptor)
    if stat.S_ISDIR(mode):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    raise OSError(errno.EINVAL, "it is not a regular file")


class Text:
    """An open file, decoded to characters that encode back to the same bytes."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        head = file.read(_HEAD_BYTES)
        self.mark = next((mark for mark in _BYTE_ORDER_MARKS if head.startswith(mark)), b"")
        self.encoding = _BYTE_ORDER_MARKS.get(self.mark, "utf-8")
        self.errors = "surrogateescape" if self.encoding == "utf-8" else "surrogatepass"
        self.binary = self.encoding == "utf-8" and _is_binary(head)
        self.rest = b""
        """Once `chunks` has ended: what follows the last whole character of a UTF-16 file that was cut."""

    def chunks(self, size: int) -> Iterator[str]:
        """Yield the text from its start, decoding `size` bytes at a time."""
        self._file.seek(len(self.mark))
        decoder = codecs.getincrementaldecoder(self.encoding)(self.errors)
        while data := self._file.read(size):
            yield decoder.decode(data)
        self.rest = b"" if self.encoding == "utf-8" else decoder.getstate()[0]
        yield "" if self.rest else decoder.decode(b"", True)

    def blocks(self) -> Iterator[str]:
        """Yield the text in blocks of whole lines. A part of a long line, or an unfinished last line, comes
        alone.
        """
        buffer = ""
        for chunk in self.chunks(1 << 16):
            buffer += chunk
            while cut := _block_length(buffer):
                yield buffer[:cut]
                buffer = buffer[cut:]
        if buffer:
            yield buffer


def _is_binary(head: bytes) -> bool:
    """Whether a file's first bytes are binary. One stray NUL, as in some exports and logs, is not enough."""
    if b"\0" not in head:
        return False
    controls = len(head) - len(head.translate(None, _CONTROLS))
    return controls > max(len(head) // 100, 1)


def _block_length(buffer: str) -> int:
    """Return the length of the next block, or 0 if more text is needed to tell."""
    whole_lines = buffer.rfind("\n", 0, MAX_LINE + 1) + 1
    if whole_lines or len(buffer) <= MAX_LINE:
        return whole_lines
    return break_before(buffer, MAX_LINE)


def break_before(text: str, position: int) -> int:
    """Return a place to cut at or before `position`.

    It is between words if possible, as a secret that is cut in two would no longer be recognized.
    """
    return max(text.rfind(mark, max(position - 500, 0), position) for mark in _BREAKS) + 1 or position


def shown(text: str) -> str:
    """Text as the model sees it, with U+FFFD for each byte that did not decode."""
    return text if text.isascii() else SURROGATE.sub(REPLACEMENT, text)


def shown_path(path: str) -> str:
    """A path as the model sees it. A byte that is not UTF-8 is written like `%E9`, so that names stay distinct."""
    if path.isascii():
        return path
    return SURROGATE.sub(lambda found: f"%{ord(found[0]) & 0xFF:02X}", path)


def count_lines(block: str) -> int:
    return block.count("\n") or 1


def lines_of(block: str) -> list[str]:
    """Split a block into lines at LF or CRLF, as `grep -n` does. A lone CR or a form feed ends no line."""
    return block.replace("\r\n", "\n").split("\n")[: count_lines(block)]
