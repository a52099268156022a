"""Keeps a rehearsal from reaching outside its process.

A graph's library may hook into LangChain as it is imported. A tracer would then report the dummy turns, with the
user's key. This stops what such a library does through Python; it is no sandbox for hostile code.
"""

import os
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT


@contextmanager
def confined() -> Iterator[None]:
    """For the rest of this process's life, refuse commands, others' sockets, and writes outside a new folder."""
    bound: list[socket.socket] = []

    def is_inside(path: Any) -> bool:
        return isinstance(path, int) or f"{os.path.abspath(os.fsdecode(path))}/".startswith(f"{folder}/")

    def is_allowed(event: str, arguments: tuple[Any, ...]) -> bool:
        match event:
            case "open":
                return not arguments[2] & _WRITING or is_inside(arguments[0])
            case "os.mkdir" | "os.remove" | "os.rmdir" | "os.truncate" | "sqlite3.connect":
                return is_inside(arguments[0])
            case "os.rename" | "os.link" | "os.symlink":
                return is_inside(arguments[0]) and is_inside(arguments[1])
            case "socket.connect" | "socket.sendto" | "socket.sendmsg":
                return arguments[1] in (None, *(each.getsockname() for each in bound if each.fileno() >= 0))
            case "socket.getaddrinfo" | "socket.gethostbyname" | "socket.gethostbyaddr":
                return arguments[0] in ("127.0.0.1", b"127.0.0.1")
            case "subprocess.Popen" | "os.system" | "os.exec" | "os.posix_spawn":
                return False
        return True

    def check(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "socket.bind":
            bound.append(arguments[0])
        elif not is_allowed(event, arguments):
            raise PermissionError(f"A rehearsal may not use {event}.")

    with tempfile.TemporaryDirectory(prefix="deephost-") as name:
        os.chdir(name)
        tempfile.tempdir = folder = os.getcwd()
        sys.addaudithook(check)
        yield
