"""A backend that checks every change with the guard."""

import os
from collections.abc import Awaitable, Callable
from typing import TypeVar

from deepagents.backends import CompositeBackend
from deepagents.backends.protocol import (
    BackendProtocol,
    DeleteResult,
    EditResult,
    FileUploadResponse,
    WriteResult,
)

from deephost.resolve.paths import is_within
from deephost.workspace.protection.finder import Action
from deephost_adapter.environments.guest.files.mounts import as_on_disk, tidy
from deephost_adapter.environments.protection.guard import Guard
from deephost_adapter.environments.threads import in_thread
from deephost_adapter.environments.workspace import OFFLOAD

Result = TypeVar("Result", WriteResult, EditResult, DeleteResult)
_VERBS: dict[type, str] = {WriteResult: "write", EditResult: "edit", DeleteResult: "delete"}


class GuardedBackend(CompositeBackend):
    """Refuses writes to protected paths. `root` is where the agent sees the workspace."""

    def __init__(
        self, files: BackendProtocol, routes: dict[str, BackendProtocol], guard: Guard, root: str
    ) -> None:
        super().__init__(files, routes, artifacts_root=OFFLOAD)
        self._guard = guard
        self._root = root.rstrip("/")

    def write(self, file_path: str, content: str) -> WriteResult:
        write = super().write
        return self._guarded(WriteResult, file_path, lambda: write(file_path, content))

    async def awrite(self, file_path: str, content: str) -> WriteResult:
        write = super().awrite
        return await self._aguarded(WriteResult, file_path, lambda: write(file_path, content))

    def edit(self, file_path: str, old_string: str, new_string: str, replace_all: bool = False) -> EditResult:
        edit = super().edit
        return self._guarded(
            EditResult, file_path, lambda: edit(file_path, old_string, new_string, replace_all)
        )

    async def aedit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> EditResult:
        edit = super().aedit
        return await self._aguarded(
            EditResult, file_path, lambda: edit(file_path, old_string, new_string, replace_all)
        )

    def delete(self, file_path: str) -> DeleteResult:
        delete = super().delete
        return self._guarded(DeleteResult, file_path, lambda: delete(file_path))

    async def adelete(self, file_path: str) -> DeleteResult:
        delete = super().adelete
        return await self._aguarded(DeleteResult, file_path, lambda: delete(file_path))

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        responses = []
        with self._guard.writing():
            # One by one, as each file can change what the next would mean to git.
            for path, data in files:
                if self._refusal(path, "write"):
                    responses.append(FileUploadResponse(path=path, error="permission_denied"))
                else:
                    responses += super().upload_files([(path, data)])
        return responses

    async def aupload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return await in_thread(self.upload_files, files)

    def _guarded(self, kind: type[Result], path: str, change: Callable[[], Result]) -> Result:
        if is_within(path, [OFFLOAD]) and ".." not in path:
            return change()
        refused = self._refusal_result(kind, path)
        if refused:
            return refused
        with self._guard.writing():
            return change()

    async def _aguarded(
        self, kind: type[Result], path: str, change: Callable[[], Awaitable[Result]]
    ) -> Result:
        if is_within(path, [OFFLOAD]) and ".." not in path:
            return await change()
        refused: Result | None = await self._guard.in_thread(self._refusal_result, kind, path)
        if refused:
            return refused
        async with self._guard.awriting():
            return await change()

    def _refusal_result(self, kind: type[Result], path: str) -> Result | None:
        cause = self._refusal(path, "delete" if kind is DeleteResult else "write")
        return kind(error=f"Cannot {_VERBS[kind]} {path!r}: {cause}") if cause else None

    def _refusal(self, path: str, action: Action) -> str | None:
        """Return why the agent may not do this to the path as it names it, or None if it may."""
        path = tidy(path if path.startswith("/") else f"{self._root}/{path}")
        if "\0" in path or not path.startswith(f"{self._root}/") or path == "/":
            return None  # The file tools report these themselves.
        named = as_on_disk(self._guard.places[0] + path.removeprefix(self._root))
        parent, name = os.path.split(named)
        is_link_itself = action == "delete" and os.path.islink(named)
        real = os.path.join(os.path.realpath(parent), name) if is_link_itself else os.path.realpath(named)
        return self._guard.refusal(real, action)
