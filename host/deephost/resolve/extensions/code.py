"""Find, vet and import the user's code that a config names as `module:name`. Only importing runs it."""

import ast
import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from operator import attrgetter
from pathlib import Path
from typing import Any

from deephost.resolve.extensions.imports import possible_files
from deephost.resolve.extensions.locations import (
    graph_file,
    graph_module,
    import_folders,
    named_modules,
)
from deephost.resolve.extensions.rewritable import OWN_PACKAGES, Rewritable, is_library
from deephost.types.errors import error_for, root_cause
from deephost.types.reports import DoctorCheck, RunPlan, raise_failures


def check_extensions(plan: RunPlan) -> Iterator[DoctorCheck]:
    extensions, key = plan.config.extensions, "extensions.path"
    for folder in import_folders(plan) if extensions.path else ():
        if not os.path.isdir(folder):
            fix = f"Correct the path, which starts at {plan.base_dir}."
            yield DoctorCheck.failed(key, "config_invalid", f"{folder} is not a folder.", fix)
            continue
        fault = None if extensions.graph else Rewritable(plan).fault(folder)
        if fault:
            yield DoctorCheck.failed(key, "config_invalid", fault, "Name another folder.")
    checks = [check_code(plan, *named) for named in plan.config.code_references()]
    if extensions.graph:
        checks.append(check_code(plan, "extensions.graph", extensions.graph))
    yield from {str(check): check for check in checks}.values()


def check_code(plan: RunPlan, key: str, reference: str) -> DoctorCheck:
    """Check that a module exists and that the agent cannot rewrite it. `key` is where the config names it."""
    module = _module_of(plan, reference)
    file = graph_file(plan) if reference == plan.config.extensions.graph else None
    if file and not file.is_file():
        fix = f"Correct the path, which starts at {plan.base_dir}."
        return DoctorCheck.failed(key, "config_invalid", f"The file {file} was not found.", fix)
    rewritable = Rewritable(plan)
    specs = _specs(plan, module)
    if not specs:
        fix = f"Install it beside deephost, or put it in {' or '.join(import_folders(plan))}."
        return DoctorCheck.failed(key, "dependency_missing", f"The module {module} was not found.", fix)
    fault = next(filter(None, map(rewritable.fault_of_module, specs)), None)
    if fault:
        fix = "Move it to a folder that the agent cannot change, and name that in extensions.path."
        return DoctorCheck.failed(key, "config_invalid", fault, fix)
    return DoctorCheck.passed(key, f"{module} is at {specs[-1].origin}.")


def own_modules(plan: RunPlan) -> Iterator[str]:
    """Yield the files of the modules that the config names, other than installed ones."""
    for module in named_modules(plan):
        files = [spec.origin for spec in _specs(plan, module) if spec.has_location]
        yield from (file for file in files if file and not is_library(file))
    if plan.config.extensions.graph:
        yield from map(str, possible_files(named_modules(plan), list(map(Path, import_folders(plan)))))


def import_code(plan: RunPlan, reference: str) -> Any:
    """Import `module:name`. Only a host calls this, after its fork, so runtimes share no user code."""
    raise_failures([check_code(plan, reference, reference)])
    module = _module_of(plan, reference)
    name = reference.rpartition(":")[2]
    Rewritable(plan).refuse_imports()
    # Last, so that no file of the user's shadows a library.
    sys.path += [folder for folder in _safe_folders(plan) if folder not in sys.path]
    expected = _specs(plan, module)[0]
    found = find_spec(expected.name)
    if found and not _same_file(found, expected):
        message = f"{expected.origin} has the name of an installed module ({found.origin}). Rename it."
        raise error_for("config_invalid", message)
    return attrgetter(name)(import_module(module))


def place_of_definition(plan: RunPlan, reference: str) -> str:
    """Return the file that a reference names, with the line that last binds the name if there is one."""
    file = _specs(plan, _module_of(plan, reference))[-1].origin or ""
    name = reference.rpartition(":")[2].partition(".")[0]
    lines = []
    with suppress(OSError, SyntaxError, ValueError):
        for node in ast.walk(ast.parse(Path(file).read_bytes())):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                lines.append((node.id == name, node.col_offset == 0, node.lineno))
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.alias):
                lines.append((node.name == name, node.col_offset == 0, node.lineno))
    is_bound, _, line = max(lines, default=(False, False, 0))
    return f"{file}, line {line}" if is_bound else file


def _module_of(plan: RunPlan, reference: str) -> str:
    return graph_module(plan) if reference == plan.config.extensions.graph else reference.partition(":")[0]


def describe_fault(error: BaseException) -> str:
    """Describe an exception in one line, with the innermost frame of the user's own code."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{type(error).__name__}: {error.msg} ({error.filename}, line {error.lineno})"
    places = [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in (*OWN_PACKAGES, "importlib")
    ]
    places = [place for place in places if not is_library(place[0])] or places
    if not places:
        return root_cause(error)
    file, line = places[-1]
    return f"{root_cause(error)} ({file}, line {line})"


def _safe_folders(plan: RunPlan) -> list[str]:
    """Return the folders to import from. A graph's may be writable, as `Rewritable` then checks each file."""
    folders = import_folders(plan)
    if plan.config.extensions.graph:
        return folders
    return [folder for folder in folders if not Rewritable(plan).fault(folder)]


def _specs(plan: RunPlan, module: str) -> Sequence[ModuleSpec]:
    """Return the specs of a module's parent packages and then its own, or none if it is missing."""
    top, *inner = module.split(".")
    own = PathFinder.find_spec(top, _safe_folders(plan))
    # A bare folder of that name does not take precedence over an installed package.
    spec = own
    if not (own and own.origin):
        spec = find_spec(top) or own or PathFinder.find_spec(top, import_folders(plan))
    specs = []
    for name in inner:
        if spec:
            specs.append(spec)
            spec = PathFinder.find_spec(name, list(spec.submodule_search_locations or ()))
    return [*specs, spec] if spec else []


def _same_file(one: ModuleSpec, other: ModuleSpec) -> bool:
    return os.path.realpath(one.origin or "") == os.path.realpath(other.origin or "")


def check_sandbox(plan: RunPlan) -> list[DoctorCheck]:
    """Check the sandbox factory that `environment.provider` names."""
    return [check_code(plan, "environment.provider", plan.config.environment.provider)]
