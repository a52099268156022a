"""The guard of a bubblewrap sandbox: read-only mounts, and a sweep for what they cannot cover."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from deephost.resolve.paths import is_within
from deephost.resolve.protection.rules import Protection
from deephost.resolve.protection.scripts import BYTECODE
from deephost.types.reports import resolve
from deephost.workspace.hidden import DEFAULT_ARTIFACTS
from deephost.workspace.protection.finder import find_protection, users_repositories
from deephost.workspace.protection.scanner import Scanner
from deephost.workspace.protection.sweep import sweep
from deephost_adapter.environments.base import EnvironmentSpec
from deephost_adapter.environments.guest import python_arguments
from deephost_adapter.environments.protection.guard import HOW_TO_LIFT, Guard

_REFUSED = re.compile(r"^.*(Read-only file system|Device or resource busy|EROFS|EBUSY).*$", re.I | re.M)
_MOST_EXPLAINED = 5
_AFTER_CHECKOUT = (
    "Git left that file as it was, so it shows as changed. Do not commit it. "
    "To go back to where you were, `git add` it first."
)
# While a process runs, the whole tree is searched for at most this share of the time.
_SEARCH_SHARE = 0.05


Kind = Literal["pinned", "read-only", "writable", "hidden"]


class Cover(NamedTuple):
    kind: Kind
    """A pinned folder is a mount point only so that it cannot be renamed, and take a cover with it."""
    source: Path
    at: Path


class MountGuard(Guard):
    needs_sweep = True

    def __init__(self, spec: EnvironmentSpec, further_places: list[Path]) -> None:
        super().__init__(spec)
        self.places += [str(place) for place in further_places if not is_within(place, self.places)]
        self._scanner = Scanner([str(spec.plan.artifacts)])
        self._binds: list[tuple[str, Path, Path]] = []
        self._covers: list[Cover] | None = None
        self._init: int | None = None
        self._next_search = 0.0
        self._untold: list[str] = []

    async def prepare(self) -> None:
        """Call it before a new sandbox is made."""
        self._init, self._binds = None, []
        await self.in_thread(self._start_afresh)

    def bind(self, option: str, source: Path, at: Path) -> Iterator[str]:
        """bubblewrap's arguments that show `source` at `at`, with the covers that it needs."""
        self._binds.append((option, source, at))
        covers = self._covers_of(option, source, at)
        pins = [cover for cover in covers if cover.kind == "pinned"]
        # The pins go underneath: they hold all the same, and files can still be renamed across them.
        if pins:
            yield from (option, str(source), str(at))
        for pin in pins:
            yield from (option, str(pin.source), str(pin.at))
        yield from (option, str(source), str(at))
        for kind, path, where in covers:
            if kind == "hidden":
                yield from ("--tmpfs", str(where), "--remount-ro", str(where))
            elif kind != "pinned":
                yield from ("--bind" if kind == "writable" else "--ro-bind", str(path), str(where))

    def attach(self, bubblewrap: int) -> None:
        """Call it with the process id of `bwrap`, once the sandbox is running."""
        for name in filter(str.isdigit, os.listdir("/proc")):
            with suppress(OSError, IndexError):
                if int(Path("/proc", name, "stat").read_bytes().rpartition(b")")[2].split()[1]) == bubblewrap:
                    self._init, self._covers = int(name), None
                    return
        raise OSError("its first process was not found")

    def explain(self, output: str) -> str | None:
        said = "\n".join(match[0] for match in _REFUSED.finditer(output[-20_000:]))
        if not said or self._protection is None:
            return None
        named = [
            f"{os.path.relpath(path, self.places[0])} is read-only, because {self._protection.reasons[path]}."
            for path in self._protection.read_only
            if re.search(rf"(?<![\w.-]){re.escape(os.path.basename(path))}(?![\w-])", said)
        ]
        if not named:
            return None
        advice = [_AFTER_CHECKOUT] if "unable to unlink old" in said else []
        return " ".join([*sorted(named, key=len)[:_MOST_EXPLAINED], HOW_TO_LIFT, *advice])

    def _start_afresh(self) -> None:
        with self._lock:
            self._settle()
            self._protection, self._is_stale = self._find_protection(), False

    def _find_protection(self) -> Protection:
        found = self._scanner.scan(self.places)
        running = None
        for id, period in self._log.unswept(self.places[0]).items():
            self._warnings += sweep(period.protection, found.repositories, until=period.ended)
            if period.ended > time.time_ns():
                running = period.protection
            else:
                self._log.end_period(id, period.ended, swept=True)
        # While an agent's process runs, here or in another runtime, nothing new can be taken for the user's.
        known = (
            running.repositories
            if running
            else users_repositories(found.repositories, self.places, self._log)
        )
        protection = find_protection(self._plan, self.places, known, earlier=running)
        # Python would make these as it runs the scripts in the sandbox, and each would then be swept.
        for cache in [
            path for path in protection.absent if os.path.basename(path) == BYTECODE and not running
        ]:
            with suppress(OSError):
                os.mkdir(cache)
                protection.absent.remove(cache)
                protection.read_only.append(cache)
        protection.hidden = [folder for folder in found.state_folders if os.path.isdir(folder)]
        self._covers = None
        return protection

    def _covers_of(self, option: str, source: Path, at: Path) -> list[Cover]:
        """The mounts that go over one bind, in order."""
        protection = self._protection or Protection(self.places)
        usual = [resolve(top, DEFAULT_ARTIFACTS) for top in (self._plan.base_dir, source)]
        state = _existing_in(source, [*protection.hidden, self._plan.artifacts, *usual])
        hidden = _outermost([path for path in state if path.is_dir() and path != source])
        paths: dict[Kind, list[Path]] = {"hidden": hidden}
        if option == "--bind":
            read_only = _outermost(_existing_in(source, protection.read_only))
            read_only = [path for path in read_only if not is_within(path, hidden)]
            lifted = [path for path in _existing_in(source, protection.lifted) if is_within(path, read_only)]
            held = [*hidden, *read_only, *map(Path, protection.links)]
            parents = [parent for path in held for parent in path.parents]
            places = [folder for place in map(Path, self.places) for folder in (place, *place.parents)]
            folders = set(_existing_in(source, {*parents, *places})) - {source}
            pinned = [path for path in folders if not is_within(path, [*hidden, *read_only])]
            paths = {"pinned": pinned, "read-only": read_only, "writable": lifted, **paths}
        return [
            Cover(kind, path, at / path.relative_to(source)) for kind in paths for path in sorted(paths[kind])
        ]

    def _enforce(self) -> None:
        """Linux drops a mount when the user replaces the file under it, as editors and git do to save one."""
        if self._init is None or not self._missing_covers():
            return
        self._covers = None
        missing = [(cover.kind, str(cover.at)) for cover in self._missing_covers()]
        command = [sys.executable, *python_arguments("remount"), str(self._init), json.dumps(missing)]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, cwd="/", env={})
        if done.returncode:
            cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            self._warnings.append(f"The sandbox was ended, as a protected path could not be covered: {cause}")
            with suppress(ProcessLookupError):
                os.kill(self._init, signal.SIGKILL)
            self._init = None

    def _missing_covers(self) -> list[Cover]:
        if self._covers is None:
            self._covers = [cover for bind in self._binds for cover in self._covers_of(*bind)]
        try:
            lines = Path(f"/proc/{self._init}/mountinfo").read_bytes().splitlines()
        except OSError:
            self._init = None  # The sandbox has ended.
            return []
        mounted = {_unescaped(line.split()[4]) for line in lines}
        return [cover for cover in self._covers if str(cover.at) not in mounted and cover.source.exists()]

    def _has_processes(self) -> bool:
        # The process that watched a command outlives it for a moment.
        for _ in range(5):
            try:
                if (
                    self._init is None
                    or sum(map(str.isdigit, os.listdir(f"/proc/{self._init}/root/proc"))) <= 1
                ):
                    return False
            except (FileNotFoundError, ProcessLookupError):
                return False
            except PermissionError:
                return True
            time.sleep(0.002)
        return True

    def _tick(self, period: int) -> None:
        super()._tick(period)
        if self._period is not None and self._protection:
            is_due = time.monotonic() > self._next_search
            self._untold += self._search() if is_due else sweep(self._protection, ())

    def _sweep(self) -> list[str]:
        notes, self._untold = [*self._untold, *self._search()], []
        return notes

    def _search(self) -> list[str]:
        assert self._protection is not None
        started = time.monotonic()
        notes = sweep(self._protection, self._scanner.scan(self.places, unlock=True).repositories)
        self._next_search = started + (time.monotonic() - started) / _SEARCH_SHARE
        return notes


def _existing_in(folder: Path, paths: Iterable[str | Path]) -> list[Path]:
    """Those that lie in `folder`, and are reached without a symlink, which a mount would follow."""
    inside = (Path(path) for path in paths if is_within(path, [folder]))
    return [path for path in inside if os.path.exists(path) and os.path.realpath(path) == str(path)]


def _outermost(paths: list[Path]) -> list[Path]:
    every = set(paths)
    return [path for path in every if every.isdisjoint(path.parents)]


def _unescaped(field: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), field))
