"""Runs the file tools inside any sandbox that has `python3`, through its `execute` and its file transfers."""

import secrets
import shlex
import zlib
from collections import deque
from collections.abc import Sequence

from deepagents.backends.protocol import ExecuteResponse, LsResult, SandboxBackendProtocol
from deepagents.backends.sandbox import MAX_BINARY_BYTES

from deephost_adapter.environments.files.notes import in_tool_call
from deephost_adapter.environments.files.seen import Versions
from deephost_adapter.environments.files.tools import FileTools, Message
from deephost_adapter.environments.guest import python_arguments
from deephost_adapter.environments.guest.files.mounts import Mount, Mounts
from deephost_adapter.environments.guest.files.tools import ANSWER, failure, pack, unpack
from deephost_adapter.environments.guest.files.versions import current_versions
from deephost_adapter.environments.threads import drain, in_thread

PROGRAM = "files.tools"
# A larger request goes as a file. Linux allows a command 128 KiB, and the program is part of it.
MAX_ARGUMENT_BYTES = 64_000
MAX_ANSWER_BYTES = 64 << 20


class SandboxFiles(FileTools, SandboxBackendProtocol):
    """File tools in a sandbox. A subclass supplies `execute`, `upload_files` and `download_files`."""

    def __init__(self, start: str, max_printed: int, shared: Sequence[Mount] = ()) -> None:
        """An answer longer than `max_printed` is fetched as a file, as `execute` might cut it.

        `shared` holds the folders of this machine that the sandbox mounts.
        """
        super().__init__([Mount("/", "/")], start, MAX_BINARY_BYTES)
        self._max_printed = max_printed
        # Fetched answers, for the next call to delete.
        self._fetched: deque[str] = deque()
        self._shared = Mounts(shared)

    async def aversions(self, paths: list[str]) -> Versions:
        """Read the versions of shared files in the host, and start a sandbox process only for the others."""
        if not paths:
            return {}
        on_host = await in_thread(current_versions, self._shared, paths)
        # A path through a symlink comes back under another name. Only the sandbox knows where it leads there.
        versions = {path: on_host[path] for path in paths if path in on_host}
        return versions | await super().aversions([path for path in paths if path not in versions])

    def _send(self, request: Message) -> Message:
        file = _temporary_file()
        try:
            return self._read_answer(self.execute(self._command(request, file)), file)
        except ValueError as error:
            return failure(request, str(error))

    async def _asend(self, request: Message) -> Message:
        if request["tool"] not in ("glob", "grep"):
            return await super()._asend(request)
        # A search can take long, and a cancel kills it like any command.
        file = _temporary_file()
        try:
            done = await self.aexecute(await in_thread(self._command, request, file))
            return await in_thread(self._read_answer, done, file)
        except ValueError as error:
            return failure(request, str(error))

    def _ls_result(self, answer: Message) -> LsResult:
        # Programs expect a sandbox's folders without the slash. A model has no other way to tell them.
        if not in_tool_call():
            for entry in answer.get("entries", ()):
                entry["path"] = entry["path"].rstrip("/")
        return LsResult(**answer)

    def _command(self, request: Message, file: str) -> str:
        """Build the command that runs a request. A large request is first uploaded to `file`."""
        forget = drain(self._fetched)
        packed = pack({**request, "forget": forget, "max_printed": self._max_printed, "answer_file": file})
        if len(packed) > MAX_ARGUMENT_BYTES:
            [sent] = self.upload_files([(file, packed.encode())])
            if sent.error:
                self._fetched.append(file)
                raise ValueError(f"the text could not be sent to the sandbox ({sent.error})")
            packed = f"@{file}"
        return shlex.join(["python3", *python_arguments(PROGRAM), packed])

    def _read_answer(self, done: ExecuteResponse, file: str) -> Message:
        packed = extract_answer(done.output)
        if packed == "@":
            [fetched] = self.download_files([file])
            self._fetched.append(file)
            if fetched.content is None:
                raise ValueError(f"the answer could not be fetched from the sandbox ({fetched.error})")
            packed = fetched.content.decode()
        try:
            return unpack(packed, MAX_ANSWER_BYTES)
        except (zlib.error, ValueError, TypeError):
            raise ValueError("the sandbox's answer is damaged") from None


def extract_answer(output: str) -> str:
    """Find the packed answer in the program's output. Raises `ValueError` with the output's end if there is
    none.
    """
    _, found, rest = output.rpartition(ANSWER)
    if not found:
        raise ValueError(output.strip()[-500:] or "the program ended without an answer")
    return rest.partition("\n")[0].strip()


def _temporary_file() -> str:
    return f"/tmp/.file-tool-{secrets.token_hex(12)}"
