"""Splits a shell command line into its commands, with tree-sitter's grammar for Bash."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Node

_MAX_LINE_LENGTH = 20_000
_GROUPS = ("program", "list", "pipeline", "redirected_statement", "subshell")
_OPERATORS = ("&&", "||", "|", ";", "(", ")")
_LITERALS = ("command_name", "variable_assignment", "variable_name", "=", "concatenation", "number")
_HARMLESS_REDIRECT = re.compile(rb"[12]?>&[12]|[12]?>>? */dev/null|< */dev/null")
# The grammar and the shells disagree on some backslashes and control characters, so a word may hold none.
_TEXTS = {
    "word": re.compile(rb"[^\x00-\x20\\`$]+"),
    "string": re.compile(rb'"(?:[^\\`$"]|\\[^\n])*"'),
    "raw_string": re.compile(rb"'[^']*'"),
}


class _NotPlain(Exception):
    """The line does more than run commands with literal arguments."""


def split_commands(line: str) -> list[list[str]] | None:
    """Return the words of each command in a line, with their quotes.

    Returns None if the words do not tell all that the line does, as with a substitution, a loop or a redirection
    to a file.
    """
    import tree_sitter_bash  # Only a program that asks for approvals needs these.
    from tree_sitter import Language, Parser

    if len(line) > _MAX_LINE_LENGTH:
        return None
    try:
        source = line.encode()
        root = Parser(Language(tree_sitter_bash.language())).parse(source).root_node
        if root.has_error:
            return None
        _check_gaps(source, list(root.children), 0, len(source), b" \t\n")
        return list(_commands(root, source)) or None
    except (_NotPlain, UnicodeError, RecursionError):
        return None


def _commands(node: "Node", source: bytes) -> Iterator[list[str]]:
    if node.type == "command":
        _check_gaps(source, node.children, node.start_byte, node.end_byte, b" \t")
        for word in node.children:
            _check_literal(word, source)
        yield [source[word.start_byte : word.end_byte].decode() for word in node.children]
    elif node.type in _GROUPS:
        _check_gaps(source, node.children, node.start_byte, node.end_byte, b" \t\n")
        for child in node.children:
            yield from _commands(child, source)
    elif node.type == "file_redirect":
        if not _HARMLESS_REDIRECT.fullmatch(source, node.start_byte, node.end_byte):
            raise _NotPlain
    elif node.type not in _OPERATORS:
        raise _NotPlain


def _check_literal(node: "Node", source: bytes) -> None:
    if node.type in _TEXTS:
        if not _TEXTS[node.type].fullmatch(source, node.start_byte, node.end_byte):
            raise _NotPlain
    elif node.type in _LITERALS:
        _check_gaps(source, node.children or [node], node.start_byte, node.end_byte, b"")
        for child in node.children:
            _check_literal(child, source)
    else:
        raise _NotPlain


def _check_gaps(source: bytes, nodes: "list[Node]", start: int, end: int, blanks: bytes) -> None:
    """Require that the parser skipped nothing but `blanks` around the nodes."""
    for node in nodes:
        if source[start : node.start_byte].strip(blanks):
            raise _NotPlain
        start = node.end_byte
    if source[start:end].strip(blanks):
        raise _NotPlain
