"""MCP over a child's stdin and stdout.

The adapters' transport fills `${NAME}` in a server's `env` from the host's keys, drops an answer that has a lone
surrogate, has no size limit, takes quadratic time over a long line, and keeps no stderr.
"""

import asyncio
import json
import logging
import os
import re
import signal
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from subprocess import PIPE
from typing import Any

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp import ClientSession
from mcp.shared.message import SessionMessage
from mcp.types import JSONRPCMessage

from deephost.resolve.mcp.servers import Program
from deephost_adapter.mcp.failures import MAX_MESSAGE_BYTES, Fail, MessageTooLarge

logger = logging.getLogger(__name__)

Incoming = SessionMessage | Exception

_CHUNK_BYTES = 256 * 1024
_EDGE_BYTES = 200
_STDERR_BYTES = 4000
_EXIT_SECONDS = 1.5
_SIGNAL_SECONDS = 0.5
_ID_FIRST = re.compile(rb'\s*\{[^{\[]*"id"\s*:\s*"?(\d+)')
_ID_LAST = re.compile(rb'"id"\s*:\s*"?(\d+)[^}\]]*\}\s*$')


class ServerProcess:
    """A stdio server's child process."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._stderr = b""
        self._status: int | None = None

    @property
    def stderr_tail(self) -> str:
        """The exit status and the end of stderr. Whole lines only, as half a secret would not be redacted."""
        tail = self._stderr.partition(b"\n")[2] if len(self._stderr) == _STDERR_BYTES else self._stderr
        text = re.sub(
            r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", tail.decode(errors="replace")
        )
        lines = "".join(f"\n    {line}" for line in text.strip().splitlines()[-20:])
        ended = f". It exited with status {self._status}" if self._status and self._status > 0 else ""
        return ended + (f". Its stderr ends:{lines}" if lines else "")

    @asynccontextmanager
    async def open(self, fail: Fail, session_arguments: dict[str, Any]) -> AsyncIterator[ClientSession]:
        program = self._program
        process = await asyncio.create_subprocess_exec(
            *program.command,
            env=program.env,
            cwd=program.cwd,
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
            start_new_session=True,
        )
        assert process.stdin and process.stdout and process.stderr
        to_client, incoming = anyio.create_memory_object_stream[Incoming]()
        outgoing, from_client = anyio.create_memory_object_stream[SessionMessage]()
        pumps = [
            asyncio.create_task(_receive(process.stdout, to_client, fail)),
            asyncio.create_task(_send(from_client, process.stdin)),
            asyncio.create_task(self._log(process.stderr)),
        ]
        grace_seconds = _EXIT_SECONDS
        try:
            async with ClientSession(incoming, outgoing, **session_arguments) as session:
                yield session
        except asyncio.CancelledError:
            grace_seconds = 0
            raise
        finally:
            process.stdin.close()
            await _terminate(process, grace_seconds)
            await asyncio.wait(pumps[-1:], timeout=_SIGNAL_SECONDS)
            self._status = process.returncode
            for pump in pumps:
                pump.cancel()
            incoming.close()
            outgoing.close()

    async def _log(self, stderr: asyncio.StreamReader) -> None:
        while chunk := await stderr.read(_CHUNK_BYTES):
            self._stderr = (self._stderr + chunk)[-_STDERR_BYTES:]
            sys.stderr.buffer.write(chunk)
            sys.stderr.buffer.flush()


async def _terminate(process: asyncio.subprocess.Process, grace_seconds: float) -> None:
    """Wait for a server to exit after its stdin closed. If it does not, signal its process group."""
    for seconds, next_signal in ((grace_seconds, signal.SIGTERM), (_SIGNAL_SECONDS, signal.SIGKILL)):
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await process.wait()
                return
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, next_signal)


async def _send(messages: MemoryObjectReceiveStream[SessionMessage], stdin: asyncio.StreamWriter) -> None:
    with messages, suppress(ConnectionError):
        async for message in messages:
            stdin.write(message.message.model_dump_json(by_alias=True, exclude_none=True).encode() + b"\n")
            await stdin.drain()


async def _receive(
    stdout: asyncio.StreamReader, client: MemoryObjectSendStream[Incoming], fail: Fail
) -> None:
    with client, suppress(anyio.BrokenResourceError):
        async for line, whole in _lines(stdout):
            if not whole:
                found = _ID_FIRST.match(line[:_EDGE_BYTES]) or _ID_LAST.search(line[-_EDGE_BYTES:])
                fail(int(found[1]) if found else None, MessageTooLarge())
            elif line.strip():
                try:  # Unlike pydantic's parser, `json` accepts the lone surrogates that JavaScript's `slice` leaves.
                    message = JSONRPCMessage.model_validate(json.loads(line.decode(errors="replace")))
                except (ValueError, RecursionError):
                    logger.warning("An MCP server printed %d bytes on stdout that are not MCP", len(line))
                else:
                    await client.send(SessionMessage(message))


async def _lines(stdout: asyncio.StreamReader) -> AsyncIterator[tuple[bytearray, bool]]:
    """Yield each line, and whether it is whole. Only the two ends of a line over the limit are kept."""
    line = bytearray()
    whole = True
    while chunk := await stdout.read(_CHUNK_BYTES):
        for number, piece in enumerate(chunk.split(b"\n")):
            if number:
                yield line, whole
                line = bytearray()
                whole = True
            line += piece
            if len(line) > MAX_MESSAGE_BYTES or not whole:
                del line[_EDGE_BYTES:-_EDGE_BYTES]
                whole = False
