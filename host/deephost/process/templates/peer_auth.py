"""Where callers and resident templates find each other, and how each knows who the other is."""

import os
import select
import socket
import struct
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from deephost.process.templates.inheritance import inheritance
from deephost.system.descriptors import close_after_fork

PATIENCE_SECONDS = 10
_SO_PEERPIDFD = 77


@contextmanager
def socket_folder(*, create: bool) -> Iterator[int]:
    """A descriptor of the folder. Raises `OSError` unless it is this user's alone."""
    user = os.geteuid()
    base = os.environ.get("XDG_RUNTIME_DIR", "")
    if not (os.path.isabs(base) and os.access(base, os.W_OK) and os.stat(base).st_uid == user):
        base = tempfile.gettempdir()
    path = os.path.join(base, f"deephost-{user}")
    if create:
        with suppress(FileExistsError):
            os.mkdir(path, 0o700)
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        stat = os.fstat(folder)
        if stat.st_uid != user or stat.st_mode & 0o077:
            raise PermissionError(f"{path} must belong to this user and be closed to all others.")
        yield folder
    finally:
        os.close(folder)


def address(folder: int, name: str) -> str:
    """Through the descriptor: the folder that was checked, however long its path."""
    return f"/proc/self/fd/{folder}/{name}"


def connect(folder: int, name: str) -> socket.socket | None:
    """None if nothing listens there."""
    connection = close_after_fork(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
    with ExitStack() as on_failure, suppress(FileNotFoundError, ConnectionRefusedError):
        on_failure.enter_context(connection)
        connection.settimeout(PATIENCE_SECONDS)
        connection.connect(address(folder, name))
        on_failure.pop_all()
        return connection
    return None


def peer_pid(connection: socket.socket) -> int:
    """0 if the peer is outside this PID namespace."""
    return int(struct.unpack("i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 4))[0])


@contextmanager
def peer_handle(connection: socket.socket) -> Iterator[int]:
    """A pidfd, which stays with the peer even if another process gets its id."""
    try:
        handle = connection.getsockopt(socket.SOL_SOCKET, _SO_PEERPIDFD)
    except OSError:  # Before Linux 6.5.
        handle = os.pidfd_open(peer_pid(connection))
    try:
        yield handle
    finally:
        os.close(handle)


def has_ended(handle: int, within_seconds: float = 0) -> bool:
    poll = select.poll()
    poll.register(handle, select.POLLIN)
    return bool(poll.poll(within_seconds * 1000))


def is_equal(connection: socket.socket) -> bool:
    """Whether the peer has just the rights, namespaces and limits of this thread. Both ends must ask."""
    try:
        with peer_handle(connection) as handle:
            return inheritance(peer_pid(connection)) == inheritance() and not has_ended(handle)
    except OSError:
        return False
