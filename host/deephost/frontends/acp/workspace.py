"""Maps paths between the editor and the agent, which may see the same files under `/workspace` in a sandbox."""

import os
from pathlib import Path

from deephost import RunPlan
from deephost_config.sandbox_paths import workspace_root

_MAX_FILE_BYTES = 1024 * 1024


class EditorWorkspace:
    """The folder that an editor's session works in."""

    def __init__(self, cwd: Path, plan: RunPlan) -> None:
        self._cwd = cwd
        self._real = cwd.resolve()
        self._artifacts = plan.artifacts
        self._root = Path(workspace_root(plan.config, self._real))

    def editor_path(self, path_for_agent: str) -> Path | None:
        """Convert an agent's path to the editor's. Return None if it is outside the folder."""
        path = Path(os.path.normpath(self._root / path_for_agent))
        return self._cwd / path.relative_to(self._root) if path.is_relative_to(self._root) else None

    def agent_path(self, path_for_editor: Path) -> Path | None:
        """Convert an editor's path to the agent's. Return None if it is outside the folder."""
        path = Path(os.path.normpath(path_for_editor))
        top = next(filter(path.is_relative_to, (self._cwd, self._real)), None)
        return None if top is None else self._root / path.relative_to(top)

    def read_text(self, path_for_agent: str) -> str | None:
        """Return a file's present text, or None unless it is a small text file that the agent can read."""
        path = self.editor_path(path_for_agent)
        if path is None:
            return None
        try:
            file = Path(os.path.realpath(path))
            if self._real not in file.parents or self._artifacts in file.parents or not file.is_file():
                return None
            return file.read_bytes().decode() if file.stat().st_size <= _MAX_FILE_BYTES else None
        except (OSError, ValueError):
            return None
