"""The exceptions that deephost raises, and the codes that they and failed results carry."""

from typing import Any

from deephost_config.errors import FabricConfigError, FabricError


class FabricRuntimeError(FabricError):
    """A runtime could not start, or could not do what was asked."""


class FabricStateError(FabricRuntimeError):
    """The runtime is not in a state to take this call."""


class FabricCapabilityError(FabricRuntimeError):
    """The call asks for something that deephost does not do."""


class FabricNativeUnavailableError(FabricRuntimeError):
    """Never raised, as deephost has no native part. NeMo Fabric programs catch it."""


class StorageError(FabricRuntimeError):
    """The store could not do what was asked. What it held before is whole."""

    def __init__(self, message: str) -> None:
        super().__init__(message, stage="invoke", code="storage_failed")


_CLASS_OF_CODE: dict[str, type[FabricError]] = {
    "config_invalid": FabricConfigError,
    "config_untrusted": FabricConfigError,
    "input_too_large": FabricConfigError,
    "runtime_locked": FabricStateError,
    "runtime_stopped": FabricStateError,
    "approval_pending": FabricStateError,
    "approval_unknown": FabricStateError,
}

RETRYABLE_CODES = frozenset(
    {
        "model_rate_limited",
        "model_unavailable",
        "timeout",
        "sandbox_lost",
        "host_crashed",
        "host_start_failed",
    }
)


def error_for(
    code: str, message: str, *, stage: str = "start", retryable: bool | None = None, **details: Any
) -> FabricError:
    """The exception of the right class for `code`."""
    return _CLASS_OF_CODE.get(code, FabricRuntimeError)(
        message,
        stage=stage,
        code=code,
        retryable=code in RETRYABLE_CODES if retryable is None else retryable,
        details=details,
    )


def root_cause(error: BaseException) -> str:
    """One line on `error`, looking through the groups that task groups wrap it in."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, FabricError):
        return error.message
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__


def install_extra(extra: str) -> str:
    return f"Install deephost with its {extra!r} extra: in its checkout, pip install '.[{extra}]'"
