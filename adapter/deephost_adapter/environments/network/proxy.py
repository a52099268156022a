"""An HTTP proxy that connects only where a `NetworkPolicy` allows. It tunnels TLS without decrypting it."""

import asyncio
import os
import socket
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import ExitStack, suppress
from dataclasses import replace
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

import h11

from deephost_adapter.environments.network.addresses import own_addresses
from deephost_adapter.environments.network.dns import NameServer
from deephost_adapter.environments.network.policy import NetworkPolicy, Refused
from deephost_adapter.environments.network.relay import Relay
from deephost_adapter.environments.network.upstream import UpstreamProxy, upstream_for
from deephost_config.network import HostPattern, parse_address

# Each takes two of the host's descriptors. Further ones wait in the listener's backlog.
_MAX_CONNECTIONS = 256
_CONNECT_SECONDS = 10
_READ_BYTES = 1 << 16
_HOP_HEADERS = (b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization", b"upgrade")


class Proxy:
    """Serves a sandbox's proxy requests, direct connections and DNS queries."""

    def __init__(self, policy: NetworkPolicy, names: NameServer) -> None:
        self._policy = policy
        self._names = names
        self._relay = Relay()
        self._slots = asyncio.Semaphore(_MAX_CONNECTIONS)
        self._tasks: set[asyncio.Task[None]] = set()

    def serve(self, listener: socket.socket) -> None:
        """Take proxy requests from `listener`, which is closed with this proxy."""
        self._start(self._accept(listener, self._handle_request), listener)

    def serve_names(self, server: socket.socket) -> None:
        """Answer DNS queries on a UDP socket."""
        self._start(self._names.serve(server), server)

    def intercept(self, listener: socket.socket) -> None:
        """Relay each connection of `listener` to the host that its program meant, whatever the protocol."""
        self._start(self._accept(listener, self._handle_intercepted), listener)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._relay.close()

    def _start(self, work: Coroutine[Any, Any, None], owned: socket.socket) -> None:
        """Run `work` as a task, and close `owned` when it ends."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: owned.close())

    async def _accept(
        self, listener: socket.socket, handle: Callable[[socket.socket], Awaitable[None]]
    ) -> None:
        listener.setblocking(False)
        while True:
            try:
                client, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:  # Usually temporary, such as too many open files.
                await asyncio.sleep(0.1)
                continue
            with ExitStack() as if_cancelled:
                if_cancelled.enter_context(client)
                await self._slots.acquire()
                if_cancelled.pop_all()
            self._start(self._serve_client(client, handle), client)

    async def _serve_client(
        self, client: socket.socket, handle: Callable[[socket.socket], Awaitable[None]]
    ) -> None:
        try:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await handle(client)
        except* (OSError, h11.ProtocolError):
            pass  # One side disconnected. The other finds out when its socket closes.
        finally:
            self._slots.release()

    async def _handle_intercepted(self, client: socket.socket) -> None:
        address, port = client.getsockname()[:2]
        destination = HostPattern(self._names.name_at(address) or address, port)
        if destination.address and not self._policy.is_listed(destination):
            return  # It meant a server in the sandbox, and there is none.
        with ExitStack() as closing, suppress(Refused):
            async with self._policy.admit(destination):
                upstream = upstream_for(destination, "http" if port == 80 else "https", os.environ)
                server = closing.enter_context(await self._connect(destination, upstream))
                if upstream:
                    await _send(client, await _open_tunnel(server, destination, upstream))
            await self._relay_both_ways(client, server)

    async def _handle_request(self, client: socket.socket) -> None:
        incoming = h11.Connection(h11.SERVER)
        try:
            request = await _next_event(incoming, client)
            if not isinstance(request, h11.Request):
                return
            destination = _destination_of(request)
        except (ValueError, h11.ProtocolError):
            message = "This proxy takes CONNECT HOST:PORT, or a request for an http:// URL."
            await _reject(client, HTTPStatus.BAD_REQUEST, message)
            return
        is_tunnel = request.method == b"CONNECT"
        with ExitStack() as closing:
            try:
                async with self._policy.admit(destination):
                    upstream = upstream_for(destination, "https" if is_tunnel else "http", os.environ)
                    server = closing.enter_context(await self._connect(destination, upstream))
                    if is_tunnel:
                        early = await _open_tunnel(server, destination, upstream) if upstream else b""
                        await _send(client, b"HTTP/1.1 200 Connection established\r\n\r\n" + early)
            except Refused as refusal:
                await _reject(client, HTTPStatus.FORBIDDEN, str(refusal))
                return
            except (OSError, h11.ProtocolError) as error:
                message = f"{destination} cannot be reached: {str(error) or 'it does not answer'}."
                await _reject(client, HTTPStatus.BAD_GATEWAY, message)
                return
            if is_tunnel:
                await _send(server, incoming.trailing_data[0])
                await self._relay_both_ways(client, server)
            else:
                await self._forward_request(_outgoing_request(request, upstream), incoming, client, server)

    async def _connect(self, destination: HostPattern, upstream: UpstreamProxy | None) -> socket.socket:
        """Connect to the destination or the upstream proxy.

        A name is resolved only once, so the address that is used is the one that was checked.
        """
        host, port = (upstream.host, upstream.port) if upstream else (destination.host, destination.port)
        entries = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
        parsed = (parse_address(str(sockaddr[0])) for *_, sockaddr in entries)
        addresses = [address for address in parsed if address]
        if not (upstream or destination.address):
            addresses = self._policy.usable_addresses(destination, addresses, own_addresses())
        # IPv4 first: a network that drops IPv6 would cost a timeout for each such address.
        *others, last = sorted(addresses, key=lambda address: address.version)
        for address in others:
            with suppress(OSError):
                return await _dial(str(address), port)
        return await _dial(str(last), port)

    async def _relay_both_ways(self, client: socket.socket, server: socket.socket) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._relay.copy(client, server))
            group.create_task(self._relay.copy(server, client))

    async def _forward_request(
        self, request: h11.Request, incoming: h11.Connection, client: socket.socket, server: socket.socket
    ) -> None:
        """Forward one plain HTTP request and its response.

        Each connection carries only one, as a second could name another host to an upstream proxy.
        """
        outgoing = h11.Connection(h11.CLIENT)
        await _send(server, outgoing.send(request))
        async with asyncio.TaskGroup() as group:
            uploading = group.create_task(_forward_body(incoming, client, outgoing, server))
            # Both directions at once: a client may wait for `100 Continue`, and a server may answer early.
            response = await _next_event(outgoing, server)
            while isinstance(response, h11.InformationalResponse):
                await _send(client, _encode_head(response, response.headers.raw_items()))
                response = await _next_event(outgoing, server)
            if isinstance(response, h11.Response):
                headers = [*_end_to_end_headers(response), (b"Connection", b"close")]
                await _send(client, _encode_head(response, headers) + outgoing.trailing_data[0])
                await self._relay.copy(server, client)
            uploading.cancel()


def _destination_of(request: h11.Request) -> HostPattern:
    """Return the host and port that a proxy request names. Raises `ValueError` if it is malformed."""
    target = request.target.decode("ascii")
    if request.method == b"CONNECT":
        destination = HostPattern.parse(target)
    elif target.lower().startswith("http://"):
        destination = HostPattern.parse(_authority(target))
        destination = replace(destination, port=destination.port or 80)
    else:
        raise ValueError(target)
    if destination.port is None or destination.host.startswith("*"):
        raise ValueError(target)
    return destination


def _authority(url: str) -> str:
    return urlsplit(url).netloc.rpartition("@")[2]


def _outgoing_request(request: h11.Request, upstream: UpstreamProxy | None) -> h11.Request:
    """Rewrite a request for the next hop.

    `Host` comes from the URL that was checked. The client's own could name another site on the same server.
    """
    url = request.target.decode("ascii")
    parts = urlsplit(url)
    authority = _authority(url)
    path = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    headers = [
        (b"Host", authority.encode()),
        *_end_to_end_headers(request, b"host"),
        (b"Connection", b"close"),
        *(upstream.headers if upstream else ()),
    ]
    target = f"http://{authority}{path}" if upstream else path
    return h11.Request(method=request.method, target=target, headers=headers)


def _end_to_end_headers(message: h11.Request | h11.Response, *left_out: bytes) -> list[tuple[bytes, bytes]]:
    """Return a message's headers without the hop-by-hop ones."""
    dropped = {*_HOP_HEADERS, *left_out}
    if any(name == b"transfer-encoding" for name, _ in message.headers):
        dropped.add(b"content-length")  # The next hop must find the body's end where this one does.
    return [(name, value) for name, value in message.headers.raw_items() if name.lower() not in dropped]


def _encode_head(
    response: h11.Response | h11.InformationalResponse, headers: Iterable[tuple[bytes, bytes]]
) -> bytes:
    """Serialize a response's status line and headers. h11 would also frame the body, which is relayed as it is."""
    lines = [b"HTTP/1.1 %d %s" % (response.status_code, response.reason), *map(b": ".join, headers)]
    return b"\r\n".join(lines) + b"\r\n\r\n"


async def _forward_body(
    incoming: h11.Connection, client: socket.socket, outgoing: h11.Connection, server: socket.socket
) -> None:
    """Pass on the request's body, and then the end of the client's side."""
    while incoming.their_state is h11.SEND_BODY:
        event = await _next_event(incoming, client)
        assert isinstance(event, h11.Data | h11.EndOfMessage)
        await _send(server, outgoing.send(event))
    while await asyncio.get_running_loop().sock_recv(client, _READ_BYTES):
        pass
    server.shutdown(socket.SHUT_WR)


async def _open_tunnel(server: socket.socket, destination: HostPattern, upstream: UpstreamProxy) -> bytes:
    """Ask the upstream proxy for a tunnel. Returns what has come through it already."""
    outgoing = h11.Connection(h11.CLIENT)
    target = str(destination).encode()
    request = h11.Request(method=b"CONNECT", target=target, headers=[(b"Host", target), *upstream.headers])
    await _send(server, outgoing.send(request))
    async with asyncio.timeout(3 * _CONNECT_SECONDS):
        response = await _next_event(outgoing, server)
    status = response.status_code if isinstance(response, h11.Response) else 0
    if not 200 <= status < 300:
        raise OSError(f"this machine's own proxy answered with status {status}")
    return outgoing.trailing_data[0]


async def _dial(address: str, port: int | None) -> socket.socket:
    with ExitStack() as if_failed:
        server = if_failed.enter_context(socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET))
        server.setblocking(False)
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        async with asyncio.timeout(_CONNECT_SECONDS):
            await asyncio.get_running_loop().sock_connect(server, (address, port))
        if_failed.pop_all()
    return server


async def _next_event(connection: h11.Connection, peer: socket.socket) -> object:
    event = connection.next_event()
    while event is h11.NEED_DATA:
        connection.receive_data(await asyncio.get_running_loop().sock_recv(peer, _READ_BYTES))
        event = connection.next_event()
    return event


async def _send(peer: socket.socket, data: bytes | None) -> None:
    if data:
        await asyncio.get_running_loop().sock_sendall(peer, data)


async def _reject(client: socket.socket, status: HTTPStatus, message: str) -> None:
    body = f"{message}\n".encode()
    head = f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: text/plain\r\n"
    await _send(client, f"{head}Content-Length: {len(body)}\r\nConnection: close\r\n\r\n".encode() + body)
