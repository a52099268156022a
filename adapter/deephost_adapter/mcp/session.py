"""One MCP session, from its handshake to its end.

The SDK's client waits for ever after some transport failures, and does not tell the server of a cancel.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from importlib.metadata import version
from typing import Any, TypeVar, cast

from mcp import ClientSession
from mcp.shared.session import ProgressFnT
from mcp.types import (
    CancelledNotification,
    CancelledNotificationParams,
    ClientNotification,
    ClientRequest,
    Implementation,
    InitializeResult,
    Request,
    Result,
    ServerNotification,
    ToolListChangedNotification,
)
from pydantic import ValidationError

from deephost_adapter.compat.mcp import next_request_id
from deephost_adapter.mcp.failures import Fail

T = TypeVar("T")
Json = dict[str, Any]
Transport = Callable[[Fail, Json], AbstractAsyncContextManager[ClientSession]]
"""Opens a session, given the arguments for its `ClientSession`."""

CLOSE_SECONDS = 2.5
_CLIENT = Implementation(name="deephost", version=version("deephost"))


class McpSession:
    """Sends requests on one MCP session.

    A background task owns the client, as its context managers must be entered and left by one task.
    """

    def __init__(self, transport: Transport, callbacks: Json, on_new_tools: Callable[[], None]) -> None:
        self._on_new_tools = on_new_tools
        self._opened = asyncio.Future[tuple[ClientSession, InitializeResult]]()
        self._failures: dict[int, asyncio.Future[Exception]] = {}
        self._closing = asyncio.Event()
        self._owner_task = asyncio.create_task(self._run(transport, callbacks))

    async def _run(self, transport: Transport, callbacks: Json) -> Exception:
        arguments = {**callbacks, "message_handler": self._on_message, "client_info": _CLIENT}
        try:
            async with transport(self._fail, arguments) as client:
                self._opened.set_result((client, await self._await_response(client, client.initialize)))
                await self._closing.wait()
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            return error
        return ConnectionError("the session was closed")

    async def _on_message(self, message: object) -> None:
        if isinstance(message, ServerNotification) and isinstance(message.root, ToolListChangedNotification):
            self._on_new_tools()
        elif isinstance(message, ValidationError):
            self._fail(None, ConnectionError("it sent a message that cannot be read"))

    def _fail(self, request_id: int | None, error: Exception) -> None:
        for waiting_id, failure in self._failures.items():
            if request_id in (None, waiting_id) and not failure.done():
                failure.set_result(error)

    @property
    def ended(self) -> bool:
        return self._owner_task.done()

    async def initialize_result(self) -> InitializeResult:
        """Wait for the handshake, and return the server's reply to it."""
        if not self._opened.done():
            either: list[asyncio.Future[Any]] = [self._opened, self._owner_task]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not self._opened.done():
            raise self._end_error()
        return self._opened.result()[1]

    async def request(self, method: str, params: Json | None, progress: ProgressFnT | None = None) -> Json:
        """Send a request and return its raw result. The client's types would reject it for one odd field."""
        client = self._opened.result()[0]
        request = cast(ClientRequest, Request[Json | None, str](method=method, params=params))
        result = await self._await_response(
            client, lambda: client.send_request(request, Result, progress_callback=progress)
        )
        return result.model_extra or {}

    async def _await_response(self, client: ClientSession, ask: Callable[[], Awaitable[T]]) -> T:
        """Wait for a request's response, its failure or the session's end."""
        failure = asyncio.Future[Exception]()
        request_id = None

        async def asked() -> T:
            nonlocal request_id
            request_id = next_request_id(client)
            self._failures[request_id] = failure
            try:
                return await ask()
            finally:
                del self._failures[request_id]

        asking = asyncio.create_task(asked())
        first: list[asyncio.Future[Any]] = [asking, failure, self._owner_task]
        try:
            await asyncio.wait(first, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            # A handshake must not be cancelled.
            if asking.cancel() and request_id is not None and self._opened.done():
                notice = CancelledNotification(params=CancelledNotificationParams(requestId=request_id))
                with suppress(Exception):
                    async with asyncio.timeout(CLOSE_SECONDS):
                        await client.send_notification(ClientNotification(notice))
            raise
        if not asking.cancel() and not (failure.done() and asking.exception()):
            return asking.result()
        raise failure.result() if failure.done() else self._end_error()

    def _end_error(self) -> Exception:
        return (
            ConnectionError("the session was closed")
            if self._owner_task.cancelled()
            else self._owner_task.result()
        )

    async def close(self) -> None:
        self._closing.set()
        if not self._opened.done():
            self._owner_task.cancel()
        await asyncio.wait([self._owner_task], timeout=CLOSE_SECONDS)
