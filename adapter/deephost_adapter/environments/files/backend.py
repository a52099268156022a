"""Deep Agents' file tools, confined to a few folders. Every refusal is an error result."""

import errno
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import TypeVar

from deepagents.backends import FilesystemBackend
from deepagents.backends.protocol import (
    BackendProtocol,
    DeleteResult,
    EditResult,
    FileDownloadResponse,
    FileInfo,
    FileUploadResponse,
    GlobResult,
    GrepResult,
    LsResult,
    ReadResult,
    WriteResult,
)

from deephost_adapter.environments.files import search
from deephost_adapter.environments.files.mounts import Mount, Mounts
from deephost_adapter.environments.files.transfers import download_each, upload_each

Result = TypeVar(
    "Result", LsResult, ReadResult, WriteResult, EditResult, DeleteResult, GlobResult, GrepResult
)


class FolderBackend(BackendProtocol):
    def __init__(self, mounts: Iterable[Mount], start: str = "/") -> None:
        self._mounts = Mounts(mounts)
        self._start = start
        self._disk = FilesystemBackend("/", virtual_mode=False)

    def ls(self, path: str) -> LsResult:
        return _attempt(LsResult, "list", path, lambda: LsResult(entries=self._entries(path)))

    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        return self._on_disk(ReadResult, "read", file_path, lambda real: self._disk.read(real, offset, limit))

    def write(self, file_path: str, content: str) -> WriteResult:
        def write() -> WriteResult:
            self._store(file_path, content.encode())
            return WriteResult(path=file_path)

        return _attempt(WriteResult, "write", file_path, write)

    def edit(self, file_path: str, old_string: str, new_string: str, replace_all: bool = False) -> EditResult:
        def edit(real: str) -> EditResult:
            new_string.encode()  # The library would find this out only after emptying the file.
            file = Path(real)
            before = file.read_bytes() if file.is_file() else b""
            result = self._disk.edit(real, old_string, new_string, replace_all)
            if not result.error and 2 * before.count(b"\r\n") > before.count(b"\n"):
                file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))  # The library writes LF only.
            result.path = result.path and file_path
            return result

        return self._on_disk(EditResult, "edit", file_path, edit)

    def delete(self, file_path: str) -> DeleteResult:
        def delete() -> DeleteResult:
            real = self._mounts.locate(file_path, write=True, follow=False)
            self._mounts.check_removable(file_path, real)
            if real.is_dir() and not real.is_symlink():
                shutil.rmtree(real)
            else:
                real.unlink()
            return DeleteResult(path=file_path)

        return _attempt(DeleteResult, "delete", file_path, delete)

    def glob(self, pattern: str, path: str | None = None) -> GlobResult:
        start = path or self._start
        return _attempt(GlobResult, "search", start, lambda: search.glob(self._mounts, pattern, start))

    def grep(
        self, pattern: str, path: str | None = None, glob: str | None = None, *, max_count: int | None = None
    ) -> GrepResult:
        start = path or self._start
        return _attempt(
            GrepResult, "search", start, lambda: search.grep(self._mounts, pattern, start, glob, max_count)
        )

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return upload_each(files, self._store)

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return download_each(paths, lambda path: self._mounts.locate(path).read_bytes())

    def _store(self, path: str, data: bytes) -> None:
        real = self._mounts.locate(path, write=True)
        if real.is_fifo():
            raise OSError(errno.EINVAL, "it is not a regular file")
        real.parent.mkdir(parents=True, exist_ok=True)
        real.write_bytes(data)

    def _entries(self, path: str) -> list[FileInfo]:
        folder = PurePosixPath("/", path)
        mounted = (mount.at.relative_to(folder).parts[0] for mount in self._mounts.below(path))
        is_dir = {str(folder / name): True for name in mounted if not name.startswith(".")}
        with suppress(*([OSError] if is_dir else [])):
            is_dir |= {child: real.is_dir() for child, real in self._mounts.children(path)}
        return [{"path": child + "/" * is_dir[child], "is_dir": is_dir[child]} for child in sorted(is_dir)]

    def _on_disk(self, kind: type[Result], verb: str, path: str, act: Callable[[str], Result]) -> Result:
        def act_on_real_path() -> Result:
            real = str(self._mounts.locate(path, write=verb == "edit"))
            result = act(real)
            result.error = result.error and result.error.replace(real, path)
            return result

        return _attempt(kind, verb, path, act_on_real_path)


def _attempt(kind: type[Result], verb: str, path: str, act: Callable[[], Result]) -> Result:
    try:
        return act()
    except (OSError, ValueError) as error:
        return kind(error=f"Cannot {verb} {path!r}: {getattr(error, 'strerror', None) or error}")
