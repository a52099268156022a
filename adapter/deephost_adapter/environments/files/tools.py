"""Translates Deep Agents' file operations into requests to `guest.files`."""

import asyncio
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol

from deepagents.backends.protocol import (
    BackendProtocol,
    DeleteResult,
    EditResult,
    GlobResult,
    GrepResult,
    LsResult,
    ReadResult,
    WriteResult,
)

from deephost_adapter.compat.media import is_media
from deephost_adapter.environments.files.notes import add_notes, in_tool_call
from deephost_adapter.environments.files.replaced import current_replaced
from deephost_adapter.environments.files.seen import Versions, current_seen
from deephost_adapter.environments.guest.files.mounts import Mount
from deephost_adapter.environments.threads import in_thread

Message = dict[str, Any]

CANCEL_SECONDS = 0.5
MAX_BINARY_BYTES = 32 << 20
_MAX_REPLACED_BYTES = 1024 * 1024


class VirtualFolder(Protocol):
    """A folder that the file tools see beside the provider's files."""

    path: str

    def holds(self, path: str) -> bool: ...

    def answer(self, request: Message) -> Message:
        """Run one request and return its answer. It blocks."""


class FileTools(BackendProtocol):
    """The base of all file backends. A subclass decides where a request runs."""

    def __init__(self, mounts: Sequence[Mount], start: str, max_binary_bytes: int) -> None:
        """`start` is the workspace, where a search without a path begins."""
        self._mounts = mounts
        self._start = start
        self.virtual_folder: VirtualFolder | None = None
        self._max_binary_bytes = max_binary_bytes

    @abstractmethod
    def _send(self, request: Message) -> Message:
        """Run one request and return its answer."""

    async def _asend(self, request: Message) -> Message:
        running = in_thread(self._send, request)
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            # A change that has begun is finished, so that it counts among the changes of its own turn.
            if request["tool"] in ("write", "edit", "delete"):
                await asyncio.wait([running], timeout=CANCEL_SECONDS)
            raise

    def _virtual_folder_at(self, path: str) -> VirtualFolder | None:
        folder = self.virtual_folder
        return folder if folder and folder.holds(path) else None

    def _route(self, request: Message) -> Message:
        folder = self._virtual_folder_at(request["path"])
        if folder:
            return folder.answer(request)
        return self._with_virtual_folder(request, self._send(request))

    async def _aroute(self, request: Message) -> Message:
        folder = self._virtual_folder_at(request["path"])
        if folder:
            return await in_thread(folder.answer, request)
        return self._with_virtual_folder(request, await self._asend(request))

    def _with_virtual_folder(self, request: Message, answer: Message) -> Message:
        """Add the virtual folder to a listing of the root."""
        if self.virtual_folder and request["path"] == "/" and "entries" in answer:
            path = f"{self.virtual_folder.path}/"
            others = [entry for entry in answer["entries"] if entry["path"] != path]
            answer["entries"] = [*others, {"path": path, "is_dir": True}]
        return answer

    async def _asend_with_versions(self, request: Message) -> Message:
        """Send a request with the file versions that the agent has seen, and record those in the answer."""
        seen = current_seen(self)
        if seen is None:
            return await self._aroute(request)
        answer = await self._aroute({**request, "seen": {} if request["tool"] == "read" else seen.known})
        seen.learned |= answer.pop("seen", {})
        return answer

    async def aversions(self, paths: list[str]) -> Versions:
        """The present version of each of these files that can be reached. No command changes a virtual one."""
        paths = [path for path in paths if not self._virtual_folder_at(path)]
        if not paths:
            return {}
        answer = await self._aroute(self._request("versions", None, paths=paths))
        return dict(answer.get("versions", {}))

    def ls(self, path: str) -> LsResult:
        return self._ls_result(self._route(self._request("ls", path)))

    async def als(self, path: str) -> LsResult:
        return self._ls_result(await self._aroute(self._request("ls", path)))

    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        return ReadResult(**_take_notes(self._route(self._read_request(file_path, offset, limit))))

    async def aread(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        return ReadResult(
            **_take_notes(await self._asend_with_versions(self._read_request(file_path, offset, limit)))
        )

    def write(self, file_path: str, content: str) -> WriteResult:
        return WriteResult(**_prefix_error(self._route(self._request("write", file_path, content=content))))

    async def awrite(self, file_path: str, content: str) -> WriteResult:
        replaced = current_replaced()
        wanted = {}
        if replaced.is_wanted:
            wanted["max_replaced"] = _MAX_REPLACED_BYTES if replaced.is_readable else 0
        answer = await self._asend_with_versions(self._request("write", file_path, content=content, **wanted))
        replaced.text = answer.pop("replaced", None)
        return WriteResult(**_prefix_error(answer))

    def edit(self, file_path: str, old_string: str, new_string: str, replace_all: bool = False) -> EditResult:
        request = self._request("edit", file_path, old=old_string, new=new_string, replace_all=replace_all)
        return EditResult(**_prefix_error(self._route(request)))

    async def aedit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> EditResult:
        request = self._request("edit", file_path, old=old_string, new=new_string, replace_all=replace_all)
        return EditResult(**_prefix_error(_take_notes(await self._asend_with_versions(request))))

    def delete(self, file_path: str) -> DeleteResult:
        return DeleteResult(
            **_prefix_error(self._route(self._request("delete", file_path, workspace=self._start)))
        )

    async def adelete(self, file_path: str) -> DeleteResult:
        request = self._request("delete", file_path, workspace=self._start)
        return DeleteResult(**_prefix_error(await self._asend_with_versions(request)))

    def glob(self, pattern: str, path: str | None = None) -> GlobResult:
        return _glob_result(self._route(self._request("glob", path, pattern=pattern)))

    async def aglob(self, pattern: str, path: str | None = None) -> GlobResult:
        return _glob_result(await self._aroute(self._request("glob", path, pattern=pattern)))

    def grep(
        self, pattern: str, path: str | None = None, glob: str | None = None, *, max_count: int | None = None
    ) -> GrepResult:
        request = self._request("grep", path, text=pattern, pattern=glob, max_count=max_count)
        return GrepResult(**_prefix_error(_search_fields(self._route(request))))

    async def agrep(
        self, pattern: str, path: str | None = None, glob: str | None = None, *, max_count: int | None = None
    ) -> GrepResult:
        request = self._request("grep", path, text=pattern, pattern=glob, max_count=max_count)
        return GrepResult(**_prefix_error(_search_fields(await self._aroute(request))))

    async def agrep_among(
        self,
        readable: Callable[[list[str]], Awaitable[set[str]]],
        pattern: str,
        path: str | None,
        glob: str | None,
    ) -> GrepResult:
        """Search only the files that `readable` accepts.

        The search is repeated without the others, so that no note reveals a match in them.
        """
        excluded: list[str] = []
        while True:
            request = self._request(
                "grep", path, text=pattern, pattern=glob, max_count=None, excluded=excluded
            )
            answer = await self._aroute(request)
            paths = [match["path"] for match in answer.get("matches", ())]
            hidden = set(paths) - await readable(paths)
            if not hidden:
                return GrepResult(**_prefix_error(_search_fields(answer)))
            excluded += hidden

    def _ls_result(self, answer: Message) -> LsResult:
        return LsResult(**answer)

    def _read_request(self, path: str, offset: int, limit: int) -> Message:
        # Programs expect Deep Agents' smaller limit of a sandbox. A model has the same one everywhere.
        max_binary = MAX_BINARY_BYTES if in_tool_call() else self._max_binary_bytes
        return self._request(
            "read", path, offset=offset, limit=limit, media=is_media(path), max_binary=max_binary
        )

    def _request(self, tool: str, path: str | None, **arguments: object) -> Message:
        return {"tool": tool, "path": path or self._start, "mounts": self._mounts, "arguments": arguments}


def _prefix_error(answer: Message) -> Message:
    """Put "Error" before an error. Deep Agents does that itself only for `ls`, `read_file` and `glob`."""
    return {**answer, "error": f"Error: {answer['error']}"} if "error" in answer else answer


def _take_notes(answer: Message) -> Message:
    """Move the answer's notes to the current tool call."""
    add_notes(answer.pop("notes", ()))
    return answer


def _search_fields(answer: Message) -> Message:
    """Convert a search's answer to the fields that `GlobResult` and `GrepResult` share."""
    if "error" in _take_notes(answer):
        return answer
    found = {"matches": answer["matches"], "truncated": bool(answer["cut"])}
    skipped = answer["skipped"]
    if skipped:
        if not answer["matches"]:
            # Deep Agents would answer "No matches found", which is more than is known.
            return {**found, "error": f"The search is incomplete, and has found nothing. {skipped}"}
        add_notes([skipped])
    return found


def _glob_result(answer: Message) -> GlobResult:
    return GlobResult(**_search_fields(answer), truncation_reason=answer.get("cut"))
