"""The way to one MCP server. Its session is kept between calls, and made anew only after it has broken."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

from anyio import BrokenResourceError, ClosedResourceError
from langchain_core.tools import ToolException
from mcp import McpError
from mcp.types import CONNECTION_CLOSED, InitializeResult

from deephost.resolve.mcp.servers import Endpoint, Program
from deephost.types.errors import error_for, root_cause
from deephost_adapter.mcp.failures import HttpRefusal, TooLarge
from deephost_adapter.mcp.http import open_endpoint
from deephost_adapter.mcp.session import Session, Transport
from deephost_adapter.mcp.stdio import ServerProcess

T = TypeVar("T")
Progress = Callable[[str, float | None, float | None], None]
Work = Callable[[Session, Progress], Awaitable[T]]
"""It is given a way to report progress, which also starts its timeout anew."""

_PING_SECONDS = 5
_SESSION_EXPIRED = (400, 404)
"""The specification says 404. Servers built on the TypeScript SDK's example say 400."""
_ONLY_SSE = (400, 404, 405)


class ServerConnection:
    def __init__(self, name: str, target: Program | Endpoint, timeout_seconds: float) -> None:
        self.name, self._target, self._timeout_seconds = name, target, timeout_seconds
        self.tools_changed = False
        self._process: ServerProcess | None = None
        self._session: Session | None = None
        self._in_doubt = self._replaced = False
        self._checking = asyncio.Lock()

    async def open(self) -> InitializeResult:
        """Falls back on the older HTTP transport, as the specification tells clients to."""
        try:
            return await (await self._usable_session()).greeting()
        except HttpRefusal as refusal:
            if isinstance(self._target, Endpoint) and not self._target.sse and refusal.status in _ONLY_SSE:
                await self.close()
                self._target = replace(self._target, sse=True)
                with suppress(Exception):
                    return await (await self._usable_session()).greeting()
            raise

    def explain(self, error: Exception) -> str:
        if isinstance(error, TimeoutError):
            return f"it gave no answer within {self._timeout_seconds:g} s"
        if _is_hang_up(error):
            return "it closed the connection"
        return str(error) if isinstance(error, HttpRefusal | TooLarge | McpError) else root_cause(error)

    @property
    def last_words(self) -> str:
        return self._process.last_words if self._process else ""

    def take_notice(self) -> str | None:
        """What the model must be told, once, of a session that was replaced."""
        replaced, self._replaced = self._replaced, False
        notice = f"MCP server {self.name!r} was connected anew, and may have lost what it held in memory."
        return notice if replaced else None

    async def call(self, work: Work[T], progress: Progress) -> T:
        """Raises `ToolException`, or `FabricError` for an outage. Both have words for the model."""
        server = f"MCP server {self.name!r}"
        try:
            return await self.run(work, progress)
        except TooLarge as error:
            raise ToolException(f"{server} ran the call, but {error}. Ask for less.") from None
        except Exception as error:
            is_outage = _is_outage(error)
            if _is_refusal(error) and not is_outage:
                data = error.error.data if isinstance(error, McpError) else None
                detail = f" ({json.dumps(data, ensure_ascii=False)})" if data else ""
                raise ToolException(f"{server} refused the call: {error}{detail}") from None
            if isinstance(error, TimeoutError | HttpRefusal):
                cause = self.explain(error).removeprefix("it ")
            else:
                cause = f"lost its connection ({self.explain(error)}), and with it perhaps its state"
            message = f"{server} {cause}. The call may or may not have taken effect. The server can be called again."
            if is_outage:
                raise error_for("mcp_unavailable", message, stage="invoke", retryable=True) from None
            raise ToolException(message) from None

    async def run(self, work: Work[T], progress: Progress | None = None) -> T:
        """Sends a request again only if the server cannot have acted on it."""
        session = await self._usable_session()
        try:
            return await self._attempt(session, work, progress)
        except Exception as error:
            if not _was_not_delivered(error) or (fresh := await self._usable_session()) is session:
                raise
        return await self._attempt(fresh, work, progress)

    async def _attempt(self, session: Session, work: Work[T], progress: Progress | None) -> T:
        def report(text: str, done: float | None, total: float | None) -> None:
            if not patience.expired():
                patience.reschedule(asyncio.get_running_loop().time() + self._timeout_seconds)
            if progress:
                progress(text, done, total)

        try:
            async with asyncio.timeout(self._timeout_seconds):
                await session.greeting()
            async with asyncio.timeout(self._timeout_seconds) as patience:
                return await work(session, report)
        except BaseException as error:
            if session is self._session and (_was_not_delivered(error) or not _is_refusal(error)):
                self._in_doubt = True
            raise

    async def _usable_session(self) -> Session:
        async with self._checking:
            session = self._session
            if session and (self._in_doubt or session.ended) and not await self._answers(session):
                self._replaced = self.tools_changed = True
                await self.close()
            self._in_doubt = False
            self._session = self._session or Session(self._transport(), self._note_new_tools)
            return self._session

    def _transport(self) -> Transport:
        if isinstance(self._target, Endpoint):
            return partial(open_endpoint, self._target, self._timeout_seconds)
        self._process = ServerProcess(self._target)
        return self._process.open

    def _note_new_tools(self) -> None:
        self.tools_changed = True

    @staticmethod
    async def _answers(session: Session) -> bool:
        """A server that is only slow keeps its session, and so its state. So does one that knows no ping."""
        try:
            async with asyncio.timeout(_PING_SECONDS):
                await session.greeting()
                await session.request("ping", None)
        except Exception as error:
            return not session.ended and _is_refusal(error) and not _was_not_delivered(error)
        return True

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()


def _is_hang_up(error: BaseException) -> bool:
    """Servers use the client's code for this, -32000, for errors of their own."""
    if isinstance(error, McpError):
        return (error.error.code, error.error.message) == (CONNECTION_CLOSED, "Connection closed")
    return isinstance(error, ClosedResourceError | BrokenResourceError)


def _is_refusal(error: BaseException) -> bool:
    if isinstance(error, HttpRefusal):
        return error.status < 500
    return isinstance(error, McpError) and not _is_hang_up(error)


def _is_outage(error: BaseException) -> bool:
    """Whether the server has died or is out of reach. A slow or failed call may be the fault of its arguments."""
    if isinstance(error, HttpRefusal):
        return error.status in (429, 502, 503, 504)
    return not (isinstance(error, TimeoutError) or _is_refusal(error))


def _was_not_delivered(error: BaseException) -> bool:
    if isinstance(error, HttpRefusal):
        return error.status in _SESSION_EXPIRED
    return isinstance(error, ClosedResourceError | BrokenResourceError)
