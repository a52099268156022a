"""Expands `${NAME}` in config values, the same way in every value that may hold a secret."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

_VARIABLE = re.compile(
    r"\$(?P<escaped>\$\{|(?<![A-Za-z0-9]\$)\$(?=[A-Z_]))"
    r"|\$\{(?:env:)?(?P<braced>[A-Za-z_]\w*|/)(?::-(?P<default>(?:\$\{[^{}]*\}|[^{}])*))?\}"
    # Without braces, only a name in capitals that starts a word, so that "pa$$word" and "a$B" stay as they are.
    r"|(?<![A-Za-z0-9$])\$(?P<bare>[A-Z_][A-Z0-9_]*)\b"
)
# Matches only up to the end of the name: what follows may be a default, and so a secret.
_OTHER_FORM = re.compile(r"\$\{+ *[\w.]*(?::[A-Za-z][\w.-]*)?(?: *\}+)?|\{env:\w+\}")
# Of those, the ones that no shell understands either.
_NOT_SHELL_SYNTAX = re.compile(r"\$\{(\{|\w+\.)|\{env:")
# Only as a word or the start of a path, so that percent-encoding and SQL's '%TEXT%' stay as they are.
_WINDOWS_FORM = re.compile(r"(?<![^\s=])%[A-Z_][A-Z0-9_]{2,}%(?![^\s/\\])")
_EDITOR_VARIABLE = re.compile(r"\$\{(input|command|config|workspaceFolder):[^-{}][^{}]*\}")


def variables_in(text: str, *, bare: bool = True) -> list[str]:
    """Return the names of the variables that `text` requires, which are those without a default."""
    names = []
    for match in _VARIABLE.finditer(text):
        name = match["braced"] or (match["bare"] if bare else None)
        if name and match["default"] is None:
            names.append(name)
    return names


def all_variables_in(text: str) -> list[str]:
    """Return every variable's name in `text`, including those with a default and those inside one."""
    names = []
    for match in _VARIABLE.finditer(text):
        name = match["braced"] or match["bare"]
        if name:
            names.append(name)
        names += all_variables_in(match["default"] or "")
    return names


def with_braces(text: str) -> str:
    """Write each `$NAME` so that it is expanded in a script too, and stays as it is if it is not set."""
    return _VARIABLE.sub(
        lambda match: f"${{{match['bare']}:-{match[0]}}}" if match["bare"] else match[0], text
    )


def expand_variables(text: str, environ: Mapping[str, str], *, bare: bool = True) -> str:
    """Replace `${NAME}`, `${env:NAME}`, `${NAME:-default}` and, if `bare`, `$NAME`.

    `$$` in front of one gives a plain `$`. A variable that is not set stays as written; `variable_fault` names it.
    """

    def value(match: re.Match[str]) -> str:
        if match["escaped"]:
            return match["escaped"] if bare or match["escaped"] == "${" else match[0]
        if match["default"] is not None:
            return environ.get(match["braced"]) or expand_variables(match["default"], environ, bare=bare)
        if match["bare"] and not bare:
            return match[0]
        return environ.get(match["braced"] or match["bare"], match[0])

    return _VARIABLE.sub(value, text)


def expand_values(value: Any, environ: Mapping[str, str]) -> Any:
    """Copy a JSON value, with the variables in all its texts expanded."""
    if isinstance(value, dict):
        return {key: expand_values(item, environ) for key, item in value.items()}
    if isinstance(value, list):
        return [expand_values(item, environ) for item in value]
    return expand_variables(value, environ) if isinstance(value, str) else value


def variable_fault(text: str, environ: Mapping[str, str], *, in_script: bool = False) -> str | None:
    """Say why `text` cannot be expanded, if it cannot.

    With `in_script`, it may be a shell script, to which `$NAME`, an unknown `${name}` and `${x%y}` are left.
    """
    editor_variable = _EDITOR_VARIABLE.search(text)
    if editor_variable:
        return f"only an editor can fill in {editor_variable[0]}; write ${{env:NAME}} and set that variable"
    windows_form = _WINDOWS_FORM.search(text)
    if windows_form:
        return f"the form {windows_form[0]:.60} is not understood; write ${{NAME}}"
    for form in _other_forms(text):
        # Between backticks it is a JavaScript template.
        if not in_script or (_NOT_SHELL_SYNTAX.match(form) and "`" not in text):
            return f"the form {form:.60} is not understood; write ${{NAME}}, or $${{ for a plain ${{"
    for match in _VARIABLE.finditer(text):
        name = match["braced"] or (None if in_script else match["bare"])
        if name is None or environ.get(name):
            continue
        if match["default"] is not None:
            fault = variable_fault(match["default"], environ, in_script=True)
            if fault:
                return fault
        elif name not in environ and (name.isupper() or not in_script):
            return f"the variable {name} is not set"
    return None


def _other_forms(text: str) -> Iterator[str]:
    """Yield the parts of `text` that look like variables in another program's syntax."""
    for match in _OTHER_FORM.finditer(_VARIABLE.sub(" ", text)):
        yield match[0].rstrip()
