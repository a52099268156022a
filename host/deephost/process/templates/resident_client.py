"""Uses, starts, lists and stops resident templates. All calls here block."""

import hashlib
import math
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field

from deephost.process.child import Child, Interpreter
from deephost.process.templates import peer_auth
from deephost.process.templates.inheritance import can_be_compared, is_stopped, private_settings
from deephost.system.files import hold_lock
from deephost.types.errors import error_for

_DEFAULT_IDLE_SECONDS = 600
_START_SECONDS = 30


def fork_from_resident(
    interpreter: Interpreter, features: Sequence[str], sockets: Sequence[socket.socket]
) -> bool:
    """Ask this caller's resident template for a keeper. Returns False if none can be used."""
    request = " ".join([str(_idle_seconds()), *features]).encode()
    with suppress(OSError, subprocess.TimeoutExpired):
        if not (interpreter.inheritance and can_be_compared()):
            return False
        kind = repr((sys.executable, interpreter, private_settings()))
        name = hashlib.sha256(os.fsencode(kind)).hexdigest()[:32]
        with peer_auth.socket_folder(create=True) as folder:
            connection = peer_auth.connect(folder, name) or _start(interpreter, folder, name)
        with connection:
            if peer_auth.is_equal(connection) and not is_stopped(peer_auth.peer_pid(connection)):
                socket.send_fds(connection, [request], [sock.fileno() for sock in sockets])
                return True
    return False


def _idle_seconds() -> float:
    text = os.environ.get("DEEPHOST_RESIDENT_SECONDS") or _DEFAULT_IDLE_SECONDS
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise error_for(
        "config_invalid", f"DEEPHOST_RESIDENT_SECONDS is {text!r}; set it to a number of seconds above 0."
    )


def _start(interpreter: Interpreter, folder: int, name: str) -> socket.socket:
    """Start a resident template, unless another caller just did, and connect to it."""
    with _locked(folder):
        connection = peer_auth.connect(folder, name)
        if connection:
            return connection
        starter = Child(interpreter, ["resident", name, str(time.time_ns())], [folder])
        try:
            starter.process.wait(_START_SECONDS)
        finally:
            starter.close()
        connection = peer_auth.connect(folder, name)
        if connection:
            return connection
    raise ConnectionRefusedError  # The caller's own template will hit the same error, and report it.


def _locked(folder: int) -> AbstractContextManager[None]:
    """Lock the folder on a new descriptor, so that no template keeps the lock of a starter that was killed."""
    return hold_lock(".", _START_SECONDS, dir_fd=folder)


@dataclass(frozen=True)
class ResidentTemplate:
    """A process that keeps the libraries loaded for later programs. See docs/operations.md."""

    pid: int
    python: str
    started_at: float
    """In seconds since the epoch."""
    memory_bytes: int
    _name: str = field(repr=False)

    def stop(self) -> None:
        """Stop the template and wait for it to exit. The hosts that it forked keep running."""
        with (
            suppress(FileNotFoundError, ProcessLookupError),
            peer_auth.socket_folder(create=False) as folder,
            _locked(folder),
        ):
            connection = peer_auth.connect(folder, self._name)
            if connection:
                with connection, peer_auth.peer_handle(connection) as handle:
                    if peer_auth.peer_pid(connection) == self.pid:
                        os.unlink(self._name, dir_fd=folder)
                        signal.pidfd_send_signal(handle, signal.SIGKILL)
                        peer_auth.has_ended(handle, peer_auth.PATIENCE_SECONDS)


def resident_templates() -> list[ResidentTemplate]:
    """List this user's resident templates, oldest first, without resetting their idle timers."""
    import psutil

    found = []
    with suppress(FileNotFoundError), peer_auth.socket_folder(create=False) as folder:
        for name in os.listdir(folder):
            with suppress(OSError, psutil.Error):
                connection = peer_auth.connect(folder, name)
                if connection:
                    with connection:
                        process = psutil.Process(peer_auth.peer_pid(connection))
                    python = "".join(process.cmdline()[:1])
                    memory = process.memory_info().rss
                    found.append(ResidentTemplate(process.pid, python, process.create_time(), memory, name))
    return sorted(found, key=lambda template: template.started_at)
