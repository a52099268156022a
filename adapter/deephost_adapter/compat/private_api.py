"""Looks up a library's private names, with a clear error when one is gone."""

from importlib import import_module
from importlib.metadata import version
from typing import Any

from deephost.types.errors import error_for
from deephost_config.errors import FabricError


def incompatible(what: str) -> FabricError:
    """Build the `dependency_incompatible` error, with the installed versions."""
    versions = ", ".join(f"{name} {version(name)}" for name in ("deepagents", "langchain", "langgraph"))
    return error_for(
        "dependency_incompatible",
        f"deephost cannot run this agent on {versions}: {what}. "
        "Upgrade deephost, or install the versions in its constraints.txt.",
    )


def private_attribute(module: str, name: str) -> Any:
    """Return `module.name`. It is looked up on use, so that a missing name fails a start and not an import."""
    try:
        return getattr(import_module(module), name)
    except (ImportError, AttributeError):
        raise incompatible(f"{module}.{name} is gone") from None
