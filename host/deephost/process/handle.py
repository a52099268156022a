"""The caller's handle on a host process."""

import asyncio
import json
import signal
import socket
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from deephost.process import wire
from deephost.process.channel import Channel
from deephost.process.child import Child, Interpreter, Preload, current_folder
from deephost.process.templates.launcher import start_keeper, start_method
from deephost.resolve.extensions.libraries import leading_imports
from deephost.resolve.redaction.redactor import Redactor
from deephost.resolve.redaction.sources import find_secrets, redactor_for
from deephost.system.descriptors import close_after_fork
from deephost.types.errors import error_for
from deephost.types.layout import HOST_LOG, WORKSPACE_FOLDER
from deephost.types.reports import RunPlan

BOOT_SECONDS = 120
_EXIT_SECONDS = 5


@dataclass(frozen=True)
class Exit:
    """A host's exit status and the end of its log."""

    status: int | None = None
    log: str = ""

    def __str__(self) -> str:
        if self.status is None:
            how = "exit status unknown"
        elif -self.status in set(signal.Signals):
            how = f"killed by {signal.Signals(-self.status).name}, exit status {self.status}"
        else:
            how = f"exit status {self.status}"
        log = self.log.strip()
        return f"({how}). Its log ends:\n{log}" if log else f"({how}). Its log is empty."


class HostProcess:
    """A running host. The channel leads to the host, and the lifeline to its keeper."""

    def __init__(
        self, lifeline: socket.socket, channel: socket.socket, child: Child | None, redactor: Redactor
    ) -> None:
        self._lifeline = Channel(lifeline)
        self._channel = Channel(channel)
        self._child = child
        self._exit: Exit | None = None
        self.pid = 0
        self.redactor = redactor

    @classmethod
    async def launch(
        cls, plan: RunPlan, features: Sequence[str], folder: Path | None, request: wire.Request
    ) -> Self:
        """Start a host with the runtime's own environment, in the caller's current folder, and send it `request`.

        `folder` is the runtime's. A host that only inspects a config has none.
        """
        workspace = plan.workspace or (folder and folder / WORKSPACE_FOLDER)
        launch = {
            "environ": dict(plan.environ),
            "cwd": current_folder(),
            "log": folder and str(folder / HOST_LOG),
            "secrets": find_secrets(plan),
            "workspace": workspace and str(workspace),
            "declared_secrets": plan.config.environment.secrets,
            "not_secrets": plan.config.environment.not_secrets,
        }
        # Each kind of template gets two tries: one that dies or has stale code drops the request, and is then
        # replaced. After the resident template, the caller falls back to a private one.
        tries = (True, True, False, False) if start_method() == "resident" else (False, False)
        for may_share in tries:
            try:
                host = await asyncio.to_thread(cls._connect, plan, features, workspace, may_share)
            except OSError as error:
                raise error_for(
                    "host_start_failed", f"A host process could not be started: {error}"
                ) from None
            try:
                host._lifeline.send(json.dumps(launch).encode())
                host.send(request)
                # Compile the decoder now, while the host starts.
                wire.decode_reply(wire.encode(wire.Alive()))
                report = json.loads(await host._lifeline.receive(BOOT_SECONDS))
            except (EOFError, TimeoutError):
                report = {"log": host._child.output() if host._child else ""}
            except BaseException:
                host.abandon()
                raise
            if "pid" in report:
                host.pid = report["pid"]
                return host
            host.abandon()
        raise error_for("host_start_failed", f"A host process could not be started: {report['log'].strip()}")

    @classmethod
    def _connect(
        cls, plan: RunPlan, features: Sequence[str], workspace: Path | None, may_share: bool
    ) -> Self:
        names = tuple(leading_imports(plan))
        folder = str(plan.base_dir) if plan.config.extensions.graph else "/"  # Configs can share a template.
        preload = Preload(names, tuple(sorted(plan.environ.items())), folder) if names else None
        interpreter = Interpreter.like_caller(plan.workspace, plan.environ)
        lifeline, their_lifeline = map(close_after_fork, socket.socketpair())
        channel, their_channel = map(close_after_fork, socket.socketpair())
        with their_lifeline, their_channel:
            try:
                child = start_keeper(
                    interpreter, features, preload, [their_lifeline, their_channel], may_share=may_share
                )
                return cls(lifeline, channel, child, redactor_for(plan, workspace))
            except BaseException:
                lifeline.close()
                channel.close()
                raise

    def send(self, request: wire.Request) -> None:
        self._channel.send(wire.encode(request))

    async def receive(self, timeout: float) -> wire.Reply:
        """Return the next reply. Raises `EOFError` if the host has exited, or `TimeoutError`."""
        return wire.decode_reply(await self._channel.receive(timeout))

    async def stop(self, seconds: float) -> list[str]:
        """Ask the host to close its agent, and kill it if that takes too long. Returns its last warnings."""
        self.send(wire.Command(type="stop"))
        try:
            with suppress(EOFError, TimeoutError):
                async with asyncio.timeout(seconds):
                    reply = await self.receive(seconds)
                    while not isinstance(reply, wire.Stopped):
                        reply = await self.receive(seconds)
                    await self._await_exit()
                    return reply.warnings
            return []
        finally:
            await self.kill()

    async def kill(self, grace_seconds: float = 0) -> Exit:
        """Kill the host and all its descendants, and wait until they have exited."""
        try:
            with suppress(EOFError, TimeoutError):
                if grace_seconds:
                    with suppress(TimeoutError):
                        await self._await_exit(grace_seconds)
                self._lifeline.send(b"kill")
                await self._await_exit()
                await self._lifeline.receive(_EXIT_SECONDS)  # The end of file is the keeper's own exit.
        finally:
            self.abandon()
        return self._exit or Exit()

    async def _await_exit(self, seconds: float = _EXIT_SECONDS) -> None:
        if self._exit is None:
            self._exit = Exit(**json.loads(await self._lifeline.receive(seconds)))

    def abandon(self) -> None:
        """Close the sockets without waiting. The keeper then ends the host."""
        self._channel.close()
        self._lifeline.close()
        if self._child:
            self._child.release()
