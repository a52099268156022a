"""Runs commands, each under a process of its own that adopts and can kill all that it starts.

`serve FD` takes one socket for each request from the socket FD, and ends everything when that closes.
`once FILE REQUEST...` runs one request and leaves the reply in FILE.

A request is a line of JSON, then any data. So is a reply. If a request asks for `progress`, the output so
far comes in lines that start with `+`: before the reply, or in FILE.progress. While its command
runs, the host may send PAUSE and RESUME. A request for a `socket` gets one of the sandbox's network.
"""

from __future__ import annotations

import array
import binascii
import ctypes
import errno
import json
import os
import resource
import select
import signal
import socket
import stat
import sys
import time
from collections.abc import Callable
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_STREAM_BYTES = 1 << 20
KEPT_AT_EACH_END = MAX_STREAM_BYTES // 2
MAX_DROPPED_LINE_BYTES = 8 << 10
MAX_FILE_BYTES = 64 << 20
MAX_PROGRESS_BYTES = 256 << 10
POLL_SECONDS = 0.05
PROGRESS_SECONDS = 0.2
PAUSE = b"p"
RESUME = b"r"
PR_SET_CHILD_SUBREAPER = 36
STANDARD_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def become_subreaper() -> None:
    """Make orphaned descendants children of this process, so that they can still be found and killed."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def living_descendants() -> list[int]:
    """Return the ids of all descendants but zombies. It reads /proc, as a sandbox has no psutil."""
    children: dict[int, list[int]] = {}
    ended = set()
    for name in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else []):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
            parent = int(fields[1])
            threads = int(fields[17])
            children.setdefault(parent, []).append(int(name))
            if fields[0] == b"Z" and threads <= 1:
                ended.add(int(name))
    found = [os.getpid()]
    for pid in found:
        found += children.pop(pid, [])
    return [pid for pid in found[1:] if pid not in ended]


def kill_descendants() -> None:
    """Kill all descendants. It repeats, as a process may fork between being listed and being killed."""
    deadline = time.monotonic() + 5
    while (pids := living_descendants()) and time.monotonic() < deadline:
        for pid in pids:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.002)


def signal_descendants(number: int) -> None:
    """Send a signal once to each descendant, repeating until no new one appears."""
    signalled: set[int] = set()
    while True:
        fresh = set(living_descendants()) - signalled
        if not fresh:
            return
        for pid in fresh:
            with suppress(OSError):
                os.kill(pid, number)
        signalled |= fresh


class OutputBuffer:
    """Keeps the start and the end of one output stream, and drops the middle as it arrives."""

    def __init__(self) -> None:
        self.start = bytearray()
        self.end = bytearray()
        self.size = 0

    def add(self, data: bytes) -> None:
        room = KEPT_AT_EACH_END - len(self.start)
        self.start += data[:room]
        self.end += data[room:]
        del self.end[:-KEPT_AT_EACH_END]
        self.size += len(data)

    @property
    def is_cut(self) -> bool:
        return self.size > MAX_STREAM_BYTES

    def __bytes__(self) -> bytes:
        start = self.start
        end = self.end
        if not self.is_cut:
            return bytes(start + end)
        # The lines that were cut go too: half of a secret would not be recognized, and so not hidden.
        last_break = start.rfind(b"\n", -MAX_DROPPED_LINE_BYTES)
        if last_break >= 0:
            start = start[:last_break]
        end = end[end.find(b"\n", 0, MAX_DROPPED_LINE_BYTES) + 1 :]
        note = f"\n[{self.size - len(start) - len(end):,} bytes of output are left out here.]\n"
        return bytes(start + note.encode() + end)


class Command:
    """One running shell command, with its output and its deadline."""

    def __init__(self, request: dict[str, Any]) -> None:
        become_subreaper()
        self.exit_code: int | None = None
        self.deadline = time.monotonic() + request["timeout"]
        self.wakeup, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        out, out_end = os.pipe()
        err, err_end = os.pipe()
        self.buffers = {out: OutputBuffer(), err: OutputBuffer()}
        self.open_pipes = [out, err]
        self.progress_sent = [0, 0]
        self.progress_left = MAX_PROGRESS_BYTES if request.get("progress") else 0
        self.pid = os.fork()
        if self.pid == 0:
            exec_shell(request, out_end, err_end)
        os.close(out_end)
        os.close(err_end)

    def finish(self, cancelled: Callable[[], bool], send: Callable[[bytes], object]) -> bytes:
        """Wait for the shell to exit, and return the reply. Background processes are not waited for."""
        timed_out = False
        next_report = time.monotonic() + PROGRESS_SECONDS
        while self.exit_code is None:
            if time.monotonic() > next_report:
                self.send_progress(send)
                next_report = time.monotonic() + PROGRESS_SECONDS
            timed_out = time.monotonic() > self.deadline
            if timed_out or cancelled():
                with suppress(OSError):
                    os.killpg(self.pid, signal.SIGKILL)
                kill_descendants()
                self.exit_code = 128 + signal.SIGKILL
            else:
                self.poll(POLL_SECONDS)
        self.poll(0)
        if any(self.progress_sent):
            self.send_progress(send)
        out, err = map(bytes, self.buffers.values())
        truncated = any(buffer.is_cut for buffer in self.buffers.values())
        head = {
            "exit_code": self.exit_code,
            "timed_out": timed_out,
            "truncated": truncated,
            "stdout": len(out),
        }
        return reply(head, out + err)

    def send_progress(self, send: Callable[[bytes], object]) -> None:
        """Send the output that is new since the last call, up to `MAX_PROGRESS_BYTES` in all."""
        for stream, buffer in enumerate(self.buffers.values()):
            start = self.progress_sent[stream]
            fresh = buffer.start[start : start + self.progress_left]
            if fresh:
                self.progress_sent[stream] += len(fresh)
                self.progress_left -= len(fresh)
                with suppress(OSError):
                    send(b"+%d" % stream + binascii.b2a_base64(fresh))

    def handle_control(self, peer: socket.socket) -> bool:
        """Handle a pause or a cancel from the host. Returns True if the command is cancelled.

        A pause stops the command and its timeout until each PAUSE has had its RESUME.
        """
        if not select.select([peer], [], [], 0)[0]:
            return False
        control = read_control(peer)
        if control != PAUSE:
            return not control  # The host cancels by closing its sending side.
        pauses = 1
        paused_at = time.monotonic()
        signal_descendants(signal.SIGSTOP)
        while control and pauses:
            if select.select([peer], [], [], PROGRESS_SECONDS)[0]:
                control = read_control(peer)
                pauses += 1 if control == PAUSE else -1
            else:
                with suppress(OSError):
                    peer.sendall(b"+0\n")  # A keep-alive, with no output.
        signal_descendants(signal.SIGCONT)
        self.deadline += time.monotonic() - paused_at
        return not control

    def drain(self) -> None:
        """Keep reading, so that a server in the background neither blocks nor dies when it prints."""
        while self.open_pipes:
            self.poll(None)

    def poll(self, timeout: float | None) -> None:
        """Read the output that is ready, and reap the children that have exited."""
        for ready in select.select([self.wakeup, *self.open_pipes], [], [], timeout)[0]:
            data = os.read(ready, MAX_STREAM_BYTES)
            if ready == self.wakeup:
                self.reap()
            elif not data:
                self.open_pipes.remove(ready)
            else:
                self.buffers[ready].add(data)

    def reap(self) -> None:
        with suppress(ChildProcessError):
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG)
                if not pid:
                    return
                if pid == self.pid and self.exit_code is None:
                    signalled = os.WIFSIGNALED(status)
                    self.exit_code = 128 + os.WTERMSIG(status) if signalled else os.WEXITSTATUS(status)


def read_control(peer: socket.socket) -> bytes:
    """Read one control byte. It is empty if the host has gone, or has closed its sending side."""
    try:
        return peer.recv(1)
    except OSError:
        return b""


def exec_shell(request: dict[str, Any], out: int, err: int) -> None:
    """In the forked child, set up the command's environment and replace the process with bash."""
    try:
        os.setsid()
        for target, source in enumerate((os.open(os.devnull, os.O_RDONLY), out, err)):
            os.dup2(source, target)
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.chdir(request["cwd"])
        variables = {"PATH": STANDARD_PATH, "HOME": os.path.expanduser("~"), **os.environ, **request["env"]}
        for path, text in request["needed"].items():
            with suppress(OSError), open(path, "x") as file:
                file.write(text)
        for name, value in request["limits"].items():
            hard = resource.getrlimit(getattr(resource, name))[1]
            limit = value if hard == resource.RLIM_INFINITY else min(value, hard)
            resource.setrlimit(getattr(resource, name), (limit, limit))
        os.execve("/bin/bash", ["/bin/bash", "-c", request["command"].encode(errors="replace")], variables)
    except Exception as error:
        os.write(err, f"The command could not be started: {error}\n".encode(errors="replace"))
    finally:
        os._exit(126)


def transfer(request: dict[str, Any], data: bytes) -> bytes:
    """Read or write one file for the host, and return the reply."""
    path = request["path"]
    writing = request["action"] == "write"
    try:
        if writing:
            os.makedirs(os.path.dirname(path), exist_ok=True)
        mode = "wb" if writing else "rb"
        # Opening a named pipe would otherwise wait for its other end.
        with open(path, mode, opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK, 0o666)) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                return reply({"errno": errno.EINVAL})
            if writing:
                file.write(data)
            content = b"" if writing else file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        return reply({"errno": error.errno})
    return reply({"errno": errno.EFBIG}) if len(content) > MAX_FILE_BYTES else reply({}, content)


def reply(head: dict[str, Any], data: bytes = b"") -> bytes:
    return json.dumps(head).encode() + b"\n" + data


def answer(peer: socket.socket) -> None:
    """Handle the one request on a connection: a file transfer, a new socket or a command."""
    with peer.makefile("rb") as stream:
        request = json.loads(stream.readline())
        data = stream.read(request.get("size", 0))
    if "path" in request:
        peer.sendall(transfer(request, data))
        return
    if "socket" in request:
        with socket.socket(*request["socket"]) as made:
            peer.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [made.fileno()]))])
        return
    command = Command(request)
    result = command.finish(lambda: command.handle_control(peer), peer.sendall)
    with suppress(OSError), peer:
        peer.sendall(result)
    command.drain()


def serve(control: socket.socket) -> None:
    """Fork a handler for each connection that the host passes, until the control socket closes."""
    become_subreaper()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with suppress(ConnectionError):
        control.sendall(b".")
        while passed := control.recvmsg(1, socket.CMSG_SPACE(4))[1]:
            with socket.socket(fileno=array.array("i", passed[0][2])[0]) as peer, suppress(BlockingIOError):
                peer.set_inheritable(False)
                if os.fork() == 0:
                    try:
                        control.close()
                        answer(peer)
                    finally:
                        os._exit(0)
    kill_descendants()


def append(path: str, data: bytes) -> None:
    with open(path, "ab") as file:
        file.write(data)


def once(result: str, request: dict[str, Any]) -> None:
    """Run one command, and leave its reply in the file `result`.

    That file is empty while the command runs. Creating `RESULT.cancel` cancels the command.
    """
    for fetched in request["forget"]:
        with suppress(OSError):
            os.unlink(fetched)
    open(result, "xb").close()
    finished, finishing = os.pipe()
    if os.fork():
        os.close(finishing)
        os.read(finished, 1)
        return
    os.setsid()
    for inherited in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), inherited)
    if os.path.exists(result + ".cancel"):
        request["command"] = "exit 137"
    command = Command(request)
    progress = result + ".progress"
    outcome = command.finish(lambda: os.path.exists(result + ".cancel"), lambda line: append(progress, line))
    with suppress(OSError):
        os.unlink(progress)
    with open(result + ".part", "wb") as file:
        file.write(outcome)
    os.replace(result + ".part", result)
    os.close(finishing)
    command.drain()


if __name__ == "__main__":
    # Survive the agent's `pkill python`. Unlike ignoring them, a handler is not inherited by commands.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    if sys.argv[1] == "serve":
        serve(socket.socket(fileno=int(sys.argv[2])))
    else:
        once(sys.argv[2], json.loads(binascii.a2b_base64("".join(sys.argv[3:]))))
