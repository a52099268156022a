"""Finds the libraries that a user's graph imports, without running any of its code."""

import ast
import re
import sys
from contextlib import suppress
from pathlib import Path

from deephost.resolve.extensions.imports import files_of, names_imported_by
from deephost.resolve.extensions.locations import graph_module, import_folders, own_files
from deephost.types.reports import RunPlan
from deephost_config.providers import PROVIDERS, default_role

_IN_EVERY_TEMPLATE = (
    "deepagents",
    "langchain",
    "langchain_core",
    "langgraph",
    "pydantic",
    "typing_extensions",
)
_CHANGES_VARIABLES = re.compile(rb"dotenv|putenv|environ\[[^]]*\]\s*=(?!=)|environ\.(update|setdefault|pop)")


def model_clients(plan: RunPlan) -> set[str]:
    """Return the model clients that the graph's files name, as in `langchain_openai`, "openai:a" or "openai/a".

    If they name none, the model is a default or a setting, so return the clients whose keys are set.
    """
    sources = b""
    for file in own_files(plan).values():
        with suppress(OSError):
            sources += file.read_bytes()
    named = {word.decode() for word in re.findall(rb"\blangchain_\w+|(?<=[\"'])\w+(?=[:/]\w)", sources)}
    modules = {name: provider.module for name, provider in PROVIDERS.items() if provider.real}
    in_code = [name for name, module in modules.items() if named & {name, module}]
    with_key = [name for name in modules if plan.environ.get(default_role(name).get("api_key_env", ""))]
    return {modules[name] for name in in_code or with_key}


def leading_imports(plan: RunPlan) -> list[str]:
    """List what the graph's code imports from libraries before it does anything that they could notice.

    Those imports can run ahead of the code. The list is empty if the template has their packages already.
    """
    if not plan.config.extensions.graph:
        return []
    reader = _Reader(list(map(Path, import_folders(plan))))
    with suppress(_MayAffectImports, OSError, SyntaxError, ValueError):
        reader.follow(graph_module(plan))
    packages = {name.partition(".")[0] for name in reader.found}
    return list(reader.found) if packages.difference(_IN_EVERY_TEMPLATE, model_clients(plan)) else []


class _MayAffectImports(Exception):
    """A statement such as `load_dotenv()` has come, which the imports after it may rely on."""


class _Reader:
    """Goes through the user's modules in the order in which Python would run them."""

    def __init__(self, folders: list[Path]) -> None:
        self._folders = folders
        self._seen: set[str] = set()
        self.found: dict[str, None] = {}

    def follow(self, name: str) -> None:
        files = list(files_of(name, self._folders))
        if not files and name.partition(".")[0] not in sys.stdlib_module_names:
            self.found[name.removesuffix(".*")] = None
        for path, file in files:
            if path not in self._seen:
                self._seen.add(path)
                self._read(file.read_bytes(), path.split("/")[:-1])

    def _read(self, source: bytes, package: list[str]) -> None:
        for statement in ast.parse(source).body:
            if isinstance(statement, ast.Import | ast.ImportFrom):
                for name in names_imported_by(statement, package):
                    self.follow(name)
            elif not _only_defines(statement, bool(_CHANGES_VARIABLES.search(source))):
                raise _MayAffectImports


def _only_defines(statement: ast.stmt, may_change_variables: bool) -> bool:
    match statement:
        case ast.Expr(value=ast.Constant()) | ast.If(test=ast.Name(id="TYPE_CHECKING"), orelse=[]):
            return True
        case _ if may_change_variables:
            return False
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return True
        case ast.Assign(targets=[ast.Name()]) | ast.AnnAssign(target=ast.Name()):
            return True
    return False
