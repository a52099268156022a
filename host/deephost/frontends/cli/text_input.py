"""Reads the text that a command gets as bytes, from stdin or a file. It must be UTF-8."""

import sys

from deephost.frontends.cli.errors import CommandError

# Well above the SDK's limit on an input. It keeps an endless pipe from filling the memory.
_MAX_BYTES = 64 * 1024 * 1024


def decode(raw: bytes, source: str) -> str:
    """Decode UTF-8, with or without a byte order mark. `source` names the bytes in an error."""
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise CommandError(f"{source}, line {line}: not UTF-8; save it as UTF-8.") from None


def read_stdin() -> str:
    """Return the text that is piped in, or an empty string if stdin is a terminal or closed."""
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    raw = sys.stdin.buffer.read(_MAX_BYTES)
    if len(raw) == _MAX_BYTES:
        raise CommandError(
            "The input is over the limit of 16 MiB. Put it in a file of the workspace and name that."
        )
    text = decode(raw, "The input")
    if "\0" in text:
        raise CommandError("The input has NUL bytes, as binary data and UTF-16 do; save it as UTF-8.")
    return text
