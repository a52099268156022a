"""The connection to one MCP server. Its session is reused between calls, and replaced only when it breaks.

The adapters either start a server anew for each call, or keep one session that never reconnects.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import TypeVar

from anyio import BrokenResourceError, ClosedResourceError
from langchain_core.tools import ToolException
from mcp import McpError
from mcp.types import CONNECTION_CLOSED, InitializeResult

from deephost.process.countdown import Countdown
from deephost.resolve.mcp.servers import Endpoint, Program
from deephost.types.errors import error_for, root_cause
from deephost_adapter.mcp.callbacks import ServerCallbacks
from deephost_adapter.mcp.failures import AuthorizationError, HttpStatusError, MessageTooLarge
from deephost_adapter.mcp.http import open_endpoint
from deephost_adapter.mcp.session import McpSession, Transport
from deephost_adapter.mcp.stdio import ServerProcess
from deephost_adapter.mcp.tokens import TokenSource

T = TypeVar("T")
Progress = Callable[[str, float | None, float | None], None]
Work = Callable[[McpSession, Progress], Awaitable[T]]
"""A request to run on a session. Reporting progress restarts its timeout."""

_PING_SECONDS = 5
_SESSION_EXPIRED = (400, 404)
"""The specification says 404. Servers built on the TypeScript SDK's example say 400."""
_ONLY_SSE = (400, 404, 405)


class ServerConnection:
    """Runs requests on one server, with timeouts and reconnection."""

    def __init__(
        self,
        name: str,
        target: Program | Endpoint,
        timeout_seconds: float,
        callbacks: ServerCallbacks,
        tokens: TokenSource | None,
    ) -> None:
        self.name = name
        self._target = target
        self._timeout_seconds = timeout_seconds
        self._callbacks = callbacks
        self._tokens = tokens
        self.tools_changed = False
        self._process: ServerProcess | None = None
        self._session: McpSession | None = None
        self._needs_ping = self._replaced = False
        self._session_lock = asyncio.Lock()

    async def open(self) -> InitializeResult:
        """Connect and initialize. Falls back to the older SSE transport, as the specification advises."""
        try:
            return await (await self._usable_session()).initialize_result()
        except HttpStatusError as error:
            if isinstance(self._target, Endpoint) and not self._target.sse and error.status in _ONLY_SSE:
                await self.close()
                self._target = replace(self._target, sse=True)
                try:
                    return await (await self._usable_session()).initialize_result()
                except AuthorizationError:
                    raise
                except Exception:
                    raise error from None
            raise

    def explain(self, error: Exception) -> str:
        """Describe an error as a clause about the server."""
        if isinstance(error, TimeoutError):
            return f"it gave no answer within {self._timeout_seconds:g} s"
        if _is_disconnect(error):
            return "it closed the connection"
        return (
            str(error)
            if isinstance(error, HttpStatusError | AuthorizationError | MessageTooLarge | McpError)
            else root_cause(error)
        )

    @property
    def stderr_tail(self) -> str:
        return self._process.stderr_tail if self._process else ""

    def take_notice(self) -> str | None:
        """Return a notice for the model if the session was replaced since the last call."""
        replaced = self._replaced
        self._replaced = False
        notice = f"MCP server {self.name!r} was connected anew, and may have lost what it held in memory."
        return notice if replaced else None

    async def call(self, work: Work[T], progress: Progress) -> T:
        """Run a tool call. Raises `ToolException`, or `FabricError` for an outage, worded for the model."""
        server = f"MCP server {self.name!r}"
        try:
            return await self.run(work, progress)
        except AuthorizationError as error:
            raise ToolException(f"{server} did not run the call: {error}") from None
        except MessageTooLarge as error:
            raise ToolException(f"{server} ran the call, but {error}. Ask for less.") from None
        except Exception as error:
            is_outage = _is_outage(error)
            if _is_error_response(error) and not is_outage:
                data = error.error.data if isinstance(error, McpError) else None
                detail = f" ({json.dumps(data, ensure_ascii=False)})" if data else ""
                raise ToolException(f"{server} refused the call: {error}{detail}") from None
            if isinstance(error, TimeoutError | HttpStatusError):
                cause = self.explain(error).removeprefix("it ")
            else:
                cause = f"lost its connection ({self.explain(error)}), and with it perhaps its state"
            message = f"{server} {cause}. The call may or may not have taken effect. The server can be called again."
            if is_outage:
                raise error_for("mcp_unavailable", message, stage="invoke", retryable=True) from None
            raise ToolException(message) from None

    async def run(self, work: Work[T], progress: Progress | None = None) -> T:
        """Run a request. It is retried only if the server cannot have acted on it."""
        session = await self._usable_session()
        try:
            return await self._attempt(session, work, progress)
        except Exception as error:
            if not _was_not_delivered(error):
                raise
            fresh = await self._usable_session()
            if fresh is session:
                raise
        return await self._attempt(fresh, work, progress)

    async def _attempt(self, session: McpSession, work: Work[T], progress: Progress | None) -> T:
        def report(text: str, done: float | None, total: float | None) -> None:
            countdown.restart()
            if progress:
                progress(text, done, total)

        try:
            async with asyncio.timeout(self._timeout_seconds):
                await session.initialize_result()
            countdown = Countdown(self._timeout_seconds)
            with self._callbacks.during_call(countdown):
                async with _timeout(countdown):
                    return await work(session, report)
        except BaseException as error:
            if session is self._session and (_was_not_delivered(error) or not _is_error_response(error)):
                self._needs_ping = True
            raise

    async def _usable_session(self) -> McpSession:
        async with self._session_lock:
            session = self._session
            if session and (self._needs_ping or session.ended) and not await self._is_alive(session):
                self._replaced = self.tools_changed = True
                await self.close()
            self._needs_ping = False
            if not self._session:
                callbacks = self._callbacks.session_arguments()
                self._session = McpSession(self._transport(), callbacks, self._note_new_tools)
            return self._session

    def _transport(self) -> Transport:
        if isinstance(self._target, Endpoint):
            return partial(
                open_endpoint, self._target, self._timeout_seconds, self._tokens, self._note_new_tools
            )
        self._process = ServerProcess(self._target)
        return self._process.open

    def _note_new_tools(self) -> None:
        self.tools_changed = True

    @staticmethod
    async def _is_alive(session: McpSession) -> bool:
        """Ping a session, and return whether to keep it. A server that rejects pings is still alive."""
        try:
            async with asyncio.timeout(_PING_SECONDS):
                await session.initialize_result()
                await session.request("ping", None)
        except Exception as error:
            return not session.ended and _is_error_response(error) and not _was_not_delivered(error)
        return True

    async def close(self) -> None:
        session = self._session
        self._session = None
        if session:
            await session.close()


@asynccontextmanager
async def _timeout(countdown: Countdown) -> AsyncIterator[None]:
    """Like `asyncio.timeout`, for a countdown that can be paused and restarted."""

    async def expire() -> None:
        await countdown.wait_until_expired()
        deadline.reschedule(0)

    async with asyncio.timeout(None) as deadline:
        watcher = asyncio.create_task(expire())
        try:
            yield
        finally:
            watcher.cancel()


def _is_disconnect(error: BaseException) -> bool:
    """Whether the connection closed. The message counts too, as servers use -32000 for their own errors."""
    if isinstance(error, McpError):
        return (error.error.code, error.error.message) == (CONNECTION_CLOSED, "Connection closed")
    return isinstance(error, ClosedResourceError | BrokenResourceError)


def _is_error_response(error: BaseException) -> bool:
    """Whether the server answered the request with an error."""
    if isinstance(error, HttpStatusError):
        return error.status < 500
    return isinstance(error, McpError | AuthorizationError) and not _is_disconnect(error)


def _is_outage(error: BaseException) -> bool:
    """Whether the server has died or is unreachable. A slow or failed call may be due to its arguments."""
    if isinstance(error, HttpStatusError):
        return error.status in (429, 502, 503, 504)
    return not (isinstance(error, TimeoutError) or _is_error_response(error))


def _was_not_delivered(error: BaseException) -> bool:
    if isinstance(error, HttpStatusError):
        return error.status in _SESSION_EXPIRED
    return isinstance(error, ClosedResourceError | BrokenResourceError)
