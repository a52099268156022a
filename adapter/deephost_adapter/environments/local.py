"""`local`: file tools only, with the workspace as their root."""

import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from pathlib import Path

from deephost_adapter.environments.base import Environment, EnvironmentSpec
from deephost_adapter.environments.files.backend import FolderBackend, mount
from deephost_adapter.environments.files.notes import FileNotes
from deephost_adapter.environments.protection.backend import GuardedBackend
from deephost_adapter.environments.protection.guard import Guard
from deephost_adapter.environments.recorder import ChangeRecorder
from deephost_adapter.environments.workspace import OFFLOAD, Workspace


@asynccontextmanager
async def open_environment(spec: EnvironmentSpec) -> AsyncIterator[Environment]:
    skill_paths = {name: _skill_path(spec.workspace, name, folder) for name, folder in spec.skills.items()}
    mounts = [
        mount("/", spec.workspace, spec.plan),
        mount(OFFLOAD, spec.offload, spec.plan),
        *(
            mount(skill_paths[name], folder, spec.plan, writable=False)
            for name, folder in spec.skills.items()
        ),
    ]
    async with AsyncExitStack() as stack:
        recorder = stack.enter_context(closing(ChangeRecorder(spec)))
        guard = Guard(spec)
        stack.push_async_callback(guard.close)
        yield Workspace(
            backend=GuardedBackend(FolderBackend(mounts), {}, guard, root="/"),
            guard=guard,
            root="/",
            skill_paths=skill_paths,
            recorder=recorder,
            instructions="",
            middleware=[FileNotes()],
        )


def _skill_path(workspace: Path, name: str, folder: Path) -> str:
    """`/skills/<name>`, unless that would cover something else in the workspace."""
    own = workspace / "skills" / name
    covers_another = os.path.lexists(own) and os.path.realpath(own) != os.path.realpath(folder)
    return f"/.skills/{name}" if covers_another else f"/skills/{name}"
