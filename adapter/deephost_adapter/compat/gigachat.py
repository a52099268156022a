"""Adapts GigaChat's harness profile to an environment.

The profile assumes that the workspace is `/`, and that there is a shell. Each middleware here has the name of
one of the profile's, and so replaces it.
"""

import re
from pathlib import Path
from typing import Any

from deepagents_gigachat import (
    DeterministicOutputMiddleware,
    SpecificationAuditMiddleware,
    set_workspace_path,
)
from deepagents_gigachat.harness_profile import MemoryTaskMiddleware
from langchain.agents.middleware import AgentMiddleware, ToolCallRequest
from langchain_core.messages import ToolMessage


class GigaChatProfile:
    """Builds the replacement middleware for one workspace."""

    def __init__(self, workspace: Path, root: str) -> None:
        """`root` is the path at which the agent sees the folder `workspace`."""
        set_workspace_path(workspace)
        self._root = root.rstrip("/") + "/"

    def middleware(self, can_execute: bool) -> list[AgentMiddleware[Any, Any, Any]]:
        computing = _ComputedOutputs(self._root)
        if not can_execute:  # It would refuse to write a result until a command had been run.
            computing.workspace = None
        # Each reads the workspace from a context variable as it is made, and a subagent is compiled later.
        return [_RelativePaths(self._root), computing, _Audit(self._root), MemoryTaskMiddleware()]


class _RelativePaths(AgentMiddleware[Any, Any, Any]):
    """Makes the paths in the results of `glob` and `grep` relative to the workspace."""

    name = "PathNormalizerMiddleware"

    def __init__(self, root: str) -> None:
        # `glob` answers with a Python list, and `grep` with a path at the start of a line.
        self._starts = {
            "glob": re.compile(rf"((?:^\[|, )['\"]){re.escape(root)}"),
            "grep": re.compile(rf"(^){re.escape(root)}", re.MULTILINE),
        }

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Any) -> Any:
        result = await handler(request)
        start = self._starts.get(request.tool_call["name"])
        if start and isinstance(result, ToolMessage) and isinstance(result.content, str):
            return result.model_copy(update={"content": start.sub(r"\1", result.content)})
        return result


class _ComputedOutputs(DeterministicOutputMiddleware):  # type: ignore[misc, unused-ignore]
    """The profile's check that outputs are computed, with paths relative to the workspace."""

    name = DeterministicOutputMiddleware.name
    workspace: Path | None

    def __init__(self, root: str) -> None:
        super().__init__()
        self._root = root

    def _requires_computation(self, workspace: Path, path: str, content: str) -> bool:
        return bool(super()._requires_computation(workspace, path.removeprefix(self._root), content))


class _Audit(SpecificationAuditMiddleware):  # type: ignore[misc, unused-ignore]
    """The profile's specification audit, with paths relative to the workspace."""

    name = SpecificationAuditMiddleware.name

    def __init__(self, root: str) -> None:
        super().__init__()
        self._root = root

    def _read_path(self, call: dict[str, Any]) -> str:
        return str(call["args"].get("file_path") or "").removeprefix(self._root).removeprefix("./")
