"""The sandbox's name server, for programs that ignore the proxy variables.

It asks no other server. It gives each name a loopback address of its own, where the proxy listens, so the
address that a program connects to tells which name it wanted.
"""

import asyncio
import socket
import struct
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network

from deephost_config.network import HostPattern

_ADDRESSES = IPv4Network("127.61.0.0/16")
# From RFC 1035, section 4.1.
_HEADER = struct.Struct("!2sHHHHH")
_RECORD = struct.Struct("!HHHIH4s")
_RESPONSE = 0x8180
_NO_SUCH_NAME = 3
_A = 1
_INTERNET = 1
_NAME_OF_THE_QUESTION = 0xC000 | _HEADER.size
_TTL_SECONDS = 3600
_MAX_QUERY_BYTES = 512


class NameServer:
    """Assigns a loopback address to each host name, and answers DNS queries with it."""

    def __init__(self) -> None:
        self._addresses: dict[str, IPv4Address] = {}
        self._names: dict[str, str] = {}

    def address_of(self, name: str) -> IPv4Address:
        """Return the name's address, assigning one if it is new. Raises `IndexError` once none is left."""
        if name not in self._addresses:
            address = _ADDRESSES[len(self._addresses) + 1]
            self._addresses[name] = address
            self._names[str(address)] = name
        return self._addresses[name]

    def name_at(self, address: str) -> str | None:
        return self._names.get(address)

    async def serve(self, server: socket.socket) -> None:
        """Answer on a UDP socket."""
        server.setblocking(False)
        loop = asyncio.get_running_loop()
        while True:
            with suppress(OSError, IndexError, struct.error):  # A malformed query gets no answer.
                query, client = await loop.sock_recvfrom(server, _MAX_QUERY_BYTES)
                server.sendto(self._answer(query), client)
            await asyncio.sleep(0)  # A flood of queries must not hold up the host.

    def _answer(self, query: bytes) -> bytes:
        labels = []
        position = _HEADER.size
        while query[position]:
            end = position + 1 + query[position]
            labels.append(query[position + 1 : end].decode("ascii", "replace"))
            position = end
        kind, _ = struct.unpack_from("!HH", query, position + 1)
        name = _host_name(labels)
        records = []
        if name and kind == _A:
            address = self.address_of(name).packed
            records.append(_RECORD.pack(_NAME_OF_THE_QUESTION, _A, _INTERNET, _TTL_SECONDS, 4, address))
        flags = _RESPONSE if name else _RESPONSE | _NO_SUCH_NAME
        header = _HEADER.pack(query[:2], flags, 1, len(records), 0, 0)
        return b"".join([header, query[_HEADER.size : position + 5], *records])


def _host_name(labels: list[str]) -> str | None:
    """Join a query's labels into a host name. None if they do not form one."""
    try:
        pattern = HostPattern.parse(".".join(labels))
    except ValueError:
        return None
    return None if pattern.port or pattern.address or "*" in pattern.host else pattern.host
