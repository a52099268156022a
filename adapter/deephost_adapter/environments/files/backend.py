"""Runs the file tools in the host, confined to a few folders of this machine."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from deepagents.backends.protocol import FileDownloadResponse, FileUploadResponse

from deephost.types.reports import RunPlan
from deephost.workspace.hidden import DEFAULT_ARTIFACTS, Hidden
from deephost_adapter.environments.files.sandboxed import PROGRAM, extract_answer
from deephost_adapter.environments.files.tools import MAX_BINARY_BYTES, FileTools, Message
from deephost_adapter.environments.files.transfers import download_each, upload_each
from deephost_adapter.environments.guest import python_arguments
from deephost_adapter.environments.guest.files import atomic
from deephost_adapter.environments.guest.files.mounts import Mount, Mounts, tidy
from deephost_adapter.environments.guest.files.search import may_be_expression
from deephost_adapter.environments.guest.files.text import open_regular
from deephost_adapter.environments.guest.files.tools import answer, failure, pack, unpack


def mount(at: str, folder: Path, plan: RunPlan, *, writable: bool = True) -> Mount:
    """Return a mount of `folder` at `at` that hides any runtime's state inside it."""
    real = Path(os.path.realpath(folder))
    artifacts = Hidden.within(real, plan).artifacts
    hidden = [DEFAULT_ARTIFACTS]
    if artifacts:
        hidden.append(f"/{artifacts}")
    return Mount(tidy(at), str(real), writable, hidden)


class FolderBackend(FileTools):
    """File tools on folders of this machine."""

    def __init__(self, mounts: Sequence[Mount], start: str = "/") -> None:
        super().__init__(mounts, start, MAX_BINARY_BYTES)
        self._folders = Mounts(mounts)

    def _send(self, request: Message) -> Message:
        return answer_on_host(request)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return upload_each(
            files, lambda path, data: atomic.write(self._folders.locate(path, write=True), data)
        )

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return download_each(paths, self._read_bytes)

    def _read_bytes(self, path: str) -> bytes:
        with open_regular(self._folders.locate(path)) as file:
            return file.read()


def answer_on_host(request: Message) -> Message:
    """Answer a request whose mounts are folders of this machine."""
    if request["tool"] == "grep" and may_be_expression(request["arguments"]["text"]):
        return _run_in_subprocess(request)
    return answer(request)


def _run_in_subprocess(request: Message) -> Message:
    """Run a request in a child process, as a slow regular expression holds the GIL and would stall the host."""
    command = [sys.executable, *python_arguments(PROGRAM), pack(request)]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        return unpack(extract_answer(done.stdout + done.stderr))
    except (OSError, ValueError) as error:
        return failure(request, str(error))
