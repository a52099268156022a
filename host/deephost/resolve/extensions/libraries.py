"""Finds the libraries that a template can import for a runtime, without running any of the user's code."""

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
COMMON_CLIENTS = frozenset(
    {"langchain_anthropic", "langchain_aws", "langchain_google_genai", "langchain_openai"}
)
"""The model clients that the common template may load. Others may read a key on import, as Ollama's does."""
_CHANGES_VARIABLES = re.compile(rb"dotenv|putenv|environ\[[^]]*\]\s*=(?!=)|environ\.(update|setdefault|pop)")


def model_clients(plan: RunPlan) -> set[str]:
    """Return the modules of the model clients that the config and its graph will likely use."""
    in_config = {model.traits.module for model in plan.config.models_in_use().values()}
    if not plan.config.extensions.graph:
        return in_config
    return in_config | (_clients_named_in_code(plan) or _clients_with_keys(plan))


def _clients_named_in_code(plan: RunPlan) -> set[str]:
    """Find the clients that the user's files name, as in `langchain_openai`, "openai:a" or "openai/a"."""
    sources = b""
    for file in own_files(plan).values():
        with suppress(OSError):
            sources += file.read_bytes()
    named = {word.decode() for word in re.findall(rb"\blangchain_\w+|(?<=[\"'])\w+(?=[:/]\w)", sources)}
    return {each.module for name, each in PROVIDERS.items() if each.real and named & {name, each.module}}


def _clients_with_keys(plan: RunPlan) -> set[str]:
    """Guess the client of a model that is a default, or that a setting names."""
    names = (name for name in PROVIDERS if plan.environ.get(default_role(name).get("api_key_env", "")))
    return {PROVIDERS[name].module for name in names} & COMMON_CLIENTS


def leading_imports(plan: RunPlan) -> list[str]:
    """List the libraries that a runtime imports before its code does anything that they could notice.

    Those imports can run ahead of the code. The list is empty if the common template has their packages.
    """
    clients = model_clients(plan)
    reader = _Reader(list(map(Path, import_folders(plan))))
    with suppress(_MayAffectImports, OSError, SyntaxError, ValueError):
        if plan.config.extensions.graph:
            reader.follow(graph_module(plan))
        reader.found.update(dict.fromkeys(sorted(clients.difference(_IN_EVERY_TEMPLATE, COMMON_CLIENTS))))
    packages = {name.partition(".")[0] for name in reader.found}
    return list(reader.found) if packages.difference(_IN_EVERY_TEMPLATE, clients & COMMON_CLIENTS) else []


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
