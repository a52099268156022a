"""Checks the URLs of webhooks, and delivers them."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cache, partial

import httpx
from standardwebhooks import Webhook

from deephost.frontends.server.errors import ApiError, invalid, startup_error, unsupported
from deephost.frontends.server.settings import Settings
from deephost.frontends.server.state.base import ServerState
from deephost.frontends.server.state.deliveries import Delivery
from deephost.frontends.server.state.tables import Tables

logger = logging.getLogger("deephost.server")

_MIN_SECRET_CHARACTERS = 32
"""The specification's 24 bytes, in base64."""
_CALL_SECONDS = 10
_LEASE_SECONDS = _CALL_SECONDS + 5
_RETRY_SECONDS = (1, 5, 30, 120, 600, 1800, 2 * 3600, 6 * 3600, 15 * 3600)
_MAX_CALLS = 128
_MAX_CALLS_PER_RECEIVER = 8
_POLL_SECONDS = 0.25
_DEFAULT_PORTS = {"http": 80, "https": 443}


def _address(host: str) -> tuple[bytes, int | None]:
    """Parse a value of --webhook-host."""
    try:
        url = httpx.URL(f"//{host}")
    except (httpx.InvalidURL, ValueError):
        url = httpx.URL()
    if not url.raw_host or set(host) & set("/?#@*, "):
        raise startup_error(
            "--webhook-host takes one name or address, as in hooks.example.com or [::1]:8000."
        )
    return url.raw_host, url.port


def check_webhook_settings(settings: Settings) -> None:
    for host in settings.webhook_hosts:
        _address(host)
    if not settings.webhook_hosts:
        return
    try:
        Webhook(settings.webhook_secret)
        is_usable = len(settings.webhook_secret.removeprefix("whsec_")) >= _MIN_SECRET_CHARACTERS
    except Exception:  # The library has no one class for a bad secret.
        is_usable = False
    if not is_usable:
        raise startup_error(
            "--webhook-host needs a secret to sign with, of 24 bytes or more. Set DEEPHOST_WEBHOOK_SECRET "
            "to whsec_$(openssl rand -base64 32), and give that to every replica and receiver."
        )


def allowed_url(text: str, hosts: Sequence[str]) -> httpx.URL:
    """Parse a webhook's URL, or raise if the server may not call it. No message quotes its path or query."""
    if not hosts:
        raise unsupported("the field 'webhook' without --webhook-host", "Join the run instead.")
    try:
        url = httpx.URL(text)
    except (httpx.InvalidURL, ValueError):
        url = httpx.URL()
    if url.scheme not in _DEFAULT_PORTS or url.userinfo or not 0 <= (url.port or 0) < 2**16:
        raise invalid("webhook takes a whole http or https URL, with no user or password before the host.")
    port = _DEFAULT_PORTS[url.scheme] if url.port is None else url.port
    if not {(url.raw_host, None), (url.raw_host, port)} & set(map(_address, hosts)):
        raise invalid(f"The host of webhook, {url.netloc.decode()!r:.80}, is not named by --webhook-host.")
    return url


class WebhookSender:
    """Delivers each webhook at least once. A lease keeps other replicas from one that is being tried."""

    def __init__(self, state: ServerState, settings: Settings) -> None:
        self._state = state
        self._settings = settings
        self._calls: dict[asyncio.Task[None], Delivery] = {}

    async def send_due(self) -> float | None:
        """Deliver until none is due or under way. Returns when the next is due."""
        try:
            while True:
                await self._start_calls()
                if not self._calls:
                    return await self._state.read(lambda tables: tables.records(Delivery).next_due())
                ended, _ = await asyncio.wait(
                    self._calls, timeout=_POLL_SECONDS, return_when="FIRST_COMPLETED"
                )
                for call in ended:
                    del self._calls[call]
        except asyncio.CancelledError:
            for call in self._calls:
                call.cancel()
            raise

    async def _start_calls(self) -> None:
        while len(self._calls) < _MAX_CALLS:
            calls = Counter(delivery.receiver for delivery in self._calls.values())
            busy = [receiver for receiver, count in calls.items() if count >= _MAX_CALLS_PER_RECEIVER]
            delivery = await self._state.write(partial(_lease, busy))
            if delivery is None:
                return
            self._calls[asyncio.create_task(self._deliver(delivery))] = delivery

    async def _deliver(self, delivery: Delivery) -> None:
        try:
            status = await self._post(delivery)
            fault = "" if httpx.codes.is_success(status) else f"HTTP {status}"
        except ApiError as api_error:
            fault = api_error.detail
        except Exception as error:  # Its message may quote the URL.
            fault = type(error).__name__
        will_retry = bool(fault) and fault != "HTTP 410" and delivery.tries < len(_RETRY_SECONDS)
        if fault:
            outlook = "will be tried again" if will_retry else "is given up"
            logger.warning("The webhook of run %s failed, and %s: %s", delivery.id, outlook, fault)
        try:
            await self._state.write(partial(_settle, delivery, will_retry))
        except ApiError:
            logger.warning(
                "The webhook of run %s will be sent again, as its outcome was not stored.", delivery.id
            )

    async def _post(self, delivery: Delivery) -> int:
        """Make one call, and return its status. The answer's body is not read."""
        url = allowed_url(delivery.url, self._settings.webhook_hosts)
        now = datetime.now(UTC)
        headers = {
            "content-type": "application/json",
            "user-agent": "deephost",
            "webhook-id": delivery.id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": Webhook(self._settings.webhook_secret).sign(delivery.id, now, delivery.body),
        }
        request = httpx.Request("POST", url, headers=headers, content=delivery.body)
        # Unlike a client, a transport follows no redirect, takes no proxy from the environment, and logs no URL.
        transport = httpx.AsyncHTTPTransport(verify=await asyncio.to_thread(_tls_context))
        async with asyncio.timeout(_CALL_SECONDS), transport:
            return (await transport.handle_async_request(request)).status_code


_tls_context = cache(httpx.create_ssl_context)


def _lease(busy: Sequence[str], tables: Tables) -> Delivery | None:
    return tables.records(Delivery).lease(_LEASE_SECONDS, unless={"receiver": busy})


def _settle(delivery: Delivery, will_retry: bool, tables: Tables) -> None:
    if will_retry:
        due_at = time.time() + _RETRY_SECONDS[delivery.tries]
        tables.records(Delivery).update(
            delivery.model_copy(update={"due_at": due_at, "tries": delivery.tries + 1})
        )
    else:
        tables.records(Delivery).delete(delivery.owner, delivery.id)
