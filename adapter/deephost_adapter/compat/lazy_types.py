"""Speeds up a start by not loading the parts of libraries that a run seldom uses.

Each of `PACKAGES` has an `__init__` that imports dozens or hundreds of classes. An import hook loads those on
first access. A package whose `__init__` holds anything but `from module import Name`, a docstring and
`__all__` is loaded as usual.
"""

import ast
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

from pydantic import BaseModel

PACKAGES = (
    "langchain.agents.middleware",
    "langchain_openai",
    "langsmith.types",
    "openai.types",
    "openai.types.chat",
    "openai.types.responses",
    "openai.types.shared",
    "openai.types.shared_params",
)
_PART_IN_USE = {"langchain_openai": "langchain_openai.chat_models"}


def load_types_lazily() -> None:
    """Install the import hook, block httpx's command line, and defer the building of LangSmith's models."""
    sys.meta_path.insert(0, _Finder())
    # httpx loads its command line, with rich and click, unless that import fails.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    _import_with_deferred_models("langsmith.schemas")


def _import_with_deferred_models(name: str) -> None:
    """Import a module so that each of its pydantic models compiles its validator on first use."""
    original_config = BaseModel.model_config
    BaseModel.model_config = {**original_config, "defer_build": True}
    try:
        import_module(name)
    finally:
        BaseModel.model_config = original_config


def load_feature(name: str) -> None:
    """Import a module. If it is a lazy package, also load all of it that a host may need."""
    module = import_module(_PART_IN_USE.get(name, name))
    if module.__name__ in PACKAGES:
        for export in dir(module):
            getattr(module, export)


def exports_of(source: ast.Module) -> dict[str, tuple[str, str]] | None:
    """Map each name that `source` imports to its module and original name. None if it does anything else."""
    exports = {}
    for statement in source.body:
        match statement:
            case ast.ImportFrom(module="__future__") | ast.Expr(value=ast.Constant()):
                pass
            case ast.Assign(targets=[ast.Name(id="__all__")], value=ast.List()):
                pass
            case ast.ImportFrom(module=str(module), level=0 | 1 as dots, names=names) if names[0].name != "*":
                source_module = "." * dots + module
                exports.update({name.asname or name.name: (source_module, name.name) for name in names})
            case _:
                return None
    return exports


class _Finder:
    """Has `_Loader` load the packages in `PACKAGES`."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in PACKAGES else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path)
        return spec


class _Loader(SourceFileLoader):
    """Runs a package's `__init__` with its imports replaced by a module `__getattr__`."""

    def exec_module(self, module: ModuleType) -> None:
        source = ast.parse(self.get_data(self.path))
        exports = exports_of(source)
        if exports is None:
            return super().exec_module(module)

        def load(name: str) -> Any:
            if name in exports:
                source_module, original = exports[name]
                vars(module)[name] = getattr(import_module(source_module, self.name), original)
            elif PathFinder.find_spec(name, module.__path__):
                import_module(f"{self.name}.{name}")
            else:
                raise AttributeError(f"module {self.name!r} has no attribute {name!r}")
            return vars(module)[name]

        vars(module).update(
            __getattr__=load, __all__=list(exports), __dir__=lambda: [*vars(module), *exports]
        )
        source.body = [statement for statement in source.body if not isinstance(statement, ast.ImportFrom)]
        exec(compile(source, self.path, "exec"), vars(module))
        return None
