"""A task's attachments, on their way to a worker and back into its result."""

from pathlib import Path
from typing import Any

from deephost.batch.results import TaskResult
from deephost.batch.tasks import Task
from deephost.sdk import Fabric
from deephost.types.content import attachments_in
from deephost.types.results import ArtifactRef
from deephost_config.root import FabricConfig


def read_attachments(task: Task) -> list[dict[str, Any]]:
    """Blocks. Done in the caller, as a worker may not see its disk."""
    return [{"name": path.name, "data": path.read_bytes()} for path in map(Path, task.attachments)]


async def keep_attachments(
    result: TaskResult, config: FabricConfig, base_dir: Path, state: Path
) -> TaskResult:
    """As artifacts and as the model got them, for the task's runtime is about to be deleted."""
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
