"""Makes the TLS contexts of OpenAI's and Anthropic's HTTP clients in the template, as each takes long to load."""

import os
import ssl
from contextlib import suppress
from typing import Any

import httpcore2

from deephost.process.templates.freshness import file_stamp

_COUNT = 2  # `ChatOpenAI` makes a blocking client and an async one.
_FALLBACK_FILES: list[str] = getattr(getattr(httpcore2, "_ssl", None), "CA_FILE_CANDIDATES", [])


def make_contexts_ahead() -> None:
    """Have httpcore2 hand out ready contexts first. Each goes to one client of a host, which may change it."""
    make = httpcore2.default_ssl_context
    made_from = _inputs()
    ready: list[ssl.SSLContext] = []
    with suppress(OSError):  # A host that needs the certificates reports what is wrong with them.
        ready += (make() for _ in range(_COUNT))

    def default_ssl_context(**options: Any) -> ssl.SSLContext:
        is_usual = options in ({}, {"_trust_env": True})
        return ready.pop() if ready and is_usual and _inputs() == made_from else make(**options)

    httpcore2.default_ssl_context = default_ssl_context


def _inputs() -> list[object]:
    """List what a new context depends on. A library such as truststore replaces parts of `ssl`."""
    variables = [os.environ.get(name) for name in ("SSL_CERT_FILE", "SSL_CERT_DIR", "SSLKEYLOGFILE")]
    system = ssl.get_default_verify_paths()
    paths = filter(None, [variables[0], system.openssl_cafile, system.openssl_capath, *_FALLBACK_FILES])
    return [*variables, *map(file_stamp, paths), ssl.SSLContext, ssl.create_default_context]
