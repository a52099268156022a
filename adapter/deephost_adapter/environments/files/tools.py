"""Deep Agents' file operations as requests to `guest.files`, wherever that runs."""

import asyncio
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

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
from deephost_adapter.environments.files.notes import add_notes, for_a_model
from deephost_adapter.environments.files.replaced import current_replaced
from deephost_adapter.environments.files.seen import Versions, current_seen
from deephost_adapter.environments.guest.files.mounts import Mount
from deephost_adapter.environments.threads import in_thread

Message = dict[str, Any]

CANCEL_SECONDS = 0.5
MAX_BINARY_BYTES = 32 << 20
_MAX_REPLACED_BYTES = 1024 * 1024


class FileTools(BackendProtocol):
    def __init__(self, mounts: Sequence[Mount], start: str, max_binary_bytes: int) -> None:
        """`start` is the workspace, where a search without a path begins."""
        self._mounts, self._start, self._max_binary_bytes = mounts, start, max_binary_bytes

    @abstractmethod
    def _ask(self, request: Message) -> Message: ...

    async def _aask(self, request: Message) -> Message:
        running = in_thread(self._ask, request)
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            # A change that has begun is finished, so that it counts among the changes of its own turn.
            if request["tool"] in ("write", "edit", "delete"):
                await asyncio.wait([running], timeout=CANCEL_SECONDS)
            raise

    async def _aask_for_agent(self, request: Message) -> Message:
        """Asks with the versions of the files that the calling agent has seen, and notes what it sees now."""
        seen = current_seen(self)
        if seen is None:
            return await self._aask(request)
        answer = await self._aask({**request, "seen": {} if request["tool"] == "read" else seen.known})
        seen.learned |= answer.pop("seen", {})
        return answer

    async def aversions(self, paths: list[str]) -> Versions:
        """The present version of each of these files that can be reached."""
        if not paths:
            return {}
        answer = await self._aask(self._request("versions", None, paths=paths))
        return dict(answer.get("versions", {}))

    def ls(self, path: str) -> LsResult:
        return self._listed(self._ask(self._request("ls", path)))

    async def als(self, path: str) -> LsResult:
        return self._listed(await self._aask(self._request("ls", path)))

    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        return ReadResult(**_noted(self._ask(self._read(file_path, offset, limit))))

    async def aread(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        return ReadResult(**_noted(await self._aask_for_agent(self._read(file_path, offset, limit))))

    def write(self, file_path: str, content: str) -> WriteResult:
        return WriteResult(**_labelled(self._ask(self._request("write", file_path, content=content))))

    async def awrite(self, file_path: str, content: str) -> WriteResult:
        replaced = current_replaced()
        wanted = {"max_replaced": _MAX_REPLACED_BYTES * replaced.is_readable} if replaced.is_wanted else {}
        answer = await self._aask_for_agent(self._request("write", file_path, content=content, **wanted))
        replaced.text = answer.pop("replaced", None)
        return WriteResult(**_labelled(answer))

    def edit(self, file_path: str, old_string: str, new_string: str, replace_all: bool = False) -> EditResult:
        request = self._request("edit", file_path, old=old_string, new=new_string, replace_all=replace_all)
        return EditResult(**_labelled(self._ask(request)))

    async def aedit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> EditResult:
        request = self._request("edit", file_path, old=old_string, new=new_string, replace_all=replace_all)
        return EditResult(**_labelled(_noted(await self._aask_for_agent(request))))

    def delete(self, file_path: str) -> DeleteResult:
        return DeleteResult(**_labelled(self._ask(self._request("delete", file_path, workspace=self._start))))

    async def adelete(self, file_path: str) -> DeleteResult:
        request = self._request("delete", file_path, workspace=self._start)
        return DeleteResult(**_labelled(await self._aask_for_agent(request)))

    def glob(self, pattern: str, path: str | None = None) -> GlobResult:
        return _globbed(self._ask(self._request("glob", path, pattern=pattern)))

    async def aglob(self, pattern: str, path: str | None = None) -> GlobResult:
        return _globbed(await self._aask(self._request("glob", path, pattern=pattern)))

    def grep(
        self, pattern: str, path: str | None = None, glob: str | None = None, *, max_count: int | None = None
    ) -> GrepResult:
        request = self._request("grep", path, text=pattern, pattern=glob, max_count=max_count)
        return GrepResult(**_labelled(_found(self._ask(request))))

    async def agrep(
        self, pattern: str, path: str | None = None, glob: str | None = None, *, max_count: int | None = None
    ) -> GrepResult:
        request = self._request("grep", path, text=pattern, pattern=glob, max_count=max_count)
        return GrepResult(**_labelled(_found(await self._aask(request))))

    async def agrep_among(
        self,
        readable: Callable[[list[str]], Awaitable[set[str]]],
        pattern: str,
        path: str | None,
        glob: str | None,
    ) -> GrepResult:
        """Searches again without each file that may not be read, so that no note gives away a match in it."""
        barred: list[str] = []
        while True:
            request = self._request("grep", path, text=pattern, pattern=glob, max_count=None, barred=barred)
            answer = await self._aask(request)
            paths = [match["path"] for match in answer.get("matches", ())]
            if not (hidden := set(paths) - await readable(paths)):
                return GrepResult(**_labelled(_found(answer)))
            barred += hidden

    def _listed(self, answer: Message) -> LsResult:
        return LsResult(**answer)

    def _read(self, path: str, offset: int, limit: int) -> Message:
        # Programs expect Deep Agents' smaller limit of a sandbox. A model has the same one everywhere.
        most = MAX_BINARY_BYTES if for_a_model() else self._max_binary_bytes
        return self._request("read", path, offset=offset, limit=limit, media=is_media(path), max_binary=most)

    def _request(self, tool: str, path: str | None, **arguments: object) -> Message:
        return {"tool": tool, "path": path or self._start, "mounts": self._mounts, "arguments": arguments}


def _labelled(answer: Message) -> Message:
    """Deep Agents says "Error" itself only for `ls`, `read_file` and `glob`."""
    return {**answer, "error": f"Error: {answer['error']}"} if "error" in answer else answer


def _noted(answer: Message) -> Message:
    add_notes(answer.pop("notes", ()))
    return answer


def _found(answer: Message) -> Message:
    if "error" in _noted(answer):
        return answer
    found = {"matches": answer["matches"], "truncated": bool(answer["cut"])}
    if skipped := answer["skipped"]:
        if not answer["matches"]:
            # Deep Agents would answer "No matches found", which is more than is known.
            return {**found, "error": f"The search is incomplete, and has found nothing. {skipped}"}
        add_notes([skipped])
    return found


def _globbed(answer: Message) -> GlobResult:
    return GlobResult(**_found(answer), truncation_reason=answer.get("cut"))
