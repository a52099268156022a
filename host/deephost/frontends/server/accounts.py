"""Checks whether a loopback connection comes from the OS account that runs this server."""

import os
import socket
import struct
from contextlib import suppress
from functools import cache
from ipaddress import ip_address

import psutil

Endpoint = tuple[str, int]

# From sock_diag(7).
_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_NLM_F_REQUEST = 1
_NLMSG_ERROR = 2
_ALL = 0xFFFFFFFF
_HEADER = struct.Struct("=IHHII")  # nlmsghdr
_REQUEST = struct.Struct("=BBxxI36sIII")  # inet_diag_req_v2
_REPLY = struct.Struct("=4x4s44x12xII")  # Of inet_diag_msg: the two ports, the owner and the inode.


def is_own_connection(client: Endpoint, server: Endpoint) -> bool:
    """Whether this account owns the client's socket. It blocks, though on Linux only for microseconds."""
    if _has_socket_diagnostics():
        return _owner_of(client, server) == os.geteuid()
    return _is_held_by_own_process(client, server)


@cache
def _has_socket_diagnostics() -> bool:
    """Whether the kernel has sock_diag.

    Probes a known socket, since a kernel without it gives the same error as for a socket that is gone.
    """
    if not hasattr(socket, "AF_NETLINK"):
        return False
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return _owner_of(listener.getsockname(), ("0.0.0.0", 0)) is not None


def _owner_of(client: Endpoint, server: Endpoint) -> int | None:
    """Ask Linux for the user id of the client's socket. Returns None if it does not know."""
    source = ip_address(client[0])
    target = ip_address(server[0])
    family = socket.AF_INET if source.version == 4 else socket.AF_INET6
    ports = struct.pack("!HH", client[1], server[1])
    ends = ports + struct.pack("16s16s", source.packed, target.packed)
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, _ALL, ends, 0, _ALL, _ALL)
    header = _HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0)
    try:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
            kernel.send(header + request)
            reply = kernel.recv(8192)
    except OSError:
        return None
    if _HEADER.unpack_from(reply)[1] == _NLMSG_ERROR:
        return None
    found_ports, owner, inode = _REPLY.unpack_from(reply, _HEADER.size)
    # A closed socket has no inode, and may be reported as root's. For one that is gone, a listener may be.
    return int(owner) if inode and found_ports == ports else None


def _is_held_by_own_process(client: Endpoint, server: Endpoint) -> bool:
    """Search this account's processes for the connection. Slow, but portable."""
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.uids().effective == os.geteuid():
                connections = process.net_connections("tcp")
                if any((each.laddr, each.raddr) == (client, server) for each in connections):
                    return True
    return False
