"""Find the files of the user's modules, and of all that they import, without running any."""

import ast
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path


def imported_files(modules: Iterable[str], folders: list[Path]) -> dict[str, Path]:
    """Return the files that importing `modules` loads from `folders`, by their paths within those."""
    waiting = list(modules)
    found: dict[str, Path] = {}
    while waiting:
        for path, file in _files_of(waiting.pop(), folders):
            if path not in found:
                found[path] = file
                waiting += _imports(file, path.split("/")[:-1])
    return found


def _files_of(module: str, folders: list[Path]) -> Iterator[tuple[str, Path]]:
    """Yield the files of a module and of its parent packages."""
    parts = module.split(".")
    for stem in ("/".join(parts[:length]) for length in range(1, len(parts) + 1)):
        choices = (
            (path, folder / path) for folder in folders for path in (f"{stem}/__init__.py", f"{stem}.py")
        )
        first = next((choice for choice in choices if os.path.isfile(choice[1])), None)
        if first:
            yield first


def _imports(file: Path, package: list[str]) -> Iterator[str]:
    """Yield the names that a file imports."""
    with suppress(SyntaxError, ValueError):  # The host names such a fault, with its line.
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                start = package[: len(package) - node.level + 1] if node.level else []
                yield from (".".join(filter(None, [*start, node.module, alias.name])) for alias in node.names)
