"""Records what each turn changes, on a thread of its own, so that a cancel never has to wait for it."""

import asyncio
import os
import re
import stat
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from deephost.types.results import ArtifactRef
from deephost.workspace import files
from deephost.workspace.hidden import Hidden
from deephost.workspace.patch import make_patch, status_lines
from deephost.workspace.record import stored
from deephost.workspace.record.changes import IGNORED, Changes
from deephost.workspace.record.jobs import JobSighting
from deephost.workspace.record.tracker import ANY_FILE, HEARTBEAT_SECONDS, SecretFinder, Tracker
from deephost_adapter.environments.base import EnvironmentSpec, TurnChanges

T = TypeVar("T")

GRACE_SECONDS = 0.5
"""How long a turn that was told to end still waits for its patch."""
_MOST_NAMED = 10
# A file tool may take a path with one of these for another file than we would.
_UNCLEAR = re.compile(r"\.\.|\\|[^\x01-\x7f]")


@dataclass
class _Turn:
    folder: Path
    halt: asyncio.Future[Any]
    find_secrets: SecretFinder
    a_tool_ran: bool = False
    # The rest belongs to the thread.
    scopes: list[str] = field(default_factory=list)
    failure: OSError | None = None


class ChangeRecorder:
    def __init__(self, spec: EnvironmentSpec, find_jobs: Callable[[], JobSighting] | None = None) -> None:
        """`find_jobs` is for a sandbox whose background jobs can write to the workspace."""
        self._root, self._find_jobs = os.path.realpath(spec.workspace), find_jobs
        hidden = Hidden.within(spec.workspace.resolve(), spec.plan)
        self._tracker = Tracker(spec.workspace, spec.plan.artifacts, spec.scratch, hidden)
        self._thread: ThreadPoolExecutor | None = None
        self._heartbeat: asyncio.Task[None] | None = None
        self._turn: _Turn | None = None

    def begin_turn(self, turn_folder: Path, halt: asyncio.Future[Any], find_secrets: SecretFinder) -> None:
        """`find_secrets` is called on the recorder's thread, before and after each tool."""
        self._turn = _Turn(turn_folder, halt, find_secrets)

    async def begin_tool(self, path: str | None = None) -> str | None:
        """Call it before a tool that may change this file of the workspace, or any. `end_tool` takes the result."""
        turn = self._turn
        if turn is None:
            return None
        turn.a_tool_ran = True
        if self._heartbeat is None or self._heartbeat.done():
            self._heartbeat = asyncio.create_task(self._beat())
        return await asyncio.shield(self._submit(self._begin_tool, turn, path))

    async def end_tool(self, scope: str | None) -> None:
        """Record a tool's changes. Those of a tool that was cut short are recorded as the turn ends."""
        turn = self._turn
        if turn and scope is not None and not turn.halt.done():
            await asyncio.shield(self._submit(self._end_tools, turn, [scope]))

    async def end_turn(self) -> TurnChanges:
        turn, self._turn = self._turn, None
        if turn is None or not (turn.a_tool_ran or self._tracker.has_jobs):
            return TurnChanges()
        finishing = self._submit(self._end_turn, turn)
        await asyncio.wait([finishing, turn.halt], return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait([finishing], timeout=GRACE_SECONDS)
        if finishing.done():
            return finishing.result()
        return TurnChanges(
            warnings=["The turn ended before its workspace_patch was ready. See: deephost diff"]
        )

    def note_jobs(self) -> None:
        """Take a last look at the background jobs, before they are killed."""
        if self._thread and self._tracker.has_jobs:
            wait([self._thread.submit(self._see_jobs)], timeout=GRACE_SECONDS)

    def close(self) -> None:
        """What is not recorded by then, the caller records from the baseline."""
        if self._heartbeat:
            self._heartbeat.cancel()
        if self._thread:
            wait([self._thread.submit(self._tracker.close)], timeout=GRACE_SECONDS)
            self._thread.shutdown(wait=False)

    def _submit(self, work: Callable[..., T], *args: object) -> asyncio.Future[T]:
        self._thread = self._thread or ThreadPoolExecutor(1)
        return asyncio.wrap_future(self._thread.submit(work, *args))

    async def _beat(self) -> None:
        """Leave signs of life, by which a killed host's work is told from the user's later work."""
        looking = self._submit(self._see_jobs)
        while self._turn or self._tracker.has_jobs or not looking.done():
            await asyncio.sleep(HEARTBEAT_SECONDS)
            self._tracker.heartbeat()
            if looking.done() and self._tracker.has_jobs:
                looking = self._submit(self._see_jobs)

    def _see_jobs(self) -> None:
        # A running command's processes would pass for jobs.
        if self._find_jobs and self._tracker.has_jobs and not self._tracker.is_watching_all:
            with suppress(OSError):
                self._tracker.see_jobs(self._find_jobs())

    def _begin_tool(self, turn: _Turn, path: str | None) -> str:
        scope = path if path and _is_one_file(self._root, path) else ANY_FILE
        turn.scopes.append(scope)
        self._see_jobs()
        self._track(turn, lambda: self._tracker.begin_tool(scope))
        return scope

    def _end_tools(self, turn: _Turn, scopes: list[str]) -> None:
        for scope in scopes:
            turn.scopes.remove(scope)

        def end() -> None:
            if self._find_jobs and ANY_FILE in scopes and ANY_FILE not in turn.scopes:
                self._tracker.see_jobs(self._find_jobs())
            self._tracker.end_tools(scopes)

        self._track(turn, end)

    def _track(self, turn: _Turn, work: Callable[[], None]) -> None:
        """Run one step of the recording. After a failure no more is recorded, and the record stays incomplete."""
        if turn.failure is None:
            try:
                self._tracker.find_secrets = turn.find_secrets
                self._tracker.begin_turn(turn.folder)
                work()
            except OSError as error:
                turn.failure = error
                self._tracker.reset()

    def _end_turn(self, turn: _Turn) -> TurnChanges:
        if turn.scopes:
            self._end_tools(turn, list(turn.scopes))
        if self._tracker.has_jobs:
            self._see_jobs()
            self._end_tools(turn, [])
        try:
            if turn.failure:
                raise turn.failure
            return _report(turn.folder)
        except OSError as error:
            warning = (
                f"No workspace_patch was made for this turn, and a rewind may not undo all of it: {error}"
            )
            return TurnChanges(warnings=[warning])


def _is_one_file(root: str, path: str) -> bool:
    """Whether a file tool's write to `path` changes just that: it is no folder, and no symlink is involved."""
    full = os.path.join(root, path)
    try:
        if _UNCLEAR.search(path) or os.path.realpath(full) != full:
            return False
        return stat.S_ISREG(os.lstat(full).st_mode)
    except OSError as error:
        return isinstance(error, FileNotFoundError)


def _report(folder: Path) -> TurnChanges:
    with suppress(OSError):  # It holds something.
        folder.rmdir()
    records = stored.Records()
    changes = Changes(records.steps(folder))
    patch, report = make_patch(changes, records), TurnChanges()
    if patch.data:
        report.artifacts = [
            ArtifactRef(
                name="workspace_patch", kind="patch", path=folder / stored.PATCH, media_type="text/x-diff"
            ),
            ArtifactRef(
                name="workspace_status", kind="log", path=folder / stored.STATUS, media_type="text/plain"
            ),
        ]
        for artifact, content in zip(report.artifacts, (patch.data, status_lines(patch)), strict=True):
            with stored.replacing(artifact.path) as file:
                file.write(content)
    beyond_rewind = {files.printable(path): why for path, why in (changes.lost | changes.left_out).items()}
    not_in_patch = {path: why for path, why in patch.left_out.items() if why != IGNORED}
    if not_in_patch:
        report.warnings.append(
            f"No workspace_patch was made for these changed files: {_listed(not_in_patch)}."
        )
    if beyond_rewind:
        report.warnings.append(f"A rewind cannot bring back what these were: {_listed(beyond_rewind)}.")
    return report


def _listed(reasons: Mapping[str, str]) -> str:
    named = [f"{path!r} ({reason})" for path, reason in sorted(reasons.items())]
    if len(named) > _MOST_NAMED:
        named[_MOST_NAMED:] = [f"and {len(named) - _MOST_NAMED:,} more"]
    return ", ".join(named)
