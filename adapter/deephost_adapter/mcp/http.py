"""MCP over HTTP, by the sessions of langchain-mcp-adapters.

Left alone, their transports answer an HTTP error or a broken stream by ending the whole session, or by waiting
for ever. The HTTP client that they get here makes each of those the failure of one request.
"""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial
from typing import Any, cast

import httpx
from langchain_mcp_adapters.sessions import Connection, create_session
from mcp import ClientSession

from deephost.resolve.mcp.servers import Endpoint
from deephost_adapter.mcp.failures import (
    MAX_MESSAGE_BYTES,
    AuthorizationError,
    Fail,
    HttpStatusError,
    MessageTooLarge,
)
from deephost_adapter.mcp.oauth import challenge_of
from deephost_adapter.mcp.tokens import TokenSource

_MAX_RECONNECT_SECONDS = 30
_SHOWN_BYTES = 500
_EVENTS = "text/event-stream"
# A JSON escape that must be kept whole, or else half of a surrogate pair.
_ESCAPE = re.compile(rb"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..", re.IGNORECASE)


def open_endpoint(
    endpoint: Endpoint,
    timeout_seconds: float,
    tokens: TokenSource | None,
    on_gap: Callable[[], None],
    fail: Fail,
    session_arguments: dict[str, Any],
) -> AbstractAsyncContextManager[ClientSession]:
    """Open a session. `on_gap` is called when some of the server's notifications may have been missed."""
    connection = {
        "transport": "sse" if endpoint.sse else "streamable_http",
        "url": endpoint.url,
        "session_kwargs": session_arguments,
        "httpx_client_factory": lambda **_: _Client(endpoint, timeout_seconds, tokens, on_gap, fail),
    }
    return create_session(cast(Connection, connection))


class _Client(httpx.AsyncClient):
    """The transports' HTTP client. It adds the token, and keeps the stream of notifications open."""

    def __init__(
        self,
        endpoint: Endpoint,
        timeout_seconds: float,
        tokens: TokenSource | None,
        on_gap: Callable[[], None],
        fail: Fail,
    ) -> None:
        # An idle session must not time out. Calls have a timeout of their own.
        super().__init__(headers=endpoint.headers, timeout=httpx.Timeout(timeout_seconds, read=None))
        self.headers["Accept-Encoding"] = "identity"  # So that the size limit counts the true size.
        self._sse = endpoint.sse
        self._tokens = tokens
        self._on_gap = on_gap
        self._fail = fail
        self._has_listened = False

    async def send(self, request: httpx.Request, *, stream: bool = False, **options: Any) -> httpx.Response:
        is_listening = request.method == "GET" and not self._sse
        try:
            response = await (self._listen if is_listening else self._send_with_token)(request, options)
        except (AuthorizationError, ConnectionError) as error:
            if request.method == "GET":
                raise
            request_id = _request_id(request)
            if request_id is not None:
                self._fail(request_id, error)
            return httpx.Response(httpx.codes.ACCEPTED, request=request)
        try:
            await _on_response(self._sse, self._fail, response)
            if not stream and not response.is_stream_consumed:
                await response.aread()
        except BaseException:
            await response.aclose()
            raise
        return response

    async def _listen(self, request: httpx.Request, options: dict[str, Any]) -> httpx.Response:
        """Open the GET stream, however long the server is away. The transport would try only twice."""
        delay = 1
        while True:
            with suppress(httpx.TransportError, ConnectionError):
                response = await self._send_with_token(request, options)
                if response.status_code not in (429, 502, 503, 504):
                    break
                await response.aclose()
            await asyncio.sleep(delay)
            delay = min(2 * delay, _MAX_RECONNECT_SECONDS)
        if response.is_success:
            if self._has_listened or delay > 1:
                self._on_gap()
            self._has_listened = True
        return response

    async def _send_with_token(self, request: httpx.Request, options: dict[str, Any]) -> httpx.Response:
        """Send a request. If its token is refused, send it once more with a new one."""
        if not self._tokens:
            return await super().send(request, stream=True, **options)
        token = await self._tokens.current()
        is_retry = False
        while True:
            if token:
                request.headers["Authorization"] = f"Bearer {token}"
            response = await super().send(request, stream=True, **options)
            challenge = challenge_of(response)
            # A server that is open to all may still refuse the optional GET stream, or the closing DELETE.
            if not challenge or (not token and request.method != "POST" and not self._sse):
                return response
            await response.aclose()
            token = None if is_retry else await self._tokens.replace(token, challenge)
            if not token:
                raise await self._tokens.give_up(challenge)
            is_retry = True


async def _on_response(sse: bool, fail: Fail, response: httpx.Response) -> None:
    """Turn an HTTP error or a broken body into one request's failure."""
    request_id = _request_id(response.request)
    assert isinstance(response.stream, httpx.AsyncByteStream)
    if not response.is_error:
        kind = response.headers.get("content-type", "").partition(";")[0].strip().lower()
        # In the older transport, all answers come by one stream.
        answers = request_id is not None and not sse and response.status_code == httpx.codes.OK
        if answers and kind not in (_EVENTS, "application/json"):
            fail(request_id, ConnectionError(f"it answered with {kind or 'no type'}, which is not MCP"))
        reopens = response.request.method == "GET" and not sse
        response.stream = _LineBufferedBody(
            response.stream, kind == _EVENTS, partial(fail, request_id), answers, reopens
        )
    elif request_id is not None:
        fail(request_id, await _status_error(response))
        response.status_code = httpx.codes.ACCEPTED  # Which tells the transport to do no more about it.
    elif response.request.method == "GET":
        raise await _status_error(response)


def _request_id(request: httpx.Request) -> int | None:
    message = json.loads(request.read()) if request.method == "POST" else {}
    return message.get("id") if "method" in message else None


async def _status_error(response: httpx.Response) -> HttpStatusError:
    """Build the error for a response. A long body is left out, as truncating it could split a secret."""
    body = b""
    async for chunk in response.aiter_bytes():
        body = body + chunk
        if len(body) > _SHOWN_BYTES:
            return HttpStatusError(response.status_code, "")
    return HttpStatusError(response.status_code, " ".join(body.decode(errors="replace").split()))


def _replace_lone_surrogates(text: bytes) -> bytes:
    """Replace lone surrogates. JavaScript's `slice` leaves them, and the transport rejects them."""
    return _ESCAPE.sub(lambda escape: escape[1] or rb"\ufffd", text)


class _LineBufferedBody(httpx.AsyncByteStream):
    """Passes on an event stream in whole lines, as its parser takes quadratic time over a line in pieces."""

    def __init__(
        self,
        stream: httpx.AsyncByteStream,
        is_events: bool,
        fail: Callable[[Exception], None],
        answers: bool,
        reopens: bool,
    ) -> None:
        self._stream = stream
        self._is_events = is_events
        self._fail = fail
        self._answers = answers
        self._reopens = reopens

    async def __aiter__(self) -> AsyncIterator[bytes]:
        buffer = bytearray()
        resumable = False
        try:
            async for chunk in self._stream:
                end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1 if self._is_events else 0
                if len(buffer) + (end or len(chunk)) > MAX_MESSAGE_BYTES:
                    self._fail(MessageTooLarge())
                    raise MessageTooLarge
                if end:
                    lines = bytes(buffer + chunk[:end])
                    buffer = bytearray()
                    resumable = resumable or lines.startswith(b"id:") or b"\nid:" in lines
                    yield _replace_lone_surrogates(lines)
                buffer += chunk[end:]
        except httpx.TransportError as error:
            if self._reopens:
                return  # The transport reopens a stream that ends, but gives up on one that is cut twice.
            if self._answers and not resumable:
                self._fail(error)
            raise
        yield _replace_lone_surrogates(bytes(buffer)) or b"\n"
        # The transport stops reading at the answer, and asks for the rest only of a stream with ids.
        if self._is_events and self._answers and not resumable:
            self._fail(ConnectionError("its stream ended before the answer"))

    async def aclose(self) -> None:
        await self._stream.aclose()
