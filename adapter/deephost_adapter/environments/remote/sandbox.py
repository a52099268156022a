"""A runtime's remote sandbox: created, filled, replaced when lost, and killed."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from typing import Any

from deephost.types.errors import root_cause
from deephost.workspace.hidden import Hidden
from deephost_adapter.environments.base import EnvironmentSpec
from deephost_adapter.environments.commands.machine import Job, SandboxLost
from deephost_adapter.environments.guest.archive import scan
from deephost_adapter.environments.protection.guard import Guard
from deephost_adapter.environments.remote.folder import RemoteFolder
from deephost_adapter.environments.remote.handle import Handle, ServiceError
from deephost_adapter.environments.remote.machine import RemoteMachine
from deephost_adapter.environments.remote.mirror import Mirror
from deephost_adapter.environments.threads import in_thread
from deephost_config.sandbox_paths import skills_root, workspace_root

STOP_SECONDS = 2.5
logger = logging.getLogger(__name__)


class RemoteSandbox:
    """A `ManagedMachine` that forwards to the current sandbox, so the graph keeps its backend when that is
    replaced.
    """

    mirror: Mirror
    _machine: RemoteMachine
    _as_root: RemoteMachine

    def __init__(self, spec: EnvironmentSpec, create: Callable[[], Handle], user: str, guard: Guard) -> None:
        self._guard = guard
        self._spec = spec
        self._create = create
        self._user = user
        self._creating: asyncio.Future[Handle] | None = None

    @property
    def id(self) -> str:
        return self._machine.id

    @property
    def lost(self) -> SandboxLost | None:
        return self._machine.lost or self._as_root.lost

    def job(self, request: Mapping[str, Any]) -> Job:
        return self._machine.job(request)

    def read(self, path: str) -> bytes:
        return self._machine.read(path)

    def write(self, path: str, data: bytes) -> None:
        self._machine.write(path, data)

    async def start(self) -> None:
        self._creating = in_thread(self._create)
        try:
            handle = await asyncio.shield(self._creating)
            as_root = RemoteMachine(handle, "root")
            self.mirror = await in_thread(self._upload_files, as_root)
        except Exception as error:
            raise OSError(
                str(error) if isinstance(error, OSError | SandboxLost) else root_cause(error)
            ) from error
        self._machine = RemoteMachine(handle, self._user)
        self._as_root = as_root

    async def stop(self) -> None:
        creating, self._creating = self._creating, None
        try:
            async with asyncio.timeout(STOP_SECONDS):
                # A start that was cancelled may still be creating its sandbox.
                if creating:
                    await asyncio.wait([creating])
                    if not creating.exception():
                        await in_thread(_kill, creating.result())
        except (TimeoutError, ServiceError) as error:
            logger.warning("The sandbox was not killed, and will end with its lifetime: %s", error)

    def _upload_files(self, as_root: RemoteMachine) -> Mirror:
        """Copy the skills and the workspace into a new sandbox."""
        plan = self._spec.plan
        for name, folder in self._spec.skills.items():
            files = scan(str(folder), Hidden.within(folder, plan).covers, [])
            RemoteFolder(as_root, f"{skills_root(plan.config)}/{name}", "root").upload(str(folder), files)
        remote = RemoteFolder(as_root, workspace_root(plan.config, self._spec.workspace), self._user)
        mirror = Mirror(self._spec.workspace, Hidden.within(self._spec.workspace, plan), remote, self._guard)
        mirror.push()
        return mirror


def _kill(handle: Handle) -> None:
    """Kill the sandbox, with one retry. It is no error if it has ended already."""
    for last_try in (False, True):
        try:
            return handle.kill()
        except ServiceError as error:
            if error.gone:
                break
            if last_try:
                raise
    return None
