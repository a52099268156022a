"""Text that reaches a command as bytes, however an editor or a shell saved it."""

import sys

from deephost.frontends.cli.errors import CommandError
from deephost_config.text import decode_text, explain_undecodable

# Beyond the SDK's limit on an input, in any encoding. It keeps an endless pipe from filling the memory.
_MAX_BYTES = 64 * 1024 * 1024


def decode(raw: bytes, source: str) -> str:
    try:
        return decode_text(raw)
    except UnicodeDecodeError as error:
        raise CommandError(f"{source}, {explain_undecodable(error)}.") from None


def read_stdin() -> str:
    """Empty unless something is piped in."""
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    raw = sys.stdin.buffer.read(_MAX_BYTES)
    if len(raw) == _MAX_BYTES:
        raise CommandError(
            "The input is over the limit of 16 MiB. Put it in a file of the workspace and name that."
        )
    return decode(raw, "The input")
