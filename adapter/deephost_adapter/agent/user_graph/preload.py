"""Imports the libraries of a user's graph in its template."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec

from deephost.resolve.extensions.rewritable import is_library, locations_of
from deephost_adapter.agent.startup import silence_langsmith
from deephost_adapter.compat.tool_nodes import track_tool_nodes


def import_libraries(names: Sequence[str]) -> None:
    """Import modules and their members in order, up to the first that is not an installed library's."""
    silence_langsmith()
    tool_nodes = track_tool_nodes()
    for name in names:
        package = name.partition(".")[0]
        spec = find_spec(package)
        if not spec or not all(map(is_library, locations_of(spec))):
            break
        _import(name)
    if tool_nodes:
        raise RuntimeError("A library has compiled an agent, and only a host can put its guards on that.")
    os.register_at_fork(after_in_child=_seed_again)


def _import(name: str) -> None:
    """Do what `from parent import member` does, or `import name` if it has no parent."""
    parent, _, member = name.rpartition(".")
    if not (parent and hasattr(import_module(parent), member)):
        import_module(name)


def _seed_again() -> None:
    """Python gives `random` a new seed in a fork. These would give every host the same numbers."""
    for module in ("numpy.random", "torch"):
        if module in sys.modules:
            sys.modules[module].seed()
