"""Refuse to run code that an agent could rewrite. A host has the API keys and no sandbox."""

import sys
import sysconfig
from collections.abc import Sequence
from functools import lru_cache
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from deephost.resolve.extensions.locations import own_files
from deephost.resolve.paths import steps
from deephost.types.reports import RunPlan, resolve

OWN_PACKAGES = ("deephost", "deephost_adapter", "deephost_config")


class RewritableCode(ImportError):
    """An import was refused. It is an `ImportError`, so a library's optional import just fails."""


def is_library(file: str) -> bool:
    """Whether it is part of Python, or of a package that is installed for it."""
    return f"{file}/".startswith(_library_folders(tuple(sys.path)))


@lru_cache(maxsize=1)  # A host asks about each of its thousands of modules.
def _library_folders(import_path: tuple[str, ...]) -> tuple[str, ...]:
    folders = [folder for folder in import_path if Path(folder).name in ("site-packages", "dist-packages")]
    return tuple(f"{Path(folder)}/" for folder in (sysconfig.get_path("stdlib"), *folders))


class _SourceOnlyLoader(SourceFileLoader):
    """Neither reads nor writes cached bytecode, which the agent could replace."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


class Rewritable:
    """Knows which paths the agent can write. It also serves as the import hook that refuses them."""

    def __init__(self, plan: RunPlan) -> None:
        paths = plan.config.environment.settings.get("writable_paths")
        self._locations = {
            resolve(plan.base_dir, path): f"the writable path {path}"
            for path in (paths if isinstance(paths, list) else ())
            if isinstance(path, str)
        }
        if plan.workspace:
            self._locations[plan.workspace] = "the workspace"
        self._artifacts = plan.artifacts
        # A graph's project is often the workspace. The files that it imports are protected paths there.
        self._has_graph = bool(plan.config.extensions.graph)
        files = own_files(plan).values() if self._has_graph else ()
        self._protected = {file.resolve() for file in files}

    def fault(self, path: str) -> str | None:
        """Return an error message if the agent could rewrite `path`, or a symlink on the way to it."""
        for step in steps(Path(path).absolute()):
            names = [name for place, name in self._locations.items() if step.is_relative_to(place)]
            if (
                step.is_relative_to(self._artifacts)
                and "workspace" in step.relative_to(self._artifacts).parts
            ):
                names.append("a runtime's own workspace")
            if names:
                return (
                    f"{path} lies in {names[0]}, so the agent could rewrite code that runs on this machine."
                )
        return None

    def fault_of_module(self, spec: ModuleSpec) -> str | None:
        fault = next(filter(None, map(self.fault, locations_of(spec))), None)
        if not fault or not self._has_graph:
            return fault
        if not spec.has_location or Path(spec.origin or "").resolve() in self._protected:
            return None
        return f"{fault} Name it in an import statement of the graph's code, and it is protected."

    def refuse_imports(self) -> None:
        """Install the import hook for good, as a function may import a module long after the start."""
        if not any(isinstance(finder, Rewritable) for finder in sys.meta_path):
            sys.meta_path.insert(0, self)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        # The host cannot run without deephost and its libraries, wherever they are installed.
        if not spec or name.partition(".")[0] in OWN_PACKAGES or any(map(is_library, locations_of(spec))):
            return spec
        fault = self.fault_of_module(spec)
        if fault:
            raise RewritableCode(fault, name=name)
        if spec.has_location and spec.origin and self.fault(spec.origin):
            spec.loader = _SourceOnlyLoader(name, spec.origin)
        return spec


def locations_of(spec: ModuleSpec) -> list[str]:
    """Return a module's file, or the folders of a namespace package."""
    return [spec.origin] if spec.has_location and spec.origin else list(spec.submodule_search_locations or ())
