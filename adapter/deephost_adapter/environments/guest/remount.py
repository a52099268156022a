"""Add mounts to a running bubblewrap sandbox: `PID MOUNTS`, where MOUNTS is a JSON list of [kind, path].

Unlike the other programs here, it starts outside the sandbox. The user who made a sandbox's namespaces may
join them with the right to mount, which no command inside has.
"""

from __future__ import annotations

import ctypes
import fcntl
import json
import os
import sys

NS_GET_USERNS = 0xB701
MS_RDONLY = 1
MS_REMOUNT = 32
MS_BIND = 4096
MS_REC = 16384
# nosuid, nodev and noexec have the same bits in statvfs as in mount. The kernel refuses to drop them.
KEPT_FLAGS = 2 | 4 | 8
libc = ctypes.CDLL(None, use_errno=True)


def check(result: int) -> None:
    """Raise `OSError` if a libc call failed."""
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def mount(source: bytes | None, path: bytes, kind: bytes | None, flags: int) -> None:
    check(libc.mount(source, path, kind, ctypes.c_ulong(flags), None))


def main(pid: str, mounts: list[list[str]]) -> None:
    namespace = os.open(f"/proc/{pid}/ns/mnt", os.O_RDONLY)
    owner = fcntl.ioctl(namespace, NS_GET_USERNS)
    if not os.path.samestat(os.fstat(owner), os.stat("/proc/self/ns/user")):
        check(libc.setns(owner, 0))
    check(libc.setns(namespace, 0))
    for kind, name in mounts:
        path = os.fsencode(name)
        if kind == "hidden":
            mount(b"tmpfs", path, b"tmpfs", MS_RDONLY)
            continue
        mount(path, path, None, MS_BIND | MS_REC)
        if kind != "pinned":
            access = MS_RDONLY if kind == "read-only" else 0
            mount(None, path, None, MS_REMOUNT | MS_BIND | access | os.statvfs(path).f_flag & KEPT_FLAGS)


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]))
