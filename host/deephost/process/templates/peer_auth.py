"""The sockets of resident templates, and the authentication of the process at the other end."""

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
    """Open the folder of the sockets. Raises `OSError` unless it is private to this user."""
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
    """Return a socket's path through the folder's descriptor, which is short and cannot be swapped."""
    return f"/proc/self/fd/{folder}/{name}"


def connect(folder: int, name: str) -> socket.socket | None:
    """Connect to a template's socket. Returns None if nothing listens there."""
    connection = close_after_fork(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
    with ExitStack() as on_failure, suppress(FileNotFoundError, ConnectionRefusedError):
        on_failure.enter_context(connection)
        connection.settimeout(PATIENCE_SECONDS)
        connection.connect(address(folder, name))
        on_failure.pop_all()
        return connection
    return None


def peer_pid(connection: socket.socket) -> int:
    """Return the peer's process id, or 0 if it is outside this PID namespace."""
    return int(struct.unpack("i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 4))[0])


@contextmanager
def peer_handle(connection: socket.socket) -> Iterator[int]:
    """Open a pidfd for the peer, which stays valid even if its process id is reused."""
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
    """Whether the peer has exactly this thread's privileges, namespaces and limits. Both ends check."""
    try:
        with peer_handle(connection) as handle:
            return inheritance(peer_pid(connection)) == inheritance() and not has_ended(handle)
    except OSError:
        return False
