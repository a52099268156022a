"""Where the user's code is: the folders that it is imported from, and the module of `extensions.graph`."""

import os
from pathlib import Path

from deephost.resolve.extensions.imports import imported_files
from deephost.types.reports import RunPlan
from deephost_config.extensions import is_reference


def import_folders(plan: RunPlan) -> list[str]:
    """Return the extension folders with symlinks unresolved, as the agent may be able to change one."""
    root = [str(_root_of(plan))] if graph_file(plan) else []
    return list(dict.fromkeys([*root, *map(str, _configured_folders(plan))]))


def graph_file(plan: RunPlan) -> Path | None:
    """Return the graph's file, if `extensions.graph` names it by its path."""
    name = (plan.config.extensions.graph or "").rpartition(":")[0]
    return _from_base(plan, name) if name.endswith(".py") else None


def graph_module(plan: RunPlan) -> str:
    """Return the name under which the graph's module is imported."""
    file = graph_file(plan)
    if file is None:
        return (plan.config.extensions.graph or "").rpartition(":")[0]
    return ".".join(file.relative_to(_root_of(plan)).with_suffix("").parts).removesuffix(".__init__")


def named_modules(plan: RunPlan) -> list[str]:
    """List the modules that the config names."""
    config = plan.config
    references = [*(reference for _, reference in config.code_references()), config.environment.provider]
    modules = [reference.partition(":")[0] for reference in references if is_reference(reference)]
    return [*modules, graph_module(plan)] if config.extensions.graph else modules


def own_files(plan: RunPlan) -> dict[str, Path]:
    """Return the files of those modules and of what they import, by their paths within the import folders."""
    return imported_files(named_modules(plan), list(map(Path, import_folders(plan))))


def _from_base(plan: RunPlan, text: str) -> Path:
    return Path(os.path.normpath(plan.base_dir / os.path.expanduser(text)))


def _configured_folders(plan: RunPlan) -> list[Path]:
    return [plan.base_dir / os.path.expanduser(text) for text in plan.config.extensions.folders]


def _root_of(plan: RunPlan) -> Path:
    """Return the folder that holds the graph's file, or its outermost package."""
    file = graph_file(plan)
    assert file is not None
    root = file.parent
    while (root / "__init__.py").is_file() and root != plan.base_dir and root.name.isidentifier():
        root = root.parent
    return root
