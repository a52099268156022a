"""Fail by name when a library no longer has what deephost relies on."""

from importlib import import_module
from importlib.metadata import version
from typing import Any

from deephost.types.errors import error_for
from deephost_config.errors import FabricError


def incompatible(what: str) -> FabricError:
    versions = ", ".join(f"{name} {version(name)}" for name in ("deepagents", "langchain", "langgraph"))
    return error_for(
        "dependency_incompatible",
        f"deephost cannot run this agent on {versions}: {what}. "
        "Upgrade deephost, or install the versions in its constraints.txt.",
    )


def private_attribute(module: str, name: str) -> Any:
    """Looked up when it is needed, so that its absence fails a start and not an import."""
    try:
        return getattr(import_module(module), name)
    except (ImportError, AttributeError):
        raise incompatible(f"{module}.{name} is gone") from None
