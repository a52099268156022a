"""The base class of deephost's exceptions, and the error for an invalid config."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self


class FabricError(RuntimeError):
    """The base class of deephost's exceptions. Programs should branch on `code`."""

    def __init__(
        self,
        message: str,
        *,
        stage: str | None = None,
        code: str | None = None,
        retryable: bool = False,
        details: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.stage = stage
        self.code = code
        self.retryable = retryable
        self.details = dict(details or {})


class Fault(NamedTuple):
    """One problem in a config, with the path of its key."""

    path: tuple[str | int, ...]
    message: str

    @property
    def where(self) -> str:
        """The path as text, such as `mcp.files[0]`."""
        return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in self.path).lstrip(".")

    def __str__(self) -> str:
        return f"{self.where}: {self.message}" if self.path else self.message


class FabricConfigError(FabricError):
    """A config or an argument that cannot be used."""

    @classmethod
    def from_faults(cls, faults: Sequence[Fault], source: str = "The config") -> Self:
        """Build one error that lists all the faults found in `source`."""
        if len(faults) == 1:
            message = f"{source} is invalid: {faults[0]}"
        else:
            message = f"{source} has {len(faults)} faults:" + "".join(f"\n  - {fault}" for fault in faults)
        listed = [{"path": fault.where, "message": fault.message} for fault in faults]
        return cls(message, stage="config", code="config_invalid", details={"faults": listed})
