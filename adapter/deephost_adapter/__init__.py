"""Deep Agents behind deephost's Adapter protocol. Everything that imports LangChain is here."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from deephost_adapter.environments.b3os.sandbox import B3OSSandbox

__all__ = ["B3OSSandbox"]


def __getattr__(name: str) -> object:
    if name == "B3OSSandbox":
        from deephost_adapter.environments.b3os.sandbox import B3OSSandbox

        return B3OSSandbox
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
