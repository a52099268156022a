"""Sends JSON of any size in pieces, so that a response costs little memory and holds up no other request."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Iterator
from typing import Any

from starlette.responses import Response

from deephost.frontends.server.errors import encode
from deephost.frontends.server.service import StreamResponse, starting_with

_CHUNK_BYTES = 1 << 20
_DEPTH = 3
"""Down to the messages in a state's values."""
_JSON = "application/json"


async def json_list(items: Iterable[Any] | AsyncIterable[Any]) -> Response:
    """Answer with an array. An item is made only once the client has taken those before it."""
    return await _respond(
        _array_chunks(items) if isinstance(items, AsyncIterable) else _chunks(_array(items))
    )


async def json_object(value: Any) -> Response:
    """Answer with one value that may be large."""
    return await _respond(_chunks(_pieces(value, _DEPTH)))


async def _respond(rest: AsyncGenerator[bytes, None]) -> Response:
    first = await anext(rest)  # Before the response begins, so that an early error gets its status.
    if len(first) < _CHUNK_BYTES:
        await rest.aclose()
        return Response(first, media_type=_JSON)
    return StreamResponse(starting_with(first, rest), _JSON, {})


async def _chunks(pieces: Iterator[bytes]) -> AsyncGenerator[bytes, None]:
    """Yield full chunks, and last a shorter one."""
    buffer = bytearray()
    while await asyncio.to_thread(_fill, buffer, pieces):
        yield _take(buffer)
    yield _take(buffer)


async def _array_chunks(items: AsyncIterable[Any]) -> AsyncGenerator[bytes, None]:
    buffer = bytearray(b"[")
    separator = b""
    async for item in items:
        buffer += separator
        separator = b","
        pieces = _pieces(item, _DEPTH)
        while await asyncio.to_thread(_fill, buffer, pieces):
            yield _take(buffer)
    yield _take(buffer) + b"]"


def _fill(buffer: bytearray, pieces: Iterator[bytes]) -> bool:
    """Add pieces until the buffer is full, and return whether it is."""
    for piece in pieces:
        buffer += piece
        if len(buffer) >= _CHUNK_BYTES:
            return True
    return False


def _take(buffer: bytearray) -> bytes:
    chunk = bytes(buffer)
    buffer.clear()
    return chunk


def _array(items: Iterable[Any], depth: int = _DEPTH) -> Iterator[bytes]:
    yield b"["
    for index, item in enumerate(items):
        if index:
            yield b","
        yield from _pieces(item, depth)
    yield b"]"


def _pieces(value: Any, depth: int) -> Iterator[bytes]:
    if depth and isinstance(value, list | Iterator):
        yield from _array(value, depth - 1)
    elif depth and isinstance(value, dict):
        yield b"{"
        for index, (key, item) in enumerate(value.items()):
            yield b"%b%b:" % (b"," if index else b"", encode(key))
            yield from _pieces(item, depth - 1)
        yield b"}"
    else:
        yield encode(value)
