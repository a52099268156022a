"""Compiles an agent sooner, by not inspecting the same functions and classes again.

The caches fill in the template. If a library renames a function, it runs as it is, which is only slower.
"""

from collections.abc import Callable
from functools import lru_cache
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any

import deepagents
from langchain_core.tools import BaseTool

from deephost_adapter.compat.built_in_tools import built_in_key

Function = Callable[..., Any]


def compile_quickly() -> None:
    for module_name, name, wrap in PATCHES:
        module = import_module(module_name)
        if hasattr(module, name):
            setattr(module, name, wrap(getattr(module, name)))


def _untraced(traceable: Function) -> Function:
    """Leave out the LangSmith span around each middleware. A host sends LangSmith nothing."""
    return lambda **options: lambda function: function


def _plain_version(version: Function) -> Function:
    """Deep Agents reads every installed package's metadata, only to mark an editable install for LangSmith."""
    return lambda: deepagents.__version__


def _cached_by_schema(private_fields: Function) -> Function:
    of_one = lru_cache(maxsize=256)(private_fields)
    return lambda *schemas: frozenset().union(*map(of_one, schemas))


def _cached_for_built_in_tools(injected_arguments: Function) -> Function:
    known: dict[object, Any] = {}

    def cached(tool: BaseTool) -> Any:
        built_in = built_in_key(tool)
        code = getattr(getattr(tool, "func", None), "__code__", None)
        if not (built_in and code):
            return injected_arguments(tool)
        name, _, schema = built_in
        key = name, schema, code
        if key not in known:
            known[key] = injected_arguments(tool)
        return known[key]

    return cached


def _cached_bytecode(dis: ModuleType) -> Any:
    """LangGraph disassembles each node's function, to find subgraphs."""
    instructions = lru_cache(maxsize=256)(lambda code: tuple(dis.get_instructions(code)))
    return SimpleNamespace(**{**vars(dis), "get_instructions": instructions})


PATCHES: tuple[tuple[str, str, Callable[[Any], Any]], ...] = (
    ("langgraph.pregel._utils", "dis", _cached_bytecode),
    ("langchain.agents.factory", "traceable", _untraced),
    ("deepagents.graph", "_lc_version", _plain_version),
    ("deepagents.graph", "private_state_field_names", _cached_by_schema),
    ("langgraph.prebuilt.tool_node", "_get_all_injected_args", _cached_for_built_in_tools),
)
