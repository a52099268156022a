"""`environment.settings.network` as an allow list, and the grammar of its entries."""

import ipaddress
import re
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, ValidatorFunctionWrapHandler, WrapValidator

from deephost_config.base import FabricBaseModel, Text

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

_HOST_AND_PORT = re.compile(r"(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<host>[^:\[\]]+))(?::(?P<port>[0-9]{1,5}))?")
_NAME = re.compile(r"(\*\.)?([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
# A resolver reads `2130706433` and `0x7f.1` as addresses.
_ENDS_IN_NUMBER = re.compile(r"(^|\.)([0-9]+|0x[0-9a-f]*)$")
_MAX_NAME_LENGTH = 253
_EXPECTED = (
    'must be a host with an optional port, such as "example.com", "*.example.org" or "127.0.0.1:8080", '
    "in ASCII and with no scheme or path"
)


@dataclass(frozen=True)
class HostPattern:
    """A host and port in an allow list. One with a port and no `*` can also be a destination."""

    host: str
    """An address, or a name in lower case that may start with `*.`."""
    port: int | None = None
    """None matches any port."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse `host` or `host:port`. Raises `ValueError` if the text is neither."""
        match = _HOST_AND_PORT.fullmatch(text.lower()) if text.isascii() else None
        if match is None:
            raise ValueError(_EXPECTED)
        port = int(match["port"]) if match["port"] else None
        if port is not None and not 0 < port < 65536:
            raise ValueError("must have a port from 1 to 65535")
        host = (match["ipv6"] or match["host"]).removesuffix(".")
        address = parse_address("127.0.0.1" if host == "localhost" else host)
        if address is not None:
            return cls(str(address), port)
        is_name = _NAME.fullmatch(host) and not _ENDS_IN_NUMBER.search(host)
        if match["ipv6"] or not is_name or len(host) > _MAX_NAME_LENGTH:
            raise ValueError(_EXPECTED)
        return cls(host, port)

    @property
    def address(self) -> Address | None:
        """The host as an IP address, or None if it is a name."""
        return parse_address(self.host)

    def matches(self, destination: "HostPattern") -> bool:
        if self.port not in (None, destination.port):
            return False
        if self.host.startswith("*."):
            return destination.host.endswith(self.host[1:])
        return self.host == destination.host

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}" if self.port else host


def parse_address(text: str) -> Address | None:
    """Parse an IP address, or return None. An IPv4-mapped IPv6 address is returned as IPv4."""
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return None
    if isinstance(address, ipaddress.IPv6Address) and address.ipv4_mapped:
        return address.ipv4_mapped
    return address


def check_entry(text: str) -> str:
    """Validate an entry of an allow list. Raises `ValueError` if it is invalid."""
    pattern = HostPattern.parse(text)
    if pattern.address and pattern.address.is_loopback and pattern.port is None:
        raise ValueError('must have a port, as in "127.0.0.1:8080", since it names this machine')
    return text


class NetworkConfig(FabricBaseModel):
    """`environment.settings.network`, when commands may reach some hosts only."""

    allow: list[Annotated[Text, AfterValidator(check_entry)]] = Field(default_factory=list)
    """Names, `*.` patterns and addresses, each with an optional port. On a terminal you are asked about others."""


def _switch_or_list(value: Any, _: ValidatorFunctionWrapHandler) -> bool | NetworkConfig:
    """Validate a boolean or an allow list. A plain union would report each fault twice."""
    if isinstance(value, bool):
        return value
    if isinstance(value, dict | NetworkConfig):
        return NetworkConfig.model_validate(value)
    raise ValueError('must be true, false or an allow list such as {"allow": ["example.com"]}')


NetworkSetting = Annotated[bool | NetworkConfig, WrapValidator(_switch_or_list)]
