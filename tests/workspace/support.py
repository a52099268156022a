"""A workspace whose turns are plain functions, recorded by the real recorder."""

import asyncio
import os
import stat
import uuid

from deephost.workspace.patch import patch_of
from deephost.workspace.record.jobs import JobSighting
from deephost.workspace.record.tracker import Secrets, settle
from deephost.workspace.undo.plan import plan_files
from deephost.workspace.undo.restore import Restore
from deephost_adapter.environments.recorder import ChangeRecorder
from tests.environments.support import spec_for
from tests.support.programs import git


class Project:
    def __init__(self, base):
        self.spec = spec_for(base, artifacts="state")
        self.path, self.runtime, self.secrets = self.spec.workspace, self.spec.offload.parent, Secrets()
        self.folders = []
        self.find_jobs = None
        self.recorder = self._new_recorder()

    def _new_recorder(self):
        return ChangeRecorder(
            self.spec, lambda: self.find_jobs() if self.find_jobs else JobSighting({}, set(), set())
        )

    def commit(self, *init_options):
        git(self.path, "init", *init_options)
        git(self.path, "add", ".")
        git(self.path, "commit", "--allow-empty", "-m", "first")

    def begin(self):
        self.folders.append(self.runtime / "turns" / str(len(self.folders) + 1))
        self.halt = asyncio.get_running_loop().create_future()
        self.recorder.begin_turn(self.folders[-1], self.halt, lambda changed: self.secrets)

    async def tool(self, change, named=None):
        scope = await self.recorder.begin_tool(named)
        change()
        await self.recorder.end_tool(scope)

    async def turn(self, change, named=None):
        self.begin()
        await self.tool(change, named)
        return await self.recorder.end_turn()

    def restart(self):
        """As when a host stops, and its caller records the rest."""
        self.recorder.close()
        settle(self.spec.scratch, lambda changed: self.secrets, just_ended=True)
        self.recorder = self._new_recorder()

    def kill(self):
        """The host's files are closed with nothing more written."""
        self.recorder._tracker._baseline.close()
        self.recorder._tracker._baseline = None
        self.recorder.close()
        self.recorder = self._new_recorder()

    def patch(self):
        return patch_of(self.folders)

    def rewind(self, to_turn=0, **options):
        return self.travel(range(to_turn + 1, len(self.folders) + 1), [], **options)

    def redo(self):
        return self.travel([], range(1, len(self.folders) + 1))

    def travel(self, undone, redone, name=None, skip_conflicts=False):
        self.restart()
        restore = Restore(self.path, self.runtime, name or uuid.uuid4().hex, self.secrets.masked)
        if not restore.has_begun:
            secrets = self.secrets.masked
            restore.begin(
                plan_files(self.path, self.runtime, undone, redone, secrets, skip_conflicts=skip_conflicts)
            )
        return restore.finish()

    def stored_bytes(self):
        """What the runtime takes of the disk. A second name for a workspace's file takes nothing."""
        stats = [file.lstat() for file in self.spec.plan.artifacts.rglob("*") if file.is_file()]
        return sum(info.st_size for info in stats if info.st_nlink == 1)


def tree(root, *, as_git_sees=False):
    """Every entry's mode and content."""
    found = {}
    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (os.path.join(folder, name) for name in (*folders, *files)):
            mode = os.lstat(path).st_mode
            if stat.S_ISDIR(mode) and as_git_sees:
                continue
            content = os.readlink(path) if stat.S_ISLNK(mode) else None
            if stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    content = file.read()
            found[os.path.relpath(path, root)] = mode & 0o170100 if as_git_sees else mode, content
    return found
