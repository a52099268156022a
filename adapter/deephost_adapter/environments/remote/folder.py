"""A folder in a remote sandbox, read and written many files at a time."""

import json
import secrets
import shlex
import tarfile
import tempfile
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from pydantic import BaseModel

from deephost_adapter.environments.commands.sandbox import CommandSandbox
from deephost_adapter.environments.guest import archive, python_arguments
from deephost_adapter.environments.remote.handle import ServiceError
from deephost_adapter.environments.remote.machine import RemoteMachine

T = TypeVar("T")

TRIES = 3
MAX_LISTING_BYTES = 256 << 20


class Listing(BaseModel):
    """What the archive program reports. Commands can tamper with it, so it is checked like any input."""

    files: dict[str, str] = {}
    unreadable: list[str] = []
    count: int = 0


class RemoteFolder:
    """Transfers a sandbox folder's files as archives. Each method blocks, and raises `OSError` or `SandboxLost`."""

    def __init__(self, machine: RemoteMachine, path: str, owner: str) -> None:
        self._machine = machine
        self._path = path
        self._owner = owner
        self._job = ""

    def upload(self, source: str, paths: Collection[str], deleted: Collection[str] = ()) -> dict[str, str]:
        """Upload `paths` from the folder `source`, remove `deleted`, and return the new files' remote
        signatures.
        """
        job = _new_job()
        with tempfile.TemporaryFile() as stream:
            archive.pack(source, paths, stream)
            count = 0
            for part in archive.parts(stream):
                self._with_retries(self._machine.handle.write, f"{job}/{count}", part)
                count += 1
        return self._run("unpack", job, count=count, deleted=list(deleted), owner=self._owner).files

    def scan(self) -> Listing:
        return self._run("scan", _new_job())

    @contextmanager
    def download(self, paths: Collection[str]) -> Iterator[tarfile.TarFile]:
        job = _new_job()
        with tempfile.TemporaryFile() as stream:
            for index in range(self._run("pack", job, paths=list(paths)).count):
                stream.write(self._with_retries(self._machine.handle.read, f"{job}/{index}"))
            stream.seek(0)
            with tarfile.open(fileobj=stream, mode="r:gz") as files:
                yield files

    def _run(self, action: str, job: str, **request: Any) -> Listing:
        """Run the archive program in the sandbox, and remove the previous run's temporary files."""
        if request:
            self._with_retries(self._machine.handle.write, f"{job}/request", json.dumps(request).encode())
        command = shlex.join(["python3", *python_arguments("archive"), action, self._path, job])
        if self._job:
            command = f"rm -rf {self._job}; {command}"
        self._job = job
        done = CommandSandbox(self._machine).execute(command)
        if done.exit_code != 0:
            cause = done.output.strip().rpartition("\n")[2][:500]
            raise OSError(f"could not {action} {self._path}: {cause}")
        packed = self._with_retries(self._machine.handle.read, f"{job}/result")
        try:
            return Listing(**json.loads(zlib.decompressobj(wbits=31).decompress(packed, MAX_LISTING_BYTES)))
        except (zlib.error, ValueError, TypeError):
            raise OSError(f"the sandbox's list of {self._path} is damaged") from None

    def _with_retries(self, call: Callable[..., T], *args: object) -> T:
        """Make a transfer, and repeat it if its answer is lost. Unlike a command, a transfer is idempotent."""
        tries = 0
        while True:
            try:
                with self._machine.detecting_loss():
                    return call(*args)
            except ServiceError as error:
                tries += 1
                if not error.answer_lost or tries == TRIES:
                    raise


def _new_job() -> str:
    return f"/tmp/.transfer-{secrets.token_hex(12)}"
