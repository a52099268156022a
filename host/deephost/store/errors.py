"""The errors that stores raise in place of those of a file system or a database driver."""

import errno
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from deephost.types.errors import StorageError, error_for
from deephost.types.results import ErrorInfo
from deephost.workspace.files import printable
from deephost_config.errors import FabricError

_MAX_NAMED = 10


@contextmanager
def storage_errors(what_failed: str, *faults: type[Exception]) -> Iterator[None]:
    """Turn an `OSError`, or one of a driver's `faults`, into a `StorageError`."""
    caught: tuple[type[Exception], ...] = (OSError, *faults)
    try:
        yield
    except caught as error:
        raise storage_error(what_failed, error) from None


def storage_error(what_failed: str, cause: BaseException) -> StorageError:
    advice = " Free some space and try again." if is_out_of_room(cause) else ""
    return StorageError(f"{what_failed}: {cause}.{advice}")


def is_out_of_room(error: BaseException) -> bool:
    return getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def not_stored(error: StorageError) -> ErrorInfo:
    """Describe a turn that failed because it could not be stored."""
    return ErrorInfo.of("storage_failed", f"The turn could not be stored. {error.message}")


def unreadable(where: object, cause: str) -> FabricError:
    return error_for(
        "state_unreadable", f"The runtime in {where} cannot be read: {cause}. It was left as it is."
    )


def locked(runtime_id: str) -> FabricError:
    return error_for(
        "runtime_locked",
        f"Runtime {runtime_id} is open elsewhere. Stop it there first. In Python, wait_seconds= waits for it.",
        runtime_id=runtime_id,
    )


def describe_left_behind(reasons: Mapping[str, str]) -> str:
    named = [f"{printable(path)!r:.200} ({reason})" for path, reason in reasons.items()]
    if len(named) > _MAX_NAMED:
        named[_MAX_NAMED:] = [f"and {len(named) - _MAX_NAMED:,} more"]
    return f"These files were not stored, so another machine has older ones or none: {', '.join(named)}."
