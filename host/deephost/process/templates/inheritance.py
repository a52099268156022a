"""Reads the attributes that a child process inherits: privileges, namespaces and limits.

Linux only. A template may fork a caller's host only if both have the same attributes.
"""

import os
import re
from contextlib import suppress

THIS_THREAD = "thread-self"

_STATUS = re.compile(
    r"^(?:Umask|Uid|Gid|Groups|Cap\w+|NoNewPrivs|Seccomp\w*|Specul\w+|THP_enabled|\w+_allowed):.*",
    re.MULTILINE,
)
_FILES = (
    "limits",
    "cgroup",
    "attr/current",  # The security label, and the one for programs that it runs.
    "attr/exec",
    "oom_score_adj",
    "personality",
    "loginuid",
    "sessionid",
)
_STAT_FIELDS = {"nice": 19, "real-time priority": 40, "scheduling policy": 41}  # As numbered in proc(5).
_PRCTL_GETTERS = {"securebits": 27, "timer slack": 30, "write-execute memory": 66}
_KEYCTL_IOPRIO_MEMPOLICY = {"x86_64": (250, 252, 239), "aarch64": (219, 31, 236)}


def inheritance(process: int | str = THIS_THREAD) -> tuple[str, ...]:
    """Read a process's inheritable attributes. Raises `OSError` if it has exited or is inaccessible.

    Landlock does not appear in /proc, but it prevents a process from inspecting a less confined one. So two
    processes that can each call this on the other are in the same Landlock domain.
    """
    proc = f"/proc/{process}"
    stat = _read(f"{proc}/stat").rpartition(")")[2].split()
    found = [
        _root_folder(proc),
        *_STATUS.findall(_read(f"{proc}/status")),
        *(f"{name}: {stat[number - 3]}" for name, number in _STAT_FIELDS.items()),
    ]
    for name in sorted(os.listdir(f"{proc}/ns")):
        with suppress(FileNotFoundError):  # A new PID namespace has no name until it has a process.
            found.append(f"{name}: {os.readlink(f'{proc}/ns/{name}')}")
    for name in _FILES:
        with suppress(OSError):  # A kernel may lack the feature.
            found.append(f"{name}: {_read(f'{proc}/{name}')}")
    return tuple(found)


def can_be_compared() -> bool:
    """Whether `inheritance` and `private_settings` cover everything that confines this thread."""
    if os.readlink("/proc/self") != str(os.getpid()):
        return False  # This /proc numbers the processes of another namespace.
    if os.uname().machine not in _KEYCTL_IOPRIO_MEMPOLICY or _status(THIS_THREAD, "TracerPid") != "0":
        return False
    if _status(THIS_THREAD, "Seccomp") in ("0", None):
        return True
    # Seccomp filters can be counted but not read. Those of process 1 are the whole container's.
    filters = _status(THIS_THREAD, "Seccomp_filters")
    return filters is not None and filters == _status(1, "Seccomp_filters")


def private_settings() -> tuple[str, ...]:
    """Read the inheritable attributes that the kernel reports only to the thread itself."""
    import ctypes

    libc = ctypes.CDLL(None)

    def call(function: str, *arguments: int) -> int:
        return int(getattr(libc, function)(*map(ctypes.c_long, arguments)))

    keyctl, ioprio_get, get_mempolicy = _KEYCTL_IOPRIO_MEMPOLICY[os.uname().machine]
    policy = (ctypes.c_ulong * 17)()  # The mode, and then a mask of 1,024 nodes.
    call("syscall", get_mempolicy, ctypes.addressof(policy), ctypes.addressof(policy) + 8, 1024, 0, 0)
    return (
        *(f"{name}: {call('prctl', number, 0, 0, 0, 0)}" for name, number in _PRCTL_GETTERS.items()),
        f"session keyring: {call('syscall', keyctl, 0, -3, 0)}",
        f"disk priority: {call('syscall', ioprio_get, 1, 0)}",
        f"memory policy: {list(policy)}",
        f"signals: {_status(THIS_THREAD, 'SigIgn')} {_status(THIS_THREAD, 'SigBlk')}",
    )


def is_stopped(pid: int) -> bool:
    return (_status(pid, "State") or "").startswith(("T", "t"))


def _root_folder(proc: str) -> str:
    """Identify a process's root by mount and inode, since a read-only bind mount has the same inode."""
    root = os.open(f"{proc}/root", os.O_PATH)
    try:
        mount = re.findall(r"mnt_id:\s*(\d+)", _read(f"/proc/{THIS_THREAD}/fdinfo/{root}"))
        return f"root: {mount} {os.fstat(root).st_ino}"
    finally:
        os.close(root)


def _status(process: int | str, field: str) -> str | None:
    match = re.search(rf"^{field}:\s*(.*)", _read(f"/proc/{process}/status"), re.MULTILINE)
    return match[1] if match else None


def _read(path: str) -> str:
    with open(path, "rb", buffering=0) as file:
        return os.fsdecode(file.read())
