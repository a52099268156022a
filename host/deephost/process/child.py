"""Starts a deephost Python process with the caller's interpreter settings."""

import json
import os
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from deephost.process.templates.inheritance import inheritance
from deephost.resolve.redaction.credentials import looks_secret
from deephost.resolve.redaction.values import secrets_among

_BOOT = (
    "import gc; gc.disable(); import json, sys; sys.path[:] = json.loads(sys.argv.pop(1)); "
    "from deephost.process.entrypoint import main; main()"
)
# A template needs these two kinds of variables from its start. A host gets all others after the fork.
_READ_BY_PYTHON = re.compile(
    r"HOME|LANG|LANGUAGE|TMPDIR|PYTHON(?!PATH|INSPECT|STARTUP).*|(LD|DYLD|LC|SSL_CERT|OPENSSL|MALLOC|COVERAGE)_.*"
)
_READ_ON_IMPORT = re.compile(
    r"LANGGRAPH_(DEFAULT|DELTA|STRICT)_.*|WEBSOCKETS_.*|OPENAI_(API_TYPE|LOG)|ANTHROPIC_LOG|LANGCHAIN_AWS_DEBUG"
    r"|OTEL_(PYTHON_CONTEXT|SPAN_ATTRIBUTE_COUNT_LIMIT)|PYDANTIC_DISABLE_PLUGINS|DEFER_PYDANTIC_BUILD"
)

GRAPH_REQUEST = "+graph"
"""Among a request's features, it asks for a graph's template in place of a keeper."""


class Preload(NamedTuple):
    """What a graph's template imports, with which variables, and in which folder."""

    names: Sequence[str]
    environ: Sequence[tuple[str, str]]
    folder: str


@dataclass(frozen=True)
class Interpreter:
    """How a host's Python is set up. A template serves only the hosts that would be set up like it."""

    path: tuple[str, ...]
    environ: tuple[tuple[str, str], ...]
    inheritance: tuple[str, ...]
    """The process attributes that a child inherits. They can change, as when a service drops root."""

    @classmethod
    def like_caller(cls, workspace: Path | None, variables: Mapping[str, str]) -> "Interpreter":
        """Describe this process, omitting import paths whose files could shadow a module.

        The libraries' settings come from `variables`, which are the runtime's.
        """
        script = getattr(sys.modules.get("__main__"), "__file__", None)
        unsafe = {os.path.realpath(current_folder()), str(workspace)}
        if script and getattr(sys.modules["__main__"], "__spec__", None) is None:
            unsafe.add(os.path.dirname(os.path.realpath(script)))
        path = [os.path.realpath(entry) for entry in sys.path if os.path.isabs(entry)]
        path = [entry for entry in path if entry not in unsafe or entry in _needed_folders()]
        path += [folder for folder in _needed_folders() if folder not in path]
        environ = [
            (name, source[name])
            for source, pattern in ((os.environ, _READ_BY_PYTHON), (variables, _READ_ON_IMPORT))
            for name in sorted(filter(pattern.fullmatch, source))
            if not looks_secret(name) and not secrets_among({name: source[name]})
        ]
        return cls(tuple(path), tuple(environ), _inheritance())


def _inheritance() -> tuple[str, ...]:
    try:
        return inheritance()
    except OSError:
        return ()


@cache
def _needed_folders() -> tuple[str, ...]:
    """Return the folders of the standard library and deephost, which may be the current one."""
    return os.path.dirname(os.path.realpath(os.__file__)), str(Path(__file__).resolve().parents[2])


def current_folder() -> str:
    """Return the working directory, or `/` if it is deleted or inaccessible (as after `sudo -u`)."""
    try:
        folder = os.getcwd()
        return folder if os.access(folder, os.X_OK) else "/"
    except OSError:
        return "/"


class Child:
    """A deephost subprocess. Its output is captured, to explain a failure that precedes the log."""

    def __init__(
        self, interpreter: Interpreter, arguments: Sequence[str], descriptors: Sequence[int]
    ) -> None:
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [
                sys.executable,
                "-P",
                "-u",
                "-c",
                _BOOT,
                json.dumps(interpreter.path),
                *arguments,
                *map(str, descriptors),
            ],
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=self._output,
            pass_fds=descriptors,
            cwd="/",
            env={"PATH": os.defpath, **dict(interpreter.environ)},
            start_new_session=True,  # Ctrl-C is the caller's to handle.
        )

    def output(self) -> str:
        """Return the end of what the process has printed."""
        if self._output.closed:
            return ""
        size = os.fstat(self._output.fileno()).st_size
        return os.pread(self._output.fileno(), 2000, max(0, size - 2000)).decode(errors="replace")

    def release(self) -> None:
        """Reap a process that is exiting by itself, without blocking."""
        self._output.close()
        try:
            self.process.wait(0.005)
        except subprocess.TimeoutExpired:
            threading.Thread(target=self.process.wait, daemon=True).start()

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self._output.close()
