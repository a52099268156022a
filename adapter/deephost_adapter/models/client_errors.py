"""What a client library's exception says: the HTTP status, whether it may pass, and how long to wait."""

import math
import re
import sys
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from langchain_core import exceptions

_STATUS_OF_TYPE = {
    exceptions.ModelInvalidRequestError: 400,
    exceptions.ModelAuthenticationError: 401,
    exceptions.ModelPermissionDeniedError: 403,
    exceptions.ModelNotFoundError: 404,
    exceptions.ModelRateLimitError: 429,
}
_NAMES_OF_STATUS = {
    400: "invalid_request_error|invalid_prompt|invalid_image|validationException",
    401: "authentication_error|invalid_api_key",
    403: "permission_error",
    429: "rate_limit_error|rate_limit_exceeded|too_many_requests|throttlingException",
    500: "api_error|server_error|internalServerException|modelStreamErrorException",
    503: "overloaded_error|server_is_overloaded|serviceUnavailableException",
}
"""Providers' names for errors, which are all that there is once a stream has begun with HTTP 200."""

_NETWORK_ERRORS = (
    ("builtins", "ConnectionError"),
    ("builtins", "TimeoutError"),
    ("httpx", "TransportError"),
    ("httpx2", "TransportError"),
    ("aiohttp", "ClientError"),
    ("urllib3.exceptions", "HTTPError"),
    ("botocore.exceptions", "ConnectionError"),
    ("botocore.exceptions", "HTTPClientError"),
)
_NO_CREDENTIALS = (("botocore.exceptions", "NoCredentialsError"), ("google.auth.exceptions", "RefreshError"))
_WAIT_IN_BODY = re.compile(r"(?:retryDelay\W+|try again in )(\d+(?:\.\d+)?)(ms|s)\b")


def status_of(error: Exception) -> int | None:
    for cause in _causes(error):
        response, body = getattr(cause, "response", None), getattr(cause, "body", None)
        found = (
            getattr(cause, "status_code", None),
            getattr(response, "status_code", None),
            _at(response, "ResponseMetadata", "HTTPStatusCode"),
            getattr(cause, "code", None),
            _at(body, "code"),
            _at(body, "status"),
            401 if _is_one_of(cause, _NO_CREDENTIALS) else None,
        )
        for status in map(str, found):
            if re.fullmatch(r"[45]\d\d", status):
                return int(status)
    words = f"{error} {getattr(error, 'body', '')}"
    typed = (status for kind, status in _STATUS_OF_TYPE.items() if isinstance(error, kind))
    named = (status for status, names in _NAMES_OF_STATUS.items() if re.search(rf"\b({names})\b", words))
    return next(typed, None) or next(named, None)


def is_transient(error: Exception) -> bool:
    """For an error with no status. One that has a body was sent by a server that had accepted the request."""
    return any(
        getattr(cause, "is_retryable", False)
        or getattr(cause, "body", None)
        or getattr(cause, "status_code", None) == -1  # Ollama's, within a stream.
        or _is_one_of(cause, _NETWORK_ERRORS)
        for cause in _causes(error)
    )


def retry_after(error: Exception) -> float | None:
    """The seconds that the provider asked us to wait."""
    for cause in _causes(error):
        response = getattr(cause, "response", None)
        headers = (
            getattr(response, "headers", None)
            or getattr(cause, "headers", None)
            or _at(response, "ResponseMetadata", "HTTPHeaders")
        )
        if headers and (seconds := _wait_in_headers(headers)) is not None:
            return seconds
    if wait := _WAIT_IN_BODY.search(str(error)):
        return float(wait[1]) / (1000 if wait[2] == "ms" else 1)
    return None


def _wait_in_headers(headers: Mapping[str, str]) -> float | None:
    try:
        if milliseconds := headers.get("retry-after-ms"):
            seconds = float(milliseconds) / 1000
        elif re.fullmatch(r"[\d.]+", value := headers.get("retry-after", "").strip()):
            seconds = float(value)
        else:
            seconds = (parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds()
    except (TypeError, ValueError):
        return None
    return max(seconds, 0) if math.isfinite(seconds) else None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """LangChain's packages often wrap the client's error in one that says less."""
    for _ in range(8):  # A chain can be a ring.
        if error:
            yield error
            error = error.__cause__


def _is_one_of(error: BaseException, types: tuple[tuple[str, str], ...]) -> bool:
    """A library that was never imported has raised nothing, and need not be installed."""
    return any(isinstance(error, getattr(sys.modules.get(module), name, ())) for module, name in types)


def _at(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, Mapping) else None
    return value
