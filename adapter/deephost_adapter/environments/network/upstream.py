"""The proxy that this machine itself must use, such as a company's."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

from deephost_config.network import HostPattern


@dataclass(frozen=True)
class UpstreamProxy:
    host: str
    port: int
    headers: list[tuple[bytes, bytes]] = field(repr=False)
    """Its credentials, if it has any."""


def upstream_for(destination: HostPattern, scheme: str, environ: Mapping[str, str]) -> UpstreamProxy | None:
    """Return the proxy that the standard variables name for a destination. Raises `OSError` if it is unusable."""

    def variable(prefix: str) -> str:
        return environ.get(f"{prefix}_proxy") or environ.get(f"{prefix.upper()}_PROXY", "")

    url = variable(scheme) or variable("all")
    is_loopback = destination.address and destination.address.is_loopback
    if not url or is_loopback or proxy_bypass_environment(str(destination), {"no": variable("no")}):
        return None
    # It does not quote the URL, which may hold a password.
    unusable = OSError(f"deephost's own {scheme.upper()}_PROXY must have the form http://HOST:PORT")
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        port = parts.port or 80
    except ValueError:
        raise unusable from None
    if parts.scheme != "http" or not parts.hostname:
        raise unusable
    headers = []
    if parts.username:
        credentials = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        headers.append((b"Proxy-Authorization", b"Basic " + base64.b64encode(credentials.encode())))
    return UpstreamProxy(parts.hostname, port, headers)
