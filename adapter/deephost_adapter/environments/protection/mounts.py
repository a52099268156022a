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

import psutil

from deephost.resolve.mcp.servers import make_token_folder, token_folder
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
from deephost_adapter.environments.protection.guard import HOW_TO_UNPROTECT, Guard

_REFUSED = re.compile(r"^.*(Read-only file system|Device or resource busy|EROFS|EBUSY).*$", re.I | re.M)
_MAX_EXPLAINED = 5
_AFTER_CHECKOUT = (
    "Git left that file as it was, so it shows as changed. Do not commit it. "
    "To go back to where you were, `git add` it first."
)
# While a process runs, the whole tree is searched for at most this share of the time.
_FULL_SWEEP_SHARE = 0.05


Kind = Literal["pinned", "read-only", "writable", "hidden"]


class ProtectiveMount(NamedTuple):
    """A mount that is laid over a part of a bind mount to protect or hide it."""

    kind: Kind
    """A pinned folder is a mount point only so that it cannot be renamed, and take a protective mount with it."""
    source: Path
    at: Path


class MountGuard(Guard):
    """A `Guard` that also binds commands, by mounting protected paths read-only in the sandbox."""

    needs_sweep = True

    def __init__(self, spec: EnvironmentSpec, extra_places: list[Path]) -> None:
        super().__init__(spec)
        self.places += [str(place) for place in extra_places if not is_within(place, self.places)]
        self._scanner = Scanner([str(spec.plan.artifacts)])
        self._binds: list[tuple[str, Path, Path]] = []
        self._mounts: list[ProtectiveMount] | None = None
        self._init_pid: int | None = None
        self._next_full_sweep = 0.0
        self._pending_notes: list[str] = []

    async def prepare(self) -> None:
        """Find the protected paths for a new sandbox. Call it before `bind`."""
        self._init_pid = None
        self._binds = []
        with suppress(OSError):  # Only a folder that exists can be hidden, and a sign-in may come later.
            make_token_folder(self._plan)
        await self.in_thread(self._reset_protection)

    def bind(self, option: str, source: Path, at: Path) -> Iterator[str]:
        """Yield bubblewrap's arguments that mount `source` at `at`, and the protective mounts over it."""
        self._binds.append((option, source, at))
        mounts = self._mounts_over(option, source, at)
        pins = [mount for mount in mounts if mount.kind == "pinned"]
        # The pins go underneath: they hold all the same, and files can still be renamed across them.
        if pins:
            yield from (option, str(source), str(at))
        for pin in pins:
            yield from (option, str(pin.source), str(pin.at))
        yield from (option, str(source), str(at))
        for kind, path, where in mounts:
            if kind == "hidden":
                yield from ("--tmpfs", str(where), "--remount-ro", str(where))
            elif kind != "pinned":
                yield from ("--bind" if kind == "writable" else "--ro-bind", str(path), str(where))

    def attach(self, bubblewrap: int) -> None:
        """Find the init process of the running sandbox, given the process id of `bwrap`."""
        try:
            self._init_pid = psutil.Process(bubblewrap).children()[0].pid
        except (psutil.Error, IndexError):
            raise OSError("its first process was not found") from None
        self._mounts = None

    def explain(self, output: str) -> str | None:
        errors = "\n".join(match[0] for match in _REFUSED.finditer(output[-20_000:]))
        if not errors or self._protection is None:
            return None
        named = [
            f"{os.path.relpath(path, self.places[0])} is read-only, because {self._protection.reasons[path]}."
            for path in self._protection.read_only
            if re.search(rf"(?<![\w.-]){re.escape(os.path.basename(path))}(?![\w-])", errors)
        ]
        if not named:
            return None
        advice = [_AFTER_CHECKOUT] if "unable to unlink old" in errors else []
        return " ".join([*sorted(named, key=len)[:_MAX_EXPLAINED], HOW_TO_UNPROTECT, *advice])

    def _reset_protection(self) -> None:
        with self._lock:
            self._sweep_and_end_if_idle()
            self._protection = self._find_protection()
            self._is_stale = False

    def _find_protection(self) -> Protection:
        found = self._scanner.scan(self.places)
        running = None
        for period_id, period in self._log.unswept(self.places[0]).items():
            self._warnings += sweep(period.protection, found.repositories, until=period.ended)
            if period.ended > time.time_ns():
                running = period.protection
            else:
                self._log.end_period(period_id, period.ended, swept=True)
        # While an agent's process runs, here or in another runtime, nothing new can be taken for the user's.
        known = (
            running.repositories
            if running
            else users_repositories(found.repositories, self.places, self._log)
        )
        protection = find_protection(self._plan, self.places, known, earlier=running)
        if not running:
            _create_bytecode_folders(protection)
        protection.hidden = [folder for folder in found.state_folders if os.path.isdir(folder)]
        self._mounts = None
        return protection

    def _mounts_over(self, option: str, source: Path, at: Path) -> list[ProtectiveMount]:
        """Return the protective mounts that one bind mount needs, in order."""
        protection = self._protection or Protection(self.places)
        usual = [resolve(top, DEFAULT_ARTIFACTS) for top in (self._plan.base_dir, source)]
        sign_ins = token_folder(self._plan).parent.resolve()
        state = _existing_in(source, [*protection.hidden, self._plan.artifacts, sign_ins, *usual])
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
            ProtectiveMount(kind, path, at / path.relative_to(source))
            for kind in paths
            for path in sorted(paths[kind])
        ]

    def _enforce(self) -> None:
        """Mount again whatever is missing, and kill the sandbox if that fails.

        Linux drops a mount when the file under it is replaced, as editors and git do to save one.
        """
        if self._init_pid is None or not self._missing_mounts():
            return
        self._mounts = None
        missing = [(mount.kind, str(mount.at)) for mount in self._missing_mounts()]
        command = [sys.executable, *python_arguments("remount"), str(self._init_pid), json.dumps(missing)]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, cwd="/", env={})
        if done.returncode:
            cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            self._warnings.append(f"The sandbox was ended, as a protected path could not be covered: {cause}")
            with suppress(ProcessLookupError):
                os.kill(self._init_pid, signal.SIGKILL)
            self._init_pid = None

    def _missing_mounts(self) -> list[ProtectiveMount]:
        if self._mounts is None:
            self._mounts = [mount for bind in self._binds for mount in self._mounts_over(*bind)]
        try:
            lines = Path(f"/proc/{self._init_pid}/mountinfo").read_bytes().splitlines()
        except OSError:
            self._init_pid = None  # The sandbox has ended.
            return []
        mounted = {_unescape_mountinfo(line.split()[4]) for line in lines}
        return [mount for mount in self._mounts if str(mount.at) not in mounted and mount.source.exists()]

    def _has_processes(self) -> bool:
        if self._init_pid is None:
            return False
        # The process that watched a command outlives it for a moment.
        for _ in range(5):
            try:
                # This runs after each command. psutil would read every process of the machine.
                names = os.listdir(f"/proc/{self._init_pid}/root/proc")
            except (FileNotFoundError, ProcessLookupError):
                return False
            except PermissionError:
                return True
            if sum(name.isdigit() for name in names) <= 1:
                return False
            time.sleep(0.002)
        return True

    def _tick(self, period: int) -> None:
        super()._tick(period)
        if self._period is not None and self._protection:
            is_due = time.monotonic() > self._next_full_sweep
            self._pending_notes += self._full_sweep() if is_due else sweep(self._protection, ())

    def _sweep(self) -> list[str]:
        notes = self._pending_notes + self._full_sweep()
        self._pending_notes = []
        return notes

    def _full_sweep(self) -> list[str]:
        """Scan the whole tree for repositories, and sweep them."""
        assert self._protection is not None
        started = time.monotonic()
        notes = sweep(self._protection, self._scanner.scan(self.places, unlock=True).repositories)
        self._next_full_sweep = started + (time.monotonic() - started) / _FULL_SWEEP_SHARE
        return notes


def _create_bytecode_folders(protection: Protection) -> None:
    """Create the protected `__pycache__` folders, or Python in the sandbox would, and each would be swept."""
    caches = [path for path in protection.absent if os.path.basename(path) == BYTECODE]
    for cache in caches:
        with suppress(OSError):
            os.mkdir(cache)
            protection.absent.remove(cache)
            protection.read_only.append(cache)


def _existing_in(folder: Path, paths: Iterable[str | Path]) -> list[Path]:
    """Return the paths that exist in `folder` and pass no symlink, which a mount would follow."""
    inside = (Path(path) for path in paths if is_within(path, [folder]))
    return [path for path in inside if os.path.exists(path) and os.path.realpath(path) == str(path)]


def _outermost(paths: list[Path]) -> list[Path]:
    every = set(paths)
    return [path for path in every if every.isdisjoint(path.parents)]


def _unescape_mountinfo(field: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), field))
