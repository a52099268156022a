"""Look at the processes that commands have left running on this machine."""

import os
import posixpath
import stat
from contextlib import suppress

import psutil

from deephost.workspace import files
from deephost.workspace.record.jobs import JobSighting

_MAX_SCRIPT_BYTES = 256 << 10


def find_jobs(runner_pid: int, workspace: str, shown_at: str) -> JobSighting:
    """The descendants of a runner, less its own forks. They see `workspace` at the path `shown_at`."""
    sighting = JobSighting({}, set(), set())
    with suppress(psutil.Error):
        runner = psutil.Process(runner_pid)
        own_arguments = runner.cmdline()[-2:]
        for process in runner.children(recursive=True):
            with suppress(psutil.Error, OSError):
                arguments = process.cmdline()
                if arguments and arguments[-2:] != own_arguments:
                    sighting.writes[process.pid] = 0
                    sighting.texts.add(" ".join(arguments))
                    _look_closer(process, workspace, shown_at, sighting)
    return sighting


def _look_closer(process: psutil.Process, workspace: str, shown_at: str, sighting: JobSighting) -> None:
    """Add what Linux's `/proc` shows of a process to `sighting`, such as the files that it has open for writing.

    psutil's `open_files` would drop paths that exist only in the sandbox.
    """
    for descriptor in os.scandir(f"/proc/{process.pid}/fd"):
        with suppress(OSError):
            path = os.readlink(descriptor)
            is_for_writing = descriptor.stat(follow_symlinks=False).st_mode & stat.S_IWUSR
            if is_for_writing and path.startswith(f"{shown_at}/"):
                sighting.open_files.add(path.removeprefix(f"{shown_at}/"))
    sighting.writes[process.pid] = process.io_counters().write_count
    for argument in process.cmdline()[:4]:
        path = posixpath.normpath(posixpath.join(process.cwd(), argument))
        if path.startswith(f"{shown_at}/"):
            with (
                suppress(OSError),
                files.open_file(workspace, path.removeprefix(f"{shown_at}/")) as (file, size),
            ):
                if size <= _MAX_SCRIPT_BYTES:
                    sighting.texts.add(os.fsdecode(file.read()))
