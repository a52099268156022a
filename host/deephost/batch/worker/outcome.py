"""Move files between the caller and a worker: a task's attachments, and its result's artifacts."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from deephost.batch.results.model import TaskResult
from deephost.batch.tasks.model import Task
from deephost.sdk import Fabric
from deephost.types.content import attachments_in
from deephost.types.errors import error_for
from deephost.types.results import ArtifactManifest, ArtifactRef
from deephost.workspace.artifacts import make_artifacts_folder
from deephost_config.root import FabricConfig

_TASKS_FOLDER = "tasks"


@dataclass(frozen=True)
class Outcome:
    """An attempt's result, with the contents of the files that it names."""

    result: TaskResult
    files: dict[Path, bytes] = field(default_factory=dict)
    """By where they belong on the caller's disk."""

    @classmethod
    def gather(cls, result: TaskResult, state: Path, artifacts: Path) -> Self:
        """Read the result's artifacts from `state`, and point it at where the caller will keep them."""
        runtime_folder = state / result.runtime_id
        home = artifacts / _TASKS_FOLDER / result.runtime_id
        files: dict[Path, bytes] = {}
        kept: list[ArtifactRef] = []
        moves = {runtime_folder: home}
        for artifact in result.artifacts.artifacts:
            path = artifact.path
            content = path.read_bytes() if path.is_file() else b""
            if content:
                inside = path.is_relative_to(runtime_folder)
                moves[path] = home / (path.relative_to(runtime_folder) if inside else path.name)
                files[moves[path]] = content
                kept.append(artifact)
        manifest = ArtifactManifest(root=artifacts, artifacts=kept)
        # Error messages and telemetry name these paths too, so they are replaced everywhere.
        text = json.dumps(result.model_copy(update={"artifacts": manifest}).to_mapping())
        for old, new in reversed(moves.items()):
            text = text.replace(json.dumps(str(old))[1:-1], json.dumps(str(new))[1:-1])
        return cls(TaskResult.from_mapping(json.loads(text)), files)

    def save_files(self, artifacts: Path) -> None:
        try:
            for path, content in self.files.items():
                make_artifacts_folder(artifacts)
                (artifacts / _TASKS_FOLDER).mkdir(mode=0o700, exist_ok=True)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
        except OSError as error:
            message = (
                f"A task's files cannot be kept in {artifacts}: {error}. Mend that, and run the batch again."
            )
            raise error_for("storage_failed", message) from None


def read_attachments(task: Task) -> list[dict[str, Any]]:
    """Read a task's attachments in the caller, whose disk a worker may not see. Blocks."""
    return [{"name": path.name, "data": path.read_bytes()} for path in map(Path, task.attachments)]


async def keep_attachments(
    result: TaskResult, config: FabricConfig, base_dir: Path, state: Path
) -> TaskResult:
    """Save the attachments, as the model got them, as artifacts before the runtime is deleted."""
    first = result.output.messages[:1]
    files = {file.key: file for message in first for file in attachments_in(message["content"])}
    kept = []
    for key, file in files.items():
        path = state / f"attachment-{key[:16]}"
        path.write_bytes(
            await Fabric().read_attachment(config, result.runtime_id, key=key, base_dir=base_dir)
        )
        metadata = {"key": key, "name": file.name}
        kept.append(
            ArtifactRef(
                name="attachment", kind="file", path=path, media_type=file.media_type, metadata=metadata
            )
        )
    manifest = result.artifacts.model_copy(update={"artifacts": [*result.artifacts.artifacts, *kept]})
    return result.model_copy(update={"artifacts": manifest})
