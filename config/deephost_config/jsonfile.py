"""Parses JSON with comments and trailing commas, and explains syntax errors."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from deephost_config.errors import Fault

CURLY_QUOTES = "\u201c\u201d\u2018\u2019\u201e\u00ab\u00bb"
_STRING = r'"(?:\\.|[^"\\\n]++)*+"?'
_ONE_COMMENT = r"//[^\r\n]*|/\*[\s\S]*?(?:\*/|\Z)"
_COMMENT = re.compile(rf"({_STRING})|{_ONE_COMMENT}")
_BLANKS_AND_COMMENTS = re.compile(rf"(?:\s+|{_ONE_COMMENT})*+")
_TRAILING_COMMA = re.compile(rf"({_STRING})|,(?=\s*[]}}])")


class _Object(dict[str, Any]):
    """A JSON object that remembers which keys it was given twice."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.repeated = [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]


def parse_json(text: str) -> Any:
    """Parse the text. Raises `ValueError` with the line and the cause.

    Pass the result to `duplicate_keys` to find repeated keys.
    """
    try:
        return json.loads(_plain_json(text), object_pairs_hook=_Object)
    except json.JSONDecodeError as error:
        raise ValueError(_explain(error)) from None


def first_character(text: str) -> str:
    """Return the first character outside whitespace and comments, or an empty string."""
    skipped = _BLANKS_AND_COMMENTS.match(text)
    assert skipped
    return text[skipped.end() : skipped.end() + 1]


def _plain_json(text: str) -> str:
    """Replace comments and trailing commas with spaces, which keeps error positions correct."""
    for pattern in (_COMMENT, _TRAILING_COMMA):
        text = pattern.sub(lambda match: match[1] or re.sub(r"[^\n]", " ", match[0]), text)
    return text


def _explain(error: json.JSONDecodeError) -> str:
    position, cause = _cause(error)
    at = json.JSONDecodeError(cause, error.doc, position)
    return f"line {at.lineno}, column {at.colno}: {cause}"


def _cause(error: json.JSONDecodeError) -> tuple[int, str]:
    """Return the position of a syntax error and its most likely cause."""
    text = error.doc
    at = error.pos
    rest = text[at:]
    if not text.strip():
        return 0, "it is empty; write a JSON object"
    if error.msg.startswith("Invalid control"):
        line_start = text.rfind("\n", 0, at) + 1
        if any(quote in text[line_start:at] for quote in CURLY_QUOTES):
            return at, 'the string does not end on this line; replace curly quotes with straight ones (")'
        return at, "a line break or tab inside a string; close the string, or write \\n or \\t"
    if error.msg.startswith("Invalid \\"):
        return at, "a lone backslash inside a string; write \\\\ or use / in paths"
    if rest.startswith("#"):
        return at, "a comment in JSON starts with //; for YAML, end the file's name in .yaml"
    if not text[:at].strip() and re.match(r"---|[\w$-]+:\s", rest):
        return at, "this is not JSON; if it is a config in YAML, end the file's name in .yaml"
    if rest.startswith("```"):
        return at, "a Markdown code fence; remove the lines of backticks"
    if not rest:
        return at, "the text ends too early; a closing } or ] is missing"
    if rest[0] in CURLY_QUOTES:
        return at, 'curly quotes; replace them with straight ones (")'
    if rest[0] == "'":
        return at, 'single quotes; JSON needs double ones (")'
    if rest.startswith(("True", "False", "None")):
        return at, "a Python constant; JSON spells them true, false and null"
    if not rest[0].isprintable():
        return at, f"an invisible character (U+{ord(rest[0]):04X}); replace it with a space"
    return at, error.msg.removesuffix(" at").lower()


def duplicate_keys(value: Any, path: tuple[str | int, ...] = ()) -> Iterator[Fault]:
    """Yield a fault for each repeated key in a value from `parse_json`."""
    if isinstance(value, _Object):
        yield from (Fault((*path, key), "duplicate key; keep one of them") for key in value.repeated)
        for key, item in value.items():
            yield from duplicate_keys(item, (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from duplicate_keys(item, (*path, index))
