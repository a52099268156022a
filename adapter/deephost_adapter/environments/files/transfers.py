"""Uploads and downloads for every provider. Each file gets one response, in order, and errors are not raised."""

import errno
from collections.abc import Callable

from deepagents.backends.protocol import (
    FILE_NOT_FOUND,
    INVALID_PATH,
    IS_DIRECTORY,
    PERMISSION_DENIED,
    FileDownloadResponse,
    FileUploadResponse,
)

MAX_PATH_BYTES = 4096
_STANDARD_ERRORS: dict[int | None, str] = {
    errno.ENOENT: FILE_NOT_FOUND,
    errno.EISDIR: IS_DIRECTORY,
    errno.EACCES: PERMISSION_DENIED,
    errno.EPERM: PERMISSION_DENIED,
    errno.EROFS: PERMISSION_DENIED,
}


class TransferError(Exception):
    """A failure that has no errno. Its text is `<code>: <detail>`."""


def upload_each(
    files: list[tuple[str, bytes]], write: Callable[[str, bytes], None]
) -> list[FileUploadResponse]:
    return [FileUploadResponse(path, _transfer(path, write, data)[1]) for path, data in files]


def download_each(paths: list[str], read: Callable[[str], bytes]) -> list[FileDownloadResponse]:
    return [FileDownloadResponse(path, *_transfer(path, read)) for path in paths]


def _transfer(path: str, move: Callable[..., bytes | None], *data: bytes) -> tuple[bytes | None, str | None]:
    """Run one transfer, and return the content and the error code. Either may be None."""
    if not path.startswith("/") or "\0" in path or len(path.encode(errors="replace")) > MAX_PATH_BYTES:
        return None, INVALID_PATH
    try:
        return move(path, *data), None
    except UnicodeError:
        return None, INVALID_PATH
    except TransferError as error:
        return None, str(error)
    except OSError as error:
        code = errno.errorcode.get(error.errno or 0, "error")
        return None, _STANDARD_ERRORS.get(error.errno, f"{code}: {error.strerror}")
