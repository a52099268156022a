"""Makes the TLS contexts of OpenAI's and Anthropic's HTTP clients in the template, as each takes long to load."""

import os
import ssl
from typing import Any

import httpcore2

_COUNT = 2  # `ChatOpenAI` makes a blocking client and an async one.


def make_contexts_ahead() -> None:
    """Have httpcore2 hand out ready contexts first. Each goes to one client of a host, which may change it."""
    make = httpcore2.default_ssl_context
    made_with = _certificate_variables()
    ready = [make() for _ in range(_COUNT)]

    def default_ssl_context(**options: Any) -> ssl.SSLContext:
        is_usual = options in ({}, {"_trust_env": True}) and _certificate_variables() == made_with
        return ready.pop() if ready and is_usual else make(**options)

    httpcore2.default_ssl_context = default_ssl_context


def _certificate_variables() -> list[str | None]:
    return [os.environ.get(name) for name in ("SSL_CERT_FILE", "SSL_CERT_DIR", "SSLKEYLOGFILE")]
