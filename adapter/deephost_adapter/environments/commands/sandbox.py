"""A Deep Agents sandbox backend on any `Machine`."""

import asyncio
import json
from collections.abc import Callable, Mapping, Sequence

from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox

from deephost_adapter.environments.commands.machine import AnswerLost, Job, Machine
from deephost_adapter.environments.commands.progress import OutputProgress
from deephost_adapter.environments.files.sandboxed import SandboxFiles
from deephost_adapter.environments.files.tools import CANCEL_SECONDS
from deephost_adapter.environments.files.transfers import download_each, upload_each
from deephost_adapter.environments.guest.files.mounts import Mount
from deephost_adapter.environments.guest.runner import MAX_STREAM_BYTES
from deephost_adapter.environments.threads import in_thread

MAX_TIMEOUT_SECONDS = 3600
TIMEOUT_EXIT_CODE = 124


class CommandSandbox(SandboxFiles, BaseSandbox):
    """Runs commands and the file tools through a machine's runner."""

    def __init__(
        self,
        machine: Machine,
        *,
        timeout: int = 1800,
        cwd: str = "/",
        env: Mapping[str, str] | None = None,
        limits: Mapping[str, int] | None = None,
        needed: Mapping[str, str] | None = None,
        workspace: str | None = None,
        shared: Sequence[Mount] = (),
    ) -> None:
        """`needed` holds small files, by path, to make before a command if they are missing."""
        super().__init__(workspace or cwd, max_printed=MAX_STREAM_BYTES - 100, shared=shared)
        self._machine = machine
        self._timeout = timeout
        self._settings = {
            "cwd": cwd,
            "env": dict(env or {}),
            "limits": dict(limits or {}),
            "needed": dict(needed or {}),
        }

    @property
    def id(self) -> str:
        return self._machine.id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return _run(*self._job(command, timeout), lambda _: None)

    async def aexecute(
        self, command: str, *, timeout: int | None = None, progress: OutputProgress | None = None
    ) -> ExecuteResponse:
        job, seconds = self._job(command, timeout, progress=bool(progress))
        loop = asyncio.get_running_loop()

        def report(line: bytes) -> None:
            if progress:
                loop.call_soon_threadsafe(progress.feed, line)

        running = in_thread(_run, job, seconds, report)
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            in_thread(job.cancel)
            await asyncio.wait([running], timeout=CANCEL_SECONDS)
            raise
        finally:
            if progress:
                progress.close()

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return upload_each(files, self._machine.write)

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return download_each(paths, self._machine.read)

    def _job(self, command: str, timeout: int | None, progress: bool = False) -> tuple[Job, int]:
        """Return the job for a command, and its timeout in seconds."""
        asked = self._timeout if timeout is None else timeout
        if asked < 0:
            raise ValueError(f"timeout must not be negative, but is {asked}")
        seconds = min(asked or MAX_TIMEOUT_SECONDS, MAX_TIMEOUT_SECONDS)
        request = {**self._settings, "command": command, "timeout": seconds, "progress": progress}
        return self._machine.job(request), seconds


def _run(job: Job, seconds: int, progress: Callable[[bytes], object]) -> ExecuteResponse:
    try:
        return _parse_reply(job.run(progress), seconds)
    except AnswerLost as lost:
        # One JSON line, which is how a Deep Agents sandbox reports a failure that has no exit code.
        return ExecuteResponse(json.dumps({"error": f"{lost}. The command may or may not have run."}))


def _parse_reply(reply: bytes, seconds: int) -> ExecuteResponse:
    line, _, streams = reply.partition(b"\n")
    try:
        head = json.loads(line)
        split = int(head["stdout"])
        exit_code = int(head["exit_code"])
        timed_out = head["timed_out"]
        truncated = bool(head["truncated"])
    except (ValueError, KeyError, TypeError):
        raise AnswerLost("The process that watched the command ended without a result") from None
    out, err = (part.decode(errors="backslashreplace") for part in (streams[:split], streams[split:]))
    output = f"{out}\n{err}" if out and err and not out.endswith("\n") else out + err
    if timed_out:
        output = f"The command timed out after {seconds} seconds.\n{output}"
        exit_code = TIMEOUT_EXIT_CODE
    return ExecuteResponse(output, exit_code, truncated)
