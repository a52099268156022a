"""Puts the memory files, and the files that they import, into the prompt. They are read again for each turn.

Deep Agents' own middleware keeps what a thread first saw, and removes anything that looks like an HTML
comment, even from code.
"""

import asyncio
import os
import posixpath
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from deepagents.middleware.memory import MEMORY_SYSTEM_PROMPT, MemoryMiddleware
from langchain.agents.middleware import ModelRequest
from langchain_core.messages import SystemMessage

from deephost.resolve.knowledge.prompts import (
    check_prompt_size,
    decode_prompt,
    memory_path,
    read_prompt_file,
    resolve_unlinked,
)
from deephost.resolve.paths import as_written, writable_folders
from deephost.types.reports import RunPlan
from deephost_adapter.agent.turn import current_scope
from deephost_adapter.compat import stack
from deephost_adapter.environments.base import Environment
from deephost_config.limits import MAX_BYTES

_MAX_IMPORT_DEPTH = 5
_MENTION = re.compile(r"(?<![^\s(*])@((?:\\ |[^\s\\])+)")


class _MemoryFile(NamedTuple):
    path: str
    in_workspace: bool
    """If true, `path` is the path that the agent sees. Otherwise it is a path of this machine."""

    @property
    def heading(self) -> str:
        return self.path if self.in_workspace else f"{self.path} (read-only, and out of your tools' reach)"


class ReloadingMemory(MemoryMiddleware):
    """Loads the memory files before each turn, and appends them to the system prompt."""

    name = stack.MEMORY

    def __init__(
        self, plan: RunPlan, environment: Environment, can_read: Callable[[str], Awaitable[bool]]
    ) -> None:
        """`can_read` tells whether the agent's `read_file` gets a file without an approval."""
        super().__init__(backend=environment.backend, sources=[], add_cache_control=True, system_prompt=None)
        self._plan = plan
        self._environment = environment
        self._can_read = can_read
        configured = map(self._configured_file, plan.config.harness.read_settings().memory)
        self._files = sorted(configured, key=lambda file: file.in_workspace)

    async def abefore_agent(self, state: Any, runtime: Any, config: Any) -> Any:  # type: ignore[override]
        turn = current_scope().turn
        contents: dict[str, str] = {}
        for file in self._files:
            await self._load(file, contents, importers=())
        contents = turn.redactor.conversation(contents)
        turn.warn_about_redactions()
        return None if state.get("memory_contents") == contents else {"memory_contents": contents}

    def modify_request(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        contents: Any = request.state.get("memory_contents", {})
        sections = [f"{heading}\n\n{text.rstrip()}" for heading, text in contents.items() if text.strip()]
        memory = MEMORY_SYSTEM_PROMPT.format(agent_memory="\n\n".join(sections) or "(No memory loaded)")
        earlier = request.system_message.content_blocks if request.system_message else []
        system = SystemMessage(content_blocks=[*earlier, {"type": "text", "text": f"\n\n{memory}"}])
        return super().modify_request(request.override(system_message=system))

    def _configured_file(self, path: str) -> _MemoryFile:
        inside = memory_path(self._plan, path)
        if inside is None:
            return _MemoryFile(str(as_written(self._plan, path)), in_workspace=False)
        return _MemoryFile(self._environment.workspace_path(inside), in_workspace=True)

    async def _load(
        self, file: _MemoryFile, contents: dict[str, str], importers: tuple[_MemoryFile, ...]
    ) -> None:
        """Add the file to `contents`, followed by the files that it imports."""
        if file.heading in contents or (importers and file in self._files):
            return
        try:
            text = await self._read(file)
            if importers:
                await self._check_import(file, text, contents, len(importers))
        except FileNotFoundError:
            # Most of what follows an @ is a person, a package or a decorator.
            if importers and file.path.endswith(".md"):
                _warn(f"{importers[-1].path} imports {file.path}, which does not exist.")
            return
        except ValueError as error:
            _warn(str(error))
            return
        contents[file.heading] = text
        for mention in await asyncio.to_thread(_mentions_in, text):
            imported = self._resolve_import(mention, file)
            if imported:
                await self._load(imported, contents, (*importers, file))
            elif mention.endswith(".md"):
                _warn(f"{file.path} cannot import {mention}, which is outside the workspace.")

    async def _read(self, file: _MemoryFile) -> str:
        """Return the file's text. Raises `FileNotFoundError`, or `ValueError` for any other failure."""
        if not file.in_workspace:
            path = resolve_unlinked(self._plan, file.path)
            if file not in self._files and not os.path.isfile(path):
                raise FileNotFoundError
            return await asyncio.to_thread(read_prompt_file, path)
        check_prompt_size(self._size_in_workspace(file), file.path)
        (download,) = await self._environment.backend.adownload_files([file.path])
        if download.content is not None:
            return decode_prompt(download.content, file.path)
        if download.error == "file_not_found" or (
            download.error == "is_directory" and file not in self._files
        ):
            raise FileNotFoundError
        raise ValueError(f"{file.path} cannot be read: {download.error}.")

    def _size_in_workspace(self, file: _MemoryFile) -> int:
        """Return the size of the local copy of the file, or 0. A backend can only download a file whole."""
        workspace = self._plan.workspace
        if workspace:
            with suppress(OSError, ValueError):
                relative = PurePosixPath(file.path).relative_to(self._environment.workspace_path(""))
                path = Path(os.path.realpath(workspace / relative))
                if path.is_relative_to(workspace):
                    return path.stat().st_size
        return 0

    async def _check_import(self, file: _MemoryFile, text: str, contents: dict[str, str], depth: int) -> None:
        """Raise `ValueError` if the import is not permitted, too deep or too large."""
        if file.in_workspace and not await self._can_read(file.path):
            raise ValueError(f"{file.path} is imported, but the agent's read_file may not read it freely.")
        if depth > _MAX_IMPORT_DEPTH:
            raise ValueError(f"{file.path} is more than {_MAX_IMPORT_DEPTH} imports deep.")
        if len(text) + sum(map(len, contents.values())) > MAX_BYTES:
            raise ValueError(f"Importing {file.path} would take the memory past {MAX_BYTES >> 20} MiB.")

    def _resolve_import(self, mention: str, importer: _MemoryFile) -> _MemoryFile | None:
        """Return the file that an `@path` mention names.

        Returns None if the path leads out of the workspace and the agent could have written the mention.
        """
        if importer.in_workspace:
            path = posixpath.normpath(posixpath.join(posixpath.dirname(importer.path), mention))
            is_inside = PurePosixPath(path).is_relative_to(self._environment.workspace_path(""))
            return _MemoryFile(path, in_workspace=True) if is_inside and not mention.startswith("~") else None
        real_importer = Path(os.path.realpath(importer.path))
        target = Path(os.path.normpath(real_importer.parent / os.path.expanduser(mention)))
        real_target = Path(os.path.realpath(target))
        workspace = self._plan.workspace
        if workspace and real_target.is_relative_to(workspace):
            relative = real_target.relative_to(workspace).as_posix()
            return _MemoryFile(self._environment.workspace_path(relative), in_workspace=True)
        if any(map(real_importer.is_relative_to, writable_folders(self._plan))):
            return None
        return _MemoryFile(str(target), in_workspace=False)


def _warn(cause: str) -> None:
    current_scope().turn.warn(f"A memory file is left out. {cause}")


@lru_cache(maxsize=64)
def _mentions_in(text: str) -> list[str]:
    """Return each `@path` of a Markdown text, except those in code."""
    if not _MENTION.search(text):
        return []
    from markdown_it import MarkdownIt  # Slow to import, and most memory files import nothing.

    blocks = MarkdownIt("zero").enable(["backticks", "blockquote", "code", "fence", "heading", "list"])
    prose = [
        part.content for block in blocks.parse(text) for part in block.children or () if part.type == "text"
    ]
    paths = (path.replace("\\ ", " ").rstrip(".,;:!?)*") for path in _MENTION.findall("\n".join(prose)))
    return [path for path in dict.fromkeys(paths) if path]
