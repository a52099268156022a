"""Recognizes local and cloud metadata addresses, to which an allowed host name must not resolve."""

from collections.abc import Collection
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import psutil

from deephost_config.network import Address, parse_address

# Clouds' instance services that are not link-local: AWS over IPv6, Google over IPv6, Alibaba and Azure.
_METADATA_SERVICES = tuple(
    map(ip_network, ("fd00:ec2::/64", "fd20:ce::254/128", "100.100.100.200/32", "168.63.129.16/32"))
)
_THIS_NETWORK = ip_network("0.0.0.0/8")
# The last 32 bits of these are an IPv4 address: mapped, compatible and NAT64.
_IPV4_IN_IPV6 = tuple(map(ip_network, ("::ffff:0:0/96", "::/96", "64:ff9b::/96")))


def is_local(address: Address, own: Collection[Address]) -> bool:
    """Whether it leads to this machine, whose addresses are `own`, or to a service that trusts it."""
    if isinstance(address, IPv6Address):
        if any(address in network for network in _IPV4_IN_IPV6):
            address = IPv4Address(int(address) & 0xFFFFFFFF)  # `::` and `::1` land in 0.0.0.0/8.
        elif address.sixtofour:
            address = address.sixtofour
    return (
        address.is_loopback
        or address.is_link_local
        or address.is_multicast
        or any(address in network for network in (_THIS_NETWORK, *_METADATA_SERVICES))
        or ip_address(address.packed) in own
    )


def own_addresses() -> set[Address]:
    texts = (entry.address for entries in psutil.net_if_addrs().values() for entry in entries)
    return {address for address in map(parse_address, texts) if address}
