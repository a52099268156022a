"""Refuse to start from a file that an agent has changed, until the user trusts it."""

import hashlib
import os
import shlex
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from deephost.resolve.knowledge.skill_links import outward_links
from deephost.resolve.paths import is_within, steps, writable_folders
from deephost.resolve.protection.activity import STATE_VARIABLE, ActivityLog, state_folder
from deephost.resolve.protection.programs import config_files
from deephost.types.reports import DoctorCheck, RunPlan

TRUST_CHECK = "trust"
_MAX_HASHED_BYTES = 16 << 20


def check_trust(plan: RunPlan) -> Iterator[DoctorCheck]:
    paths = _paths_to_check(plan)
    if not paths:
        return
    with closing(ActivityLog(plan.state_folder)) as log:
        changed = [path for path in paths if not _is_trusted(log, path)]
    if changed:
        command = shlex.join(["deephost", "trust", *(f"--file={path}" for path in changed)])
        yield DoctorCheck.failed(
            TRUST_CHECK,
            "config_untrusted",
            f"An agent has changed {', '.join(map(str, changed))}, which would take effect outside its sandbox.",
            f"Undo that, or read it and run: {command}",
        )
    if log.fault and any(is_within(path, writable_folders(plan)) for path in paths):
        yield DoctorCheck.warned(
            TRUST_CHECK,
            f"Changes that other agents make to this config go unnoticed: {plan.state_folder}: {log.fault}.",
            f"Set {STATE_VARIABLE} to a folder that you can write.",
        )


def untrusted_files(plan: RunPlan) -> list[Path]:
    """Return the files of a plan that an agent has changed since the user last trusted them."""
    with closing(ActivityLog(plan.state_folder)) as log:
        return [path for path in _paths_to_check(plan) if not _is_trusted(log, path)]


def trust_files(paths: list[Path]) -> None:
    """Trust files as they are now. Raises `OSError` if that cannot be recorded."""
    with closing(ActivityLog(state_folder())) as log:
        if log.fault:
            raise OSError(f"{state_folder()} cannot be written: {log.fault}")
        for path in paths:
            for step in filter(os.path.lexists, steps(path.absolute())):
                log.trust(step, _digest(step), time.time_ns())


def _paths_to_check(plan: RunPlan) -> list[Path]:
    # A skill runs only in the sandbox, but a symlink to one would show the next sandbox a new folder.
    links = outward_links(plan)
    found = [step for path in config_files(plan) for step in steps(path)]
    return sorted(filter(os.path.lexists, {*found, *links}))


def _is_trusted(log: ActivityLog, path: Path) -> bool:
    """Whether no agent has changed `path` since it was trusted. The user's own changes become trusted."""
    digest, since = log.trusted(path)
    if path.is_dir() and not path.is_symlink():
        return _is_folder_trusted(log, path, since)
    now = _digest(path)
    if now == digest:
        return True
    # Other content with an older stamp was moved here together with its folder.
    was_moved = os.lstat(path).st_ctime_ns < since - 10**9 and _agent_had_access(log, path, since)
    if was_moved or log.written_by_agent(path):
        return False
    log.trust(path, now, time.time_ns())
    return True


def _is_folder_trusted(log: ActivityLog, folder: Path, since: int) -> bool:
    if not _agent_had_access(log, folder, since):
        return True
    started = time.time_ns()
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in (*folders, *files)):
            with suppress(FileNotFoundError):
                if os.lstat(path).st_ctime_ns > since and log.written_by_agent(path):
                    return False
    log.trust(folder, "", started)
    return True


def _agent_had_access(log: ActivityLog, path: Path, since: int) -> bool:
    return any(
        not period.protection.spares(str(path))
        or any(is_within(lifted, [path]) for lifted in period.protection.lifted)
        for period in log.periods(path, since)
    )


def _digest(path: Path) -> str:
    """Hash a file, as its content may hold a key. A large program is identified by its inode and ctime."""
    info = os.lstat(path)
    if path.is_symlink():
        return hashlib.sha256(b"link:" + os.readlink(bytes(path))).hexdigest()
    if path.is_file() and info.st_size <= _MAX_HASHED_BYTES:
        with suppress(OSError):
            return hashlib.sha256(b"file:" + path.read_bytes()).hexdigest()
    return f"{info.st_ino}:{info.st_ctime_ns}"
