"""Deep Agents' path permissions, enforced on the backend.

Its own check lets `/secrets/.env` past the rule `/secrets/**`, and follows symlinks only in its own backend.
"""

import os
import posixpath
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

from deepagents.backends import CompositeBackend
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
from langchain_core.messages import ToolCall
from wcmatch import glob as wildcards

from deephost_adapter.environments.files.notes import add_notes
from deephost_adapter.environments.files.replaced import current_replaced
from deephost_adapter.environments.files.tools import FileTools
from deephost_adapter.environments.guest.files.mounts import as_on_disk
from deephost_adapter.environments.threads import in_thread
from deephost_adapter.environments.workspace import OFFLOAD, PATH_ARGUMENTS, WRITING_TOOLS
from deephost_config.permissions import Operation, PermissionConfig, PermissionMode

_FLAGS = wildcards.BRACE | wildcards.GLOBSTAR | wildcards.DOTGLOB
_STRICTNESS = get_args(PermissionMode).index


class PathRules:
    """Decides whether a file operation is allowed, denied or needs approval."""

    def __init__(self, rule_lists: Sequence[Sequence[PermissionConfig]], workspace: Path) -> None:
        """The strictest of the lists decides, so that a subagent's can only narrow the main agent's."""
        self._lists = [[(rule, _compile(rule)) for rule in rules] for rules in rule_lists]
        self._workspace = Path(os.path.realpath(workspace))
        self.hides_files = any(
            rule.mode != "allow" and "read" in rule.operations for rules in rule_lists for rule in rules
        )
        self._may_ask = any(rule.mode == "interrupt" for rules in rule_lists for rule in rules)

    def mode(self, operation: Operation, path: str | None) -> PermissionMode:
        """Return the strictest mode for the path as given and for the target of its symlinks."""
        path = _normalize(path)
        if path.startswith(f"{OFFLOAD}/"):
            return "allow"  # Results that were too long to show, and so hold only what was allowed.
        real = Path(os.path.realpath(self._on_disk(path)))
        names = {path}
        if real.is_relative_to(self._workspace):
            names.add(_normalize(real.relative_to(self._workspace).as_posix()))
        end = "/" if os.path.isdir(real) else ""  # So that `/a/**` covers the folder `/a` itself.
        modes = [
            _first_match(rules, operation, name.rstrip("/") + end) for rules in self._lists for name in names
        ]
        return max(modes, key=_STRICTNESS)

    def mode_of_removal(self, path: str) -> PermissionMode:
        """Return the strictest write mode for the path and everything under it."""
        top = self._on_disk(_normalize(path))
        if top.is_symlink():
            return self.mode("write", path)
        modes = {self.mode("write", path)}
        for folder, folders, files in os.walk(top):
            inside = Path(folder).relative_to(self._workspace)
            modes.update(self.mode("write", str(inside / name)) for name in (*folders, *files))
        return max(modes, key=_STRICTNESS)

    async def asks(self, call: ToolCall) -> bool:
        """Whether the call must wait for approval."""
        if not self._may_ask or call["name"] not in PATH_ARGUMENTS:
            return False
        operation: Operation = "write" if call["name"] in WRITING_TOOLS else "read"
        argument = PATH_ARGUMENTS[call["name"]]
        path = str(call["args"].get(argument) or "/")
        if call["name"] == "delete":
            return await in_thread(self.mode_of_removal, path) == "interrupt"
        return self.mode(operation, path) == "interrupt"

    def guard(self, backend: BackendProtocol) -> BackendProtocol:
        """Wrap a backend so that it enforces these rules."""
        assert isinstance(backend, CompositeBackend) and isinstance(backend.default, FileTools)
        return CompositeBackend(_PermittedFiles(backend.default, self), {}, artifacts_root=OFFLOAD)

    def _on_disk(self, path: str) -> Path:
        return Path(as_on_disk(str(self._workspace / path.lstrip("/").replace("\0", ""))))


def _first_match(
    rules: Sequence[tuple[PermissionConfig, wildcards.WcMatcher[str]]], operation: Operation, path: str
) -> PermissionMode:
    for rule, patterns in rules:
        if operation in rule.operations and patterns.match(path):
            return rule.mode
    return "allow"


def _compile(rule: PermissionConfig) -> wildcards.WcMatcher[str]:
    """Compile a rule's patterns. A rule that restricts a folder by name covers its contents too."""
    named = [path.rstrip("/") for path in rule.paths if rule.mode != "allow"]
    folders = [f"{path}/**" for path in named if "*" not in posixpath.basename(path)]
    return wildcards.compile([*rule.paths, *folders], flags=_FLAGS)


def _normalize(path: str | None) -> str:
    """Normalize a path as Deep Agents does before it calls the backend."""
    return posixpath.normpath("/" + (path or "").replace("\\", "/").lstrip("/"))


def _denied_message(operation: Operation, path: str | None) -> str:
    return f"permission denied for {operation} on {_normalize(path)}"


class _PermittedFiles(BackendProtocol):
    """File tools behind the rules. Methods that the host does not call are left to raise, so none bypasses them."""

    def __init__(self, files: FileTools, rules: PathRules) -> None:
        self._files = files
        self._rules = rules

    async def aread(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        if self._rules.mode("read", file_path) == "deny":
            return ReadResult(error=_denied_message("read", file_path))
        return await self._files.aread(file_path, offset, limit)

    async def awrite(self, file_path: str, content: str) -> WriteResult:
        if self._rules.mode("write", file_path) == "deny":
            return WriteResult(error=f"Error: {_denied_message('write', file_path)}")
        current_replaced().is_readable = self._rules.mode("read", file_path) == "allow"
        return await self._files.awrite(file_path, content)

    async def aedit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> EditResult:
        # Whether an edit finds its text tells what the file holds.
        for operation in get_args(Operation):
            if self._rules.mode(operation, file_path) == "deny":
                return EditResult(error=f"Error: {_denied_message(operation, file_path)}")
        return await self._files.aedit(file_path, old_string, new_string, replace_all)

    async def adelete(self, file_path: str) -> DeleteResult:
        if await in_thread(self._rules.mode_of_removal, file_path) == "deny":
            return DeleteResult(error=f"Error: {_denied_message('write', file_path)}, or on something in it")
        return await self._files.adelete(file_path)

    async def als(self, path: str) -> LsResult:
        found = await self._files.als(path)
        shown = await self._readable([entry["path"] for entry in found.entries or ()], "interrupt")
        if not shown and self._rules.mode("read", path) == "deny":
            return LsResult(error=_denied_message("read", path))
        return replace(found, entries=found.entries and [e for e in found.entries if e["path"] in shown])

    async def aglob(self, pattern: str, path: str | None = None) -> GlobResult:
        found = await self._files.aglob(pattern, path)
        shown = await self._readable([match["path"] for match in found.matches or ()], "interrupt")
        if not shown and self._rules.mode("read", path) == "deny":
            return GlobResult(error=_denied_message("read", path))
        return replace(found, matches=found.matches and [m for m in found.matches if m["path"] in shown])

    async def agrep(
        self, pattern: str, path: str | None = None, glob: str | None = None, *, max_count: int | None = None
    ) -> GrepResult:
        # Cut only after the filter, or hidden matches would displace the others, which reveals them.
        mode = self._rules.mode("read", path)
        approved: PermissionMode = "interrupt" if mode == "interrupt" else "allow"
        found = await self._files.agrep_among(
            lambda paths: self._readable(paths, approved), pattern, path, glob
        )
        matches = found.matches or []
        if not matches and mode == "deny":
            return GrepResult(error=f"Error: {_denied_message('read', path)}")
        kept = matches[:max_count]
        return replace(found, matches=kept, truncated=found.truncated or len(kept) < len(matches))

    async def _readable(self, paths: list[str], strictest: PermissionMode) -> set[str]:
        """Return the paths whose read mode is `allow` or `strictest`."""
        # Noted even if nothing was left out. Otherwise a search could probe a hidden file's text.
        if self._rules.hides_files:
            add_notes(["Files that the permissions guard are left out."])
        modes = ("allow", strictest)
        return await in_thread(
            lambda: {path for path in set(paths) if self._rules.mode("read", path) in modes}
        )
