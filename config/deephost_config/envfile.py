"""Parses a file of `NAME=value` lines. Error messages never quote the file, since it may hold secrets."""

import io
import re
from collections.abc import Mapping

from deephost_config.jsonfile import CURLY_QUOTES
from deephost_config.variables import expand_variables

_NAME = re.compile(r"[A-Za-z_][\w.-]*", re.ASCII)


def parse_env_file(text: str, environ: Mapping[str, str]) -> dict[str, str]:
    """Return the file's variables. Raises `ValueError` for a bad line, which dotenv itself would skip.

    Values are taken as written. Outside single quotes, a `${NAME}` that `environ` or an earlier line sets is expanded.
    """
    from dotenv.parser import parse_stream  # Few runs need it.

    variables: dict[str, str] = {}
    for binding in parse_stream(io.StringIO(text, newline=None)):
        source = binding.original.string
        name = binding.key
        value = binding.value
        line = binding.original.line + source.removesuffix(source.lstrip()).count("\n")
        if name is None and not binding.error:
            continue
        if name is None or value is None or "\0" in value or not _NAME.fullmatch(name):
            raise ValueError(f"line {line}: write NAME=value, and close any quote")
        if value.startswith(tuple(CURLY_QUOTES)):
            raise ValueError(f'line {line}: curly quotes; replace them with straight ones (")')
        in_single_quotes = source.partition("=")[2].lstrip().startswith("'")
        if "${" in value and not in_single_quotes:
            value = expand_variables(value, {**variables, **environ}, bare=False)
        variables[name] = value
    return variables
