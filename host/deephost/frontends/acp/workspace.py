"""The editor's folder. The agent may know its files by other paths, as under `/workspace` in a sandbox."""

import os
from pathlib import Path

from deephost import RunPlan
from deephost_config.sandbox_paths import workspace_root

_MAX_FILE_BYTES = 1024 * 1024


class EditorWorkspace:
    def __init__(self, cwd: Path, plan: RunPlan) -> None:
        self._cwd, self._real, self._artifacts = cwd, cwd.resolve(), plan.artifacts
        self._root = Path(workspace_root(plan.config, self._real))

    def editor_path(self, path_for_agent: str) -> Path | None:
        """None for a path outside the folder."""
        path = Path(os.path.normpath(self._root / path_for_agent))
        return self._cwd / path.relative_to(self._root) if path.is_relative_to(self._root) else None

    def agent_path(self, path_for_editor: Path) -> Path | None:
        """None for a path outside the folder."""
        path = Path(os.path.normpath(path_for_editor))
        top = next(filter(path.is_relative_to, (self._cwd, self._real)), None)
        return top and self._root / path.relative_to(top)

    def read_text(self, path_for_agent: str) -> str | None:
        """What the file holds now, if it is text that the agent could read too."""
        if (path := self.editor_path(path_for_agent)) is None:
            return None
        try:
            file = Path(os.path.realpath(path))
            if self._real not in file.parents or self._artifacts in file.parents or not file.is_file():
                return None
            return file.read_bytes().decode() if file.stat().st_size <= _MAX_FILE_BYTES else None
        except (OSError, ValueError):
            return None
