"""The first process of a stand-in sandbox. The sandbox ends when it does."""

import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path


def run(argv, cwd, seconds):
    ran = subprocess.run(argv, cwd=cwd, timeout=seconds, stdin=subprocess.DEVNULL, capture_output=True)
    return ran.stdout


def read(path):
    return Path(path).read_bytes()


def write(path, data, mkdir):
    if mkdir:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(data)


def answer(peer):
    with peer, peer.makefile("rb") as stream:
        action, *arguments = pickle.load(stream)
        try:
            reply = None, {"run": run, "read": read, "write": write, "stop": lambda: None}[action](*arguments)
        except subprocess.TimeoutExpired:
            reply = "timeout", "the command took too long"
        except OSError as error:
            reply = (
                "file_not_found" if isinstance(error, FileNotFoundError) else "path_invalid",
                error.strerror,
            )
        peer.sendall(pickle.dumps(reply))
    if action == "stop":
        os._exit(0)


signal.signal(signal.SIGALRM, lambda *_: os._exit(0))
signal.alarm(int(sys.argv[2]))
listener = socket.socket(fileno=int(sys.argv[1]))
while True:
    threading.Thread(target=answer, args=[listener.accept()[0]]).start()
