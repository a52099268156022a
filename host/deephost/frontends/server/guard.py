"""Middleware that logs each request, checks who sent it, and limits its size."""

import hmac
import ipaddress
import logging
import re
import time
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from urllib.parse import quote

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from deephost.frontends.server import metrics
from deephost.frontends.server.accounts import is_own_connection
from deephost.frontends.server.errors import ApiError
from deephost.frontends.server.loopback import TOKEN_HEADER, loopback
from deephost.frontends.server.settings import MIB, Settings
from deephost.frontends.server.users import ANONYMOUS, AuthHook, User
from deephost.types.content import MAX_TRANSFER_BYTES

logger = logging.getLogger("deephost.server")

_HEALTH_ROUTES = ("/ok", "/ready")
_FILE_ROUTE = re.compile("/threads/[^/]+/files/")


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


def _offers_key(headers: Headers, key: str) -> bool:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    # Either will do, as LangGraph's clients send any LangSmith key that they find as x-api-key.
    offered = (headers.get("x-api-key", ""), token.strip() if scheme.lower() == "bearer" else "")
    return any(hmac.compare_digest(text.encode("latin-1"), key.encode()) for text in offered)


class GuardMiddleware:
    """Runs before every route but the health checks, and puts the request's `User` in its scope."""

    def __init__(
        self,
        app: ASGIApp,
        settings: Settings,
        auth: AuthHook | None,
        track_user: Callable[[User], AbstractContextManager[None]],
    ) -> None:
        self._app = app
        self._settings = settings
        self._auth = auth
        self._track_user = track_user

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.monotonic()
        status = 0
        visit = ExitStack()

        async def send_noting_status(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                metrics.count_response(scope, status, time.monotonic() - started)
            await send(message)

        try:
            if scope["path"] == "/metrics" and (self._settings.metrics_key or self._auth):
                self._check_metrics_key(Headers(scope=scope))
            elif scope["path"] not in _HEALTH_ROUTES:
                headers = Headers(scope=scope)
                self._check_browser(headers)
                if TOKEN_HEADER in headers:
                    scope["user"] = loopback.identify(headers[TOKEN_HEADER], scope["method"], scope["path"])
                else:
                    self._check_account(scope)
                    self._check_key(headers)
                    scope["user"] = await self._identify(scope)
                    if self._auth:
                        visit.enter_context(self._track_user(scope["user"]))
                receive = self._limit_body(scope, headers, receive)
            await self._app(scope, receive, send_noting_status)
        except ApiError as api_error:
            metrics.REQUEST_ERRORS.labels(api_error.code).inc()
            await api_error.response(scope["path"])(scope, receive, send_noting_status)
        finally:
            visit.close()
            if scope["path"] not in _HEALTH_ROUTES:  # No query, header or body, which may hold a secret.
                millis = (time.monotonic() - started) * 1000
                logger.info("%s %s %d %.0f ms", scope["method"], quote(scope["path"])[:300], status, millis)

    def _check_browser(self, headers: Headers) -> None:
        """Refuse cross-site requests and DNS rebinding, by which a web page could reach this server."""
        host = headers.get("host", "")
        origin = headers.get("origin")
        name = host if host.endswith("]") else host.rsplit(":", 1)[0]
        if not (self._settings.api_key or self._auth or is_loopback(name)):
            message = "Without DEEPHOST_API_KEY or --auth, the server answers only as localhost or 127.0.0.1."
            raise ApiError(403, "forbidden", message)
        if origin is None:
            allowed = headers.get("sec-fetch-site", "none") in ("none", "same-origin")
        else:
            is_same_origin = origin.partition("://")[2] == host
            origins = self._settings.cors_origins
            allowed = is_same_origin or origin in origins or "*" in origins
        if not allowed:
            raise ApiError(
                403, "forbidden", "A web page may call this server only if --cors names its origin."
            )

    def _check_account(self, scope: Scope) -> None:
        """Without a key or `--auth`, refuse other OS accounts on this machine."""
        if self._settings.api_key or self._auth:
            return
        if not (scope["client"] and is_own_connection(scope["client"], scope["server"])):
            message = (
                "Without DEEPHOST_API_KEY or --auth, the server answers only the account that started it."
            )
            raise ApiError(403, "forbidden", message)

    def _check_key(self, headers: Headers) -> None:
        key = self._settings.api_key
        if key and not _offers_key(headers, key):
            raise ApiError(401, "unauthorized", "Give the server's key as x-api-key, or as a bearer token.")

    def _check_metrics_key(self, headers: Headers) -> None:
        """Keep the metrics from users, as they tell of all users' work."""
        key = self._settings.metrics_key
        if not (key and _offers_key(headers, key)):
            raise ApiError(401, "unauthorized", "/metrics needs DEEPHOST_METRICS_KEY, as a bearer token.")

    async def _identify(self, scope: Scope) -> User:
        if self._auth is None:
            return ANONYMOUS
        try:
            user = await self._auth(Request(scope))
        except Exception as error:  # Its message may quote a token.
            place = traceback.extract_tb(error.__traceback__)[-1]
            logger.error("--auth raised %s at %s:%s", type(error).__name__, place.filename, place.lineno)
            raise ApiError(503, "auth_failed", "The server could not check who you are.") from None
        if user is None:
            raise ApiError(401, "unauthorized", "The request's credentials are missing or not accepted.")
        return user

    def _limit_body(self, scope: Scope, headers: Headers, receive: Receive) -> Receive:
        is_upload = scope["method"] == "PUT" and _FILE_ROUTE.match(scope["path"])
        limit = MAX_TRANSFER_BYTES if is_upload else self._settings.limits.body_bytes
        received = 0

        def check(size: int) -> None:
            if size > limit:
                raise ApiError(413, "input_too_large", f"The body is over the limit of {limit // MIB} MiB.")

        async def counting() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            check(received)
            return message

        check(int(headers.get("content-length", 0)))
        return counting
