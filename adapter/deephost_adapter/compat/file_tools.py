"""Finds the backend of a compiled Deep Agent, which only its file tools' closures hold."""

import inspect

from deepagents.backends import CompositeBackend
from deepagents.backends.protocol import BackendProtocol
from deepagents.middleware.filesystem import FilesystemMiddleware

from deephost_adapter.compat.stack import Graph


def default_backend(graph: Graph) -> BackendProtocol | None:
    """Return the backend behind `/` for the graph's `read_file`, or None if it has no such tool."""
    for node in graph.nodes.values():
        tool = getattr(node.bound, "tools_by_name", {}).get("read_file")
        function = getattr(tool, "func", None)
        if not inspect.isfunction(function):
            continue
        owner = inspect.getclosurevars(function).nonlocals.get("self")
        if isinstance(owner, FilesystemMiddleware):
            backend = owner.backend
            return backend.default if isinstance(backend, CompositeBackend) else backend
    return None
