"""Decodes the text files that users write."""

from json import detect_encoding


def decode_text(raw: bytes, errors: str = "strict") -> str:
    """Decode UTF-8, UTF-16 or UTF-32, as the standard library's `json.loads` does for bytes."""
    return raw.decode(detect_encoding(raw), errors)


def explain_undecodable(error: UnicodeDecodeError) -> str:
    """Return a message that names the line at which decoding failed."""
    line = error.object[: error.start].count(b"\n") + 1
    return f"line {line}: neither UTF-8 nor UTF-16; save the file as UTF-8"
