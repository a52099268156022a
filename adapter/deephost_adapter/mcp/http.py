"""MCP over HTTP, by the MCP client's own transports.

Left alone, they answer an HTTP error or a broken stream by ending the whole session, or by waiting for ever.
A hook on their HTTP client makes each of those the failure of one request.
"""

import json
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial

import httpx
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from deephost.resolve.mcp.servers import Endpoint
from deephost_adapter.mcp.failures import MAX_MESSAGE_BYTES, Fail, HttpStatusError, MessageTooLarge
from deephost_adapter.mcp.stdio import Streams

_SHOWN_BYTES = 500
_EVENTS = "text/event-stream"
# A JSON escape that must be kept whole, or else half of a surrogate pair.
_ESCAPE = re.compile(rb"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..", re.IGNORECASE)


@asynccontextmanager
async def open_endpoint(endpoint: Endpoint, timeout_seconds: float, fail: Fail) -> AsyncIterator[Streams]:
    headers = httpx.Headers(endpoint.headers)
    headers["Accept-Encoding"] = "identity"  # So that the size limit counts the true size.
    # An idle session must not time out. Calls have a timeout of their own.
    timeout = httpx.Timeout(timeout_seconds, read=None)
    client = httpx.AsyncClient(
        headers=headers,
        timeout=timeout,
        event_hooks={"response": [partial(_on_response, endpoint.sse, fail)]},
    )
    if endpoint.sse:
        async with sse_client(endpoint.url, httpx_client_factory=lambda *_, **__: client) as streams:
            yield streams
    else:
        async with (
            client,
            streamable_http_client(endpoint.url, http_client=client) as (incoming, outgoing, _),
        ):
            yield incoming, outgoing


async def _on_response(sse: bool, fail: Fail, response: httpx.Response) -> None:
    """The response hook, which turns an HTTP error or a broken body into one request's failure."""
    request_id = _request_id(response.request)
    assert isinstance(response.stream, httpx.AsyncByteStream)
    if not response.is_error:
        kind = response.headers.get("content-type", "").partition(";")[0].strip().lower()
        # In the older transport, all answers come by one stream.
        answers = request_id is not None and not sse and response.status_code == httpx.codes.OK
        if answers and kind not in (_EVENTS, "application/json"):
            fail(request_id, ConnectionError(f"it answered with {kind or 'no type'}, which is not MCP"))
        response.stream = _LineBufferedBody(
            response.stream, kind == _EVENTS, partial(fail, request_id), answers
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
        self, stream: httpx.AsyncByteStream, is_events: bool, fail: Callable[[Exception], None], answers: bool
    ) -> None:
        self._stream = stream
        self._is_events = is_events
        self._fail = fail
        self._answers = answers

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
            if self._answers and not resumable:
                self._fail(error)
            raise
        yield _replace_lone_surrogates(bytes(buffer)) or b"\n"
        # The transport stops reading at the answer, and asks for the rest only of a stream with ids.
        if self._is_events and self._answers and not resumable:
            self._fail(ConnectionError("its stream ended before the answer"))

    async def aclose(self) -> None:
        await self._stream.aclose()
