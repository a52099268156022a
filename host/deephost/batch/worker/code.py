"""Collect the user's modules that a config names, to hash them and send them to workers."""

import ast
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from deephost.types.reports import RunPlan, resolve
from deephost_config.extensions import is_reference


def _own_modules(plan: RunPlan) -> dict[str, Path]:
    """Find those modules' files, and all that they import from the same folders, without running any."""
    extensions = plan.config.extensions
    references = [*extensions.tools, *extensions.middleware, plan.config.environment.provider]
    folders = [resolve(plan.base_dir, folder) for folder in extensions.folders]
    waiting = [reference.partition(":")[0] for reference in references if is_reference(reference)]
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


class Code:
    """The source of the user's modules, by relative path."""

    def __init__(self, plan: RunPlan) -> None:
        self._originals = _own_modules(plan)
        self.files = {path: file.read_bytes() for path, file in self._originals.items()}

    def install(self, folder: Path) -> Path | None:
        """Write the modules to `folder`, and return it.

        Returns None if this machine has the originals, which are preferred because their data files lie
        beside them.
        """
        with suppress(OSError):
            if all(file.read_bytes() == self.files[path] for path, file in self._originals.items()):
                return None
        for path, content in self.files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(content)
        return folder
