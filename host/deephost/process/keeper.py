"""The keeper: a small parent process that each host has to itself.

It writes the host's log, reports how the host ended, and kills all that the host started. As it runs none of
the agent's code, it can do so when the host is hung, or when the caller or the host was killed outright.
"""

import ctypes
import faulthandler
import json
import os
import selectors
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn, TypedDict

import psutil

from deephost.process.host import serve
from deephost.process.hostlog import HostLog
from deephost.resolve.redaction.env_files import WorkspaceSecrets
from deephost.resolve.redaction.redactor import Redactor, Secret

_GRACE_SECONDS = 1.0
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


class Launch(TypedDict):
    """The host's launch settings, sent as the first line on the lifeline. No template sees them."""

    environ: dict[str, str]
    cwd: str
    log: str | None
    secrets: dict[str, Secret]
    workspace: str | None
    declared_secrets: list[str]
    not_secrets: list[str]


def run_and_exit(function: Callable[[], object]) -> NoReturn:
    """Run a function in a forked child and exit, so that it never returns into the parent's code."""
    try:
        function()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def run_keeper(
    lifeline_fd: int,
    channel_fd: int,
    while_spare: Callable[[], None] | None = None,
    *,
    has_variables: bool = False,
) -> None:
    """Fork the host, report its pid, supervise it, and report how it ended.

    With `while_spare`, no caller has asked yet. The host runs that function, and the two sockets lead to the
    template, which sends a caller's over them. `has_variables` says that the template has set the runtime's.
    """
    lifeline = socket.socket(fileno=lifeline_fd)
    channel = socket.socket(fileno=channel_fd)
    try:
        output, host_output = os.pipe()
        to_host, from_keeper = socket.socketpair()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        adopt_orphans()
        host = os.fork()
    except OSError as error:
        return _report(lifeline, status=None, log=str(error))
    if host == 0:
        lifeline.close()
        to_host.close()
        os.close(output)
        run_and_exit(lambda: _become_host(from_keeper, channel, host_output, while_spare, has_variables))
    channel.close()
    from_keeper.close()
    os.close(host_output)
    try:
        if while_spare:
            lifeline = _receive_socket(lifeline)
        line = _read_line(lifeline)
        launch: Launch = json.loads(line)
        log = HostLog(launch["log"], lambda: _redactor_of(launch))
        with to_host:
            to_host.sendall(line)
    except (OSError, EOFError) as error:
        os.kill(host, signal.SIGKILL)
        os.waitpid(host, 0)
        return _report(lifeline, status=None, log=str(error))
    _report(lifeline, pid=host)
    status = Keeper(host, lifeline, output, log).watch()
    log.close()
    return _report(lifeline, status=status, log=log.tail)


def _receive_socket(carrier: socket.socket) -> socket.socket:
    with carrier:
        _, descriptors, _, _ = socket.recv_fds(carrier, 1, 1)
    if not descriptors:
        raise EOFError
    return socket.socket(fileno=descriptors[0])


def _read_line(sender: socket.socket) -> bytes:
    with sender.makefile("rb") as reader:
        line = reader.readline()
    if not line.endswith(b"\n"):
        raise EOFError
    return line


def _redactor_of(launch: Launch) -> Redactor:
    if launch["workspace"] is None:
        return Redactor(launch["secrets"])
    env_files = WorkspaceSecrets(Path(launch["workspace"]), launch["declared_secrets"], launch["not_secrets"])
    return Redactor(launch["secrets"], env_files)


def _report(lifeline: socket.socket, **fields: object) -> None:
    with suppress(OSError):
        lifeline.sendall(json.dumps(fields).encode() + b"\n")


def adopt_orphans() -> None:
    if _prctl:
        _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def die_with_parent() -> None:
    if _prctl:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def set_variables(environ: dict[str, str]) -> None:
    os.environ.clear()
    os.environ.update(environ)
    time.tzset()


def _become_host(
    keeper: socket.socket,
    channel: socket.socket,
    output: int,
    while_spare: Callable[[], None] | None,
    has_variables: bool,
) -> None:
    os.setsid()  # So that a signal to the host's group spares the keeper.
    die_with_parent()
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    faulthandler.enable()
    if while_spare:
        while_spare()
        channel = _receive_socket(channel)
    channel.set_inheritable(False)
    with keeper:
        launch: Launch = json.loads(_read_line(keeper))
    if not has_variables:
        set_variables(launch["environ"])
    os.chdir(launch["cwd"])
    serve(channel, _redactor_of(launch))


class Keeper:
    """Supervises one host: copies its output to the log, and kills its process tree at the end."""

    def __init__(self, host: int, lifeline: socket.socket, output: int, log: HostLog) -> None:
        self._host = host
        self._lifeline = lifeline
        self._output = output
        self._log = log
        self._status: int | None = None
        self._descendants: set[psutil.Process] = set()

    def watch(self) -> int | None:
        """Wait until the host ends or must end, kill what is left, and return its exit status."""
        wakeups, wake = os.pipe()
        for descriptor in (wake, self._output):
            os.set_blocking(descriptor, False)
        signal.set_wakeup_fd(wake)
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, lambda *_: None)
        selector = selectors.PollSelector()
        for descriptor in (wakeups, self._output, self._lifeline.fileno()):
            selector.register(descriptor, selectors.EVENT_READ)
        deadline = float("inf")
        while self._reap() and self._status is None and time.monotonic() < deadline:
            if not _prctl:
                self._track_descendants()  # Without a subreaper, orphans would be lost.
            idle = _prctl and deadline == float("inf")
            for key, _ in selector.select(None if idle else 0.1):
                data = _read(key.fd)
                if not data:
                    selector.unregister(key.fd)
                if key.fd == self._output:
                    self._log.write(data)
                elif key.fd != wakeups:
                    # Any data means "kill now". If the caller has died, the host gets time to close its sandbox.
                    deadline = time.monotonic() + (0 if data else _GRACE_SECONDS)
                elif signal.SIGTERM in data:
                    deadline = 0
        self._kill_all()
        while data := _read(self._output):
            self._log.write(data)
        return self._status

    def _reap(self) -> bool:
        """Reap the children that have exited. Returns whether any is still running."""
        with suppress(ChildProcessError):
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG)
                if not pid:
                    return True
                if pid == self._host:
                    self._status = os.waitstatus_to_exitcode(status)
        return False

    def _track_descendants(self) -> None:
        known = {process for process in self._descendants if process.is_running()}
        self._descendants = known | set(psutil.Process().children(recursive=True))

    def _kill_all(self) -> None:
        deadline = time.monotonic() + 3
        while (self._reap() or self._descendants) and time.monotonic() < deadline:
            self._track_descendants()
            while self._descendants:
                with suppress(psutil.Error):
                    self._descendants.pop().kill()
            time.sleep(0.002)


def _read(descriptor: int) -> bytes:
    try:
        return os.read(descriptor, 65536)
    except OSError:
        return b""
