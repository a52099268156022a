"""A stand-in for the `b3os` SDK that offers only its known calls. Each sandbox is a bubblewrap.

The folder in B3OS_STANDIN holds `calls.jsonl`, a log of every call, and `faults/`, where each file
makes one matching call fail. A file `login` there stands for a `b3os login`.
Its two users share one id, so `user=` is logged and has no other effect.
"""

import json
import os
import pickle
import secrets
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

MAX_TRANSFER_BYTES = 64 << 20


class B3OSError(Exception):
    def __init__(self, code, detail):
        super().__init__(f"{code}: {detail}")
        self.code, self.detail, self.request_id = code, detail, f"req_{secrets.token_hex(4)}"


class B3OS:
    def __init__(self):
        if not (os.environ.get("B3OS_API_KEY") or Path(os.environ["B3OS_STANDIN"], "login").exists()):
            raise B3OSError("unauthorized", "no API key")
        self.sandboxes = SimpleNamespace(create=_create)


def _create(options):
    assert set(options) <= {"template", "timeout_s"}
    return _call("create", options, lambda: _Sandbox(options.get("timeout_s", 600)))


def _call(name, details, act):
    """Log the call, then act, unless a fault says otherwise."""
    folder = Path(os.environ["B3OS_STANDIN"])
    on_loop = (asyncio := sys.modules.get("asyncio")) and asyncio._get_running_loop() is not None
    with open(folder / "calls.jsonl", "a") as log:
        log.write(json.dumps({"call": name, "on_loop": bool(on_loop), **details}) + "\n")
    for file in sorted(folder.glob(f"faults/{name}-*")):
        try:
            fault = json.loads(file.read_text())
            if fault["path"] not in details.get("path", ""):
                continue
            file.unlink()
        except FileNotFoundError:
            continue
        if fault["acts"]:
            threading.Thread(target=_act_unanswered, args=[act], daemon=True).start()
        raise B3OSError(fault["code"], fault["detail"])
    return act()


def _act_unanswered(act):
    with suppress(B3OSError):  # The sandbox may be killed before the answer, for which nobody waits.
        act()


class _Sandbox:
    def __init__(self, lifetime):
        self.id = f"sbx_{secrets.token_hex(6)}"
        self.files = SimpleNamespace(read=self._read, write=self._write)
        self._address = f"\0{self.id}"
        system = [path for path in ("/usr", "/bin", "/sbin", "/lib", "/lib64") if os.path.exists(path)]
        system += ["/etc/group", "/etc/alternatives"]
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(self._address)
            listener.listen(64)
            self._process = subprocess.Popen(
                [
                    *(
                        "bwrap",
                        "--unshare-all",
                        "--as-pid-1",
                        "--cap-drop",
                        "ALL",
                        "--uid",
                        "0",
                        "--gid",
                        "0",
                    ),
                    *(word for path in system for word in ("--ro-bind", path, path)),
                    *(
                        "--proc",
                        "/proc",
                        "--dev",
                        "/dev",
                        "--dir",
                        "/tmp",
                        "--dir",
                        "/workspace",
                        "--dir",
                        "/root",
                    ),
                    *("--symlink", "/usr/bin/python3", "/opt/bin/python"),
                    *("--ro-bind", Path(__file__).with_name("users.txt"), "/etc/passwd"),
                    *("--ro-bind", Path(__file__).with_name("guest.py"), "/opt/guest.py"),
                    *("/usr/bin/python3", "-IS", "/opt/guest.py", str(listener.fileno()), str(lifetime)),
                ],
                env={"PATH": "/usr/local/bin:/usr/bin:/bin:/opt/bin"},
                pass_fds=[listener.fileno()],
                stdin=subprocess.DEVNULL,
            )

    def exec(self, argv, *, cwd="/workspace", user="user", timeout_ms=60_000, max_output_bytes=1 << 20):
        assert timeout_ms <= 3_600_000
        details = {"id": self.id, "program": argv[0], "timeout_ms": timeout_ms, "user": user}
        stdout = _call("exec", details, lambda: self._ask("run", argv, cwd, timeout_ms / 1000))
        return SimpleNamespace(stdout=stdout[: min(max_output_bytes, 1 << 20)].decode(errors="replace"))

    def kill(self):
        _call("kill", {"id": self.id}, lambda: self._ask("stop"))
        self._process.wait()

    def _read(self, path):
        return _within_cap(_call("read", {"id": self.id, "path": path}, lambda: self._ask("read", path)))

    def _write(self, path, data, mkdir=False):
        details = {"id": self.id, "path": path, "bytes": len(data)}
        _call("write", details, lambda: self._ask("write", path, _within_cap(data), mkdir))

    def _ask(self, *request):
        try:
            with socket.socket(socket.AF_UNIX) as peer, peer.makefile("rb") as stream:
                peer.connect(self._address)
                peer.sendall(pickle.dumps(request))
                error, result = pickle.load(stream)
        except (OSError, EOFError):
            raise B3OSError("sandbox_not_running", "the sandbox has ended") from None
        if error:
            raise B3OSError(error, result)
        return result


def _within_cap(data):
    if len(data) > MAX_TRANSFER_BYTES:
        raise B3OSError("file_too_large", "over 64 MiB")
    return data
