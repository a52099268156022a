"""Find the files of the user's modules, and of all that they import, without running any."""

import ast
import os
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path


def imported_files(modules: Iterable[str], folders: list[Path]) -> dict[str, Path]:
    """Return the files that importing `modules` loads from `folders`, by their paths within those."""
    waiting = list(modules)
    found: dict[str, Path] = {}
    while waiting:
        for path, file in files_of(waiting.pop(), folders):
            if path not in found:
                found[path] = file
                waiting += _imports(file, path.split("/")[:-1])
    return found


def possible_files(modules: Iterable[str], folders: list[Path]) -> set[Path]:
    """Return those files, and each path at which a new file would be imported in place of one, or beside them."""
    names = set(modules)
    for path, file in imported_files(names, folders).items():
        names.update(_imports(file, path.split("/")[:-1]))
    stems = {folder / stem for name in names for stem in _stems(name) for folder in folders}
    reachable = [stem for stem in stems if stem.parent.is_dir()]
    return {file for stem in reachable for file in (stem / "__init__.py", Path(f"{stem}.py"))}


def _stems(module: str) -> list[str]:
    """Return the paths, without a suffix, of a module's parent packages and of itself."""
    parts = module.split(".")
    return ["/".join(parts[:length]) for length in range(1, len(parts) + 1)]


def files_of(module: str, folders: list[Path]) -> Iterator[tuple[str, Path]]:
    """Yield the files of a module and of its parent packages."""
    for stem in _stems(module):
        choices = (
            (path, folder / path) for folder in folders for path in (f"{stem}/__init__.py", f"{stem}.py")
        )
        first = next((choice for choice in choices if os.path.isfile(choice[1])), None)
        if first:
            yield first


def _imports(file: Path, package: list[str]) -> Iterator[str]:
    """Yield the names that a file imports."""
    for statement in _import_statements(file.read_bytes()):
        yield from names_imported_by(statement, package)


@lru_cache(maxsize=512)  # A start asks about each file many times.
def _import_statements(source: bytes) -> list[ast.Import | ast.ImportFrom]:
    try:
        return [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Import | ast.ImportFrom)]
    except (SyntaxError, ValueError):  # The host names such a fault, with its line.
        return []


def names_imported_by(statement: ast.Import | ast.ImportFrom, package: list[str]) -> list[str]:
    """Return the full names of the modules or members that a statement in `package` imports."""
    if isinstance(statement, ast.Import):
        return [alias.name for alias in statement.names]
    start = package[: len(package) - statement.level + 1] if statement.level else []
    return [".".join(filter(None, [*start, statement.module, alias.name])) for alias in statement.names]
