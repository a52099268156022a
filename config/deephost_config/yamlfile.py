"""Parse YAML into JSON values.

PyYAML's own loaders follow YAML 1.1, which turns `no`, `12:30`, `010` and `2026-01-02` into a boolean, numbers
and a date. Here only what JSON would read as null, a boolean or a number is one, and all else is text.
"""

import re
from typing import Any

import yaml

from deephost_config.base import WrittenFloat

MAX_VALUES = 100_000
"""Counted with aliases expanded, since a few lines of aliases can expand to billions of values."""

_TAG = "tag:yaml.org,2002:"
_PLAIN_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"0|-?[1-9][0-9]*",
    "float": r"-?((0|[1-9][0-9]*)(\.[0-9]+)?|\.[0-9]+)([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}


class _Loader(yaml.BaseLoader):
    """Tags each unquoted scalar by `_PLAIN_SCALARS`."""


for _kind, _pattern in _PLAIN_SCALARS.items():
    _Loader.add_implicit_resolver(_TAG + _kind, re.compile(rf"(?:{_pattern})\Z"), None)


def parse_yaml(text: str) -> Any:
    """Parse the text. Raises `ValueError` with the line number and the cause.

    Messages never quote the line, since it may hold a secret.
    """
    try:
        root = yaml.compose(text, _Loader)
    except yaml.MarkedYAMLError as error:
        raise ValueError(_explain(error, text)) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise ValueError(f"line {line}: a control character (U+{error.character:04X}); remove it") from None
    if root is None:
        raise ValueError("it is empty; write a YAML mapping")
    return _Converter().convert(root)


def _explain(error: yaml.MarkedYAMLError, text: str) -> str:
    mark = error.problem_mark
    assert mark
    if text.lstrip().startswith("```"):
        return "a Markdown code fence; remove the lines of backticks"
    if text.startswith("\t", mark.index):
        return f"{_position(mark)}: a tab; YAML takes only spaces here"
    if error.context and error.context_mark:
        return (
            f"{_position(mark)}: {error.problem} ({error.context}, from line {error.context_mark.line + 1})"
        )
    return f"{_position(mark)}: {error.problem}; check the indentation, and quote a value that holds ': '"


def _position(mark: Any) -> str:
    return f"line {mark.line + 1}, column {mark.column + 1}"


def _fault(node: yaml.Node, message: str) -> ValueError:
    return ValueError(f"{_position(node.start_mark)}: {message}")


class _Converter:
    """Turns nodes into values. Each alias gives a copy of its own."""

    def __init__(self) -> None:
        self._count = 0

    def convert(self, node: yaml.Node) -> Any:
        self._count += 1
        if self._count > MAX_VALUES:
            raise ValueError(f"it is over the limit of {MAX_VALUES:,} values, with its aliases written out")
        match node, node.tag.removeprefix(_TAG):
            case yaml.MappingNode(), "map":
                return self._mapping(node)
            case yaml.SequenceNode(), "seq":
                return [self.convert(item) for item in node.value]
            case yaml.ScalarNode(), "str" | "merge":
                return _text(node)
            case yaml.ScalarNode(), "null":
                return None
            case yaml.ScalarNode(), "bool":
                return node.value.lower() == "true"
            case yaml.ScalarNode(), "int":
                return int(node.value)
            case yaml.ScalarNode(), "float":
                return WrittenFloat(node.value)
        raise _fault(node, "tags are not supported; quote a text that starts with !")

    def _mapping(self, node: yaml.Node) -> dict[str, Any]:
        own: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _fault(key, "a key must be text; quote a value that starts with {")
            if key.tag == _TAG + "merge":
                inherited = self._merged(value) | inherited
            elif key.value in own:
                raise _fault(key, f"duplicate key {key.value!r:.80}; keep one of them")
            else:
                own[key.value] = self.convert(value)
        return inherited | own

    def _merged(self, node: yaml.Node) -> dict[str, Any]:
        """Return the keys that `<<` merges in. Of several mappings, the earlier one wins."""
        value = self.convert(node)
        merged: dict[str, Any] = {}
        for source in reversed(value) if isinstance(value, list) else [value]:
            if not isinstance(source, dict):
                raise _fault(node, "<< takes a mapping, or a list of them")
            merged |= source
        return merged


def _text(node: yaml.ScalarNode) -> str:
    text: str = node.value
    if node.style is None and re.fullmatch("[\u201c\u2018\u201e][^\u201c\u2018]*[\u201d\u2019\u201c]", text):
        raise _fault(node, 'curly quotes; replace them with straight ones (")')
    if node.style is None and re.match(r"[\w.-]+:\u00a0|\u00a0", text):
        raise _fault(node, "an invisible character (U+00A0); replace it with a space")
    # A character that a JSON writer gave as two \u escapes.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
