"""Record what the agent changes in a workspace, and nothing that the user does. All of it blocks.

The workspace is compared with the baseline as each tool call begins and as it ends. What differs at the
beginning is the user's, or a background job's. What differs at the end is the agent's, and is stored as a step.
"""

import os
import shutil
import stat
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from deephost.resolve.redaction.redactor import Redactor
from deephost.workspace.files import CHANGED_NS, MODE
from deephost.workspace.hidden import Hidden
from deephost.workspace.record import repository, stored
from deephost.workspace.record.baseline import Baseline, Update
from deephost.workspace.record.changes import Step
from deephost.workspace.record.checkouts import git_path
from deephost.workspace.record.jobs import Jobs, JobSighting
from deephost.workspace.record.markers import BASELINE_FOLDER, JOBS_AT_WORK, TOOL_AT_WORK
from deephost.workspace.record.masks import Masks
from deephost.workspace.record.repository import GitState
from deephost.workspace.record.snapshot import Differences
from deephost.workspace.record.steps import StepBuilder

ANY_FILE = ""
"""The scope of a tool that may change anything. Another scope is the path of one file."""
HEARTBEAT_SECONDS = 0.5
_DYING_NS = 1_200_000_000
"""How long after its last heartbeat a killed host's commands may have gone on."""


@dataclass
class Secrets:
    masked: list[str] = field(default_factory=list)
    """Those that the config hands on. They are stored nowhere."""
    in_workspace: list[str] = field(default_factory=list)
    """Those from the workspace's env files. They must be stored, or a rewind could not bring such a file back."""


SecretFinder = Callable[[Iterable[str]], Secrets]
"""Takes the paths that have changed, as a tool may have written an env file, and returns all known secrets."""


def secrets_of(redactor: Redactor, changed: Iterable[str]) -> Secrets:
    redactor.watch(changed)
    known = redactor.refresh().conversation
    return Secrets(known.config_secrets, known.workspace_secrets)


class Tracker:
    """Records the steps of each turn. It takes one call at a time. After an `OSError`, call `reset`."""

    def __init__(self, workspace: Path, ceiling: Path, scratch: Path, hidden: Hidden) -> None:
        self._root, self._ceiling, self._hidden = os.path.realpath(workspace), ceiling, hidden
        self._folder = scratch / BASELINE_FOLDER
        self._baseline: Baseline | None = None
        self._scopes: list[str] = []
        self._jobs = Jobs()
        self._turn_folder, self._step_count = Path(), 0
        self._made: dict[str, str] = {}
        self._secrets = Secrets()
        self.find_secrets: SecretFinder = lambda changed: Secrets()

    @property
    def has_jobs(self) -> bool:
        return bool(self._jobs)

    @property
    def is_watching_all(self) -> bool:
        """Whether a tool is at work that may change any file."""
        return ANY_FILE in self._scopes

    def begin_turn(self, turn_folder: Path) -> None:
        if turn_folder != self._turn_folder:
            self._turn_folder = turn_folder
            self._step_count = stored.count_steps(turn_folder)
            self._made = {}

    def begin_tool(self, scope: str) -> None:
        """Take in the user's changes within `scope`, and count later ones there as the agent's."""
        if self._baseline and self._baseline.is_wasteful and not self._scopes and not self._jobs:
            self.reset()
        stored.mark_pending(self._turn_folder)
        if ANY_FILE in self._scopes:
            self._scopes.append(scope)
            self._save_notes()
        else:
            self._compare([scope], [*self._scopes, scope])

    def end_tools(self, scopes: Iterable[str]) -> None:
        """Record what these tools changed. With none, record what background jobs did."""
        ended, remaining = list(scopes), list(self._scopes)
        for scope in ended:
            if scope in remaining:
                remaining.remove(scope)
        if ANY_FILE in remaining:
            self._scopes = remaining
            self._save_notes()
        else:
            self._compare(ended or [ANY_FILE], remaining)

    def see_jobs(self, sighting: JobSighting) -> None:
        before = self._notes(self._scopes)
        self._jobs.see(sighting)
        if self._notes(self._scopes) != before:
            self._save_notes()

    def heartbeat(self) -> None:
        """Say that the host lives. It may be called from another thread."""
        for marker in (TOOL_AT_WORK, JOBS_AT_WORK):
            with suppress(OSError):
                os.utime(self._folder / marker)

    def reset(self) -> None:
        """Drop the baseline. The next tool call makes a new one."""
        if self._baseline:
            self._baseline.delete()
        self._baseline, self._scopes, self._jobs = None, [], Jobs()

    def close(self) -> None:
        """Leave the baseline for `settle` if there may be more to record, and otherwise delete it."""
        if self._baseline and (self._scopes or self._jobs):
            self._baseline.close()
            self._baseline = None
        self.reset()
        with suppress(OSError):
            self._folder.parent.rmdir()

    def _compare(self, scopes: list[str], next_scopes: list[str], until_ns: int | None = None) -> None:
        """Bring the baseline up to date within `scopes`. What changed after `until_ns` is the user's."""
        if self._baseline is None:
            self._baseline = Baseline.create(self._folder, self._root, self._ceiling, self._hidden)
        baseline = self._baseline
        step = Step(prefix=baseline.checkouts.prefix)
        gone: list[str] = []
        if ANY_FILE in scopes:
            found = baseline.snapshot.compare_all(trust_watcher=not self._scopes and not self._jobs)
            update = Update(found, baseline.checkouts.read(found.checkouts, step))
            gone = _find_gone_checkouts(baseline, update, step)
        else:
            update = Update(baseline.snapshot.compare_paths(scopes), {})

        agents = self._find_agents_paths(baseline, update.found, step, until_ns)
        if ANY_FILE in self._scopes:
            _compare_checkouts(baseline, update.states, gone, step, until_ns)
        self._secrets = self.find_secrets(update.found.stamps)
        masked = set(self._secrets.masked) - set(self._secrets.in_workspace)
        baseline.prepare(update, agents, gone, Masks(masked))
        agents = {path for path in agents if not baseline.is_unchanged(update, path)}
        self._record(baseline, update, step, agents, gone)

        if ANY_FILE in scopes:
            self._jobs = self._jobs.after_walk()
        baseline.follow_checkouts(update, gone)
        baseline.commit(update, self._notes(next_scopes))
        self._scopes = next_scopes
        self._mark()

    def _find_agents_paths(
        self, baseline: Baseline, found: Differences, step: Step, until_ns: int | None
    ) -> set[str]:
        """The changed paths that are the work of a tool or a job. Those in doubt are noted in `step`."""
        if not self._scopes and not self._jobs:
            return set()
        unseen = baseline.snapshot.unseen_folders()
        changed = {
            path
            for path, stamp in found.stamps.items()
            if not (path.startswith(unseen) or self._hidden.covers(path))
            and not (until_ns and stamp and stamp[CHANGED_NS] > until_ns and not stat.S_ISDIR(stamp[MODE]))
        }
        new = {path for path in changed if baseline.snapshot.stamp_of(path) is None}
        if ANY_FILE in self._scopes:
            newly_closed = found.unreadable.keys() - baseline.snapshot.unreadable
            step.left_out |= {path: found.unreadable[path] for path in newly_closed}
            if self._jobs:
                self._jobs.recent |= new
            return changed
        agents = {
            path for path in changed if any(f"{scope}/".startswith(f"{path}/") for scope in self._scopes)
        }
        if self._jobs:
            agents |= self._jobs.claim(changed - agents, new)
        if self._jobs.have_written:
            step.uncertain = sorted(
                path for path in changed - agents if _is_changed_file(baseline, found, path)
            )
        return agents

    def _record(
        self, baseline: Baseline, update: Update, step: Step, agents: set[str], gone: list[str]
    ) -> None:
        if not agents and not step:
            return
        masks = Masks([*self._secrets.masked, *self._secrets.in_workspace])
        number = self._step_count + 1
        with stored.StepWriter(self._turn_folder, number, masks, self._secrets.in_workspace) as writer:
            StepBuilder(baseline, update, step, writer).build(agents, set(map(git_path, gone)), self._made)
            if step:
                writer.finish(step, self._root)
                self._step_count = number

    def _notes(self, scopes: list[str]) -> dict[str, Any]:
        """All that `settle` needs besides the baseline."""
        return {
            "scopes": scopes,
            # Without the counts of writes, which change all the time.
            "jobs": asdict(self._jobs) | {"writes": {0: 0} if self._jobs.writes else {}},
            "turn_folder": os.path.relpath(self._turn_folder, self._folder),
            "step_count": self._step_count,
            "secrets": self._secrets.in_workspace,
        }

    def _save_notes(self) -> None:
        if self._baseline:
            nothing = self._baseline.snapshot.compare_paths([])
            self._baseline.commit(Update(nothing, {}), self._notes(self._scopes))
            self._mark()

    def _mark(self) -> None:
        """Show other processes whether there may be more to record."""
        for marker, is_so in ((TOOL_AT_WORK, self._scopes), (JOBS_AT_WORK, self._jobs)):
            if is_so:
                (self._folder / marker).touch()
            else:
                (self._folder / marker).unlink(missing_ok=True)
        if not self._scopes:
            stored.mark_complete(self._turn_folder)

    def _finish_for_ended_host(self, baseline: Baseline, notes: dict[str, Any], until_ns: int | None) -> None:
        self._baseline = baseline
        self._scopes = notes["scopes"]
        self._jobs = Jobs(**notes["jobs"])
        self._turn_folder = Path(os.path.normpath(self._folder / notes["turn_folder"]))
        self._step_count = notes["step_count"]
        if self._scopes or self._jobs:
            self._compare([ANY_FILE] if self._jobs else self._scopes, [], until_ns)


def settle(scratch: Path, find_secrets: SecretFinder, *, just_ended: bool) -> None:
    """Record what a host that has ended had not, and delete its baseline.

    Unless it `just_ended`, its last heartbeat tells the agent's changes from the user's later ones. If this
    fails, the turn stays marked as cut short, and a rewind says so.
    """
    folder = scratch / BASELINE_FOLDER
    with suppress(OSError):
        loaded = Baseline.load(folder)
        if loaded:
            baseline, notes = loaded
            heartbeats = [marker.stat().st_mtime_ns for marker in folder.glob("*-at-work")]
            until_ns = None if just_ended or not heartbeats else max(heartbeats) + _DYING_NS
            tracker = Tracker(Path(baseline.root), Path(), scratch, baseline.hidden)
            tracker.find_secrets = partial(_with_earlier, notes["secrets"], find_secrets)
            try:
                tracker._finish_for_ended_host(baseline, notes, until_ns)
            finally:
                baseline.close()
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        scratch.rmdir()


def _with_earlier(earlier: list[str], find_secrets: SecretFinder, changed: Iterable[str]) -> Secrets:
    """Add the secrets that the ended host had seen, whose env files may be gone."""
    found = find_secrets(changed)
    return Secrets(found.masked, found.in_workspace + earlier)


def _find_gone_checkouts(baseline: Baseline, update: Update, step: Step) -> list[str]:
    """The checkouts in the workspace that were deleted, moved away or replaced. Their `.git` counts as changed."""
    checkouts = baseline.checkouts
    gone = []
    for top in checkouts.states:
        is_replaced = top in update.states and checkouts.lost_its_history(top, update.states[top])
        if top.split("/")[0] != ".." and (is_replaced or top not in update.found.checkouts):
            gone.append(top)
    has_backup = any(map(checkouts.backup_of, gone))
    for path in map(git_path, gone):
        update.found.stamps.setdefault(
            path, baseline.snapshot.stamp_of(path)
        )  # An emptied one may keep its stamp.
        if has_backup:  # That takes the place of what git cannot read, its submodules' folders included.
            step.left_out.pop(path, None)
    return gone


def _compare_checkouts(
    baseline: Baseline,
    states: dict[str, GitState | None],
    gone: list[str],
    step: Step,
    until_ns: int | None,
) -> None:
    """Note in `step` how HEAD and the index of each checkout have moved."""
    for top, after in states.items():
        before = baseline.checkouts.states.get(top)
        is_new = top in gone or top not in baseline.checkouts.states
        if after is None or after == before:
            continue
        if until_ns and baseline.checkouts.last_worked_ns(top) > until_ns:
            step.left_out[git_path(top)] = "git was used after the agent's host had died"
        elif is_new:  # Only so that a later commit of the user's in it shows.
            step.git[top] = repository.compare(after, after)
        elif before:
            change = repository.compare(before, after)
            if any(old != new for old, new in change.values()):
                step.git[top] = change


def _is_changed_file(baseline: Baseline, found: Differences, path: str) -> bool:
    old, new = baseline.snapshot.stamp_of(path), found.stamps[path]
    return old != new and any(stamp and not stat.S_ISDIR(stamp[MODE]) for stamp in (old, new))
