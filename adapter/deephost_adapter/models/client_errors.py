"""Reads a client library's exception: its HTTP status, whether it is transient, and the wait."""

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
    """Return the HTTP status of an error, or the one that its type or name implies."""
    for cause in _causes(error):
        response = getattr(cause, "response", None)
        body = getattr(cause, "body", None)
        found = (
            getattr(cause, "status_code", None),
            getattr(response, "status_code", None),
            _get_nested(response, "ResponseMetadata", "HTTPStatusCode"),
            getattr(cause, "code", None),
            _get_nested(body, "code"),
            _get_nested(body, "status"),
            401 if _is_one_of(cause, _NO_CREDENTIALS) else None,
        )
        for status in map(str, found):
            if re.fullmatch(r"[45]\d\d", status):
                return int(status)
    for kind, implied in _STATUS_OF_TYPE.items():
        if isinstance(error, kind):
            return implied
    text = f"{error} {getattr(error, 'body', '')}"
    for implied, names in _NAMES_OF_STATUS.items():
        if re.search(rf"\b({names})\b", text):
            return implied
    return None


def is_transient(error: Exception) -> bool:
    """Whether an error without a status is worth a retry.

    An error with a body counts, since it came from a server that had accepted the request.
    """
    return any(
        getattr(cause, "is_retryable", False)
        or getattr(cause, "body", None)
        or getattr(cause, "status_code", None) == -1  # Ollama's, within a stream.
        or _is_one_of(cause, _NETWORK_ERRORS)
        for cause in _causes(error)
    )


def retry_after(error: Exception) -> float | None:
    """Return the seconds that the provider asked to wait before a retry."""
    for cause in _causes(error):
        response = getattr(cause, "response", None)
        headers = (
            getattr(response, "headers", None)
            or getattr(cause, "headers", None)
            or _get_nested(response, "ResponseMetadata", "HTTPHeaders")
        )
        seconds = _wait_in_headers(headers) if headers else None
        if seconds is not None:
            return seconds
    wait = _WAIT_IN_BODY.search(str(error))
    if wait:
        return float(wait[1]) / (1000 if wait[2] == "ms" else 1)
    return None


def _wait_in_headers(headers: Mapping[str, str]) -> float | None:
    try:
        milliseconds = headers.get("retry-after-ms")
        value = headers.get("retry-after", "").strip()
        if milliseconds:
            seconds = float(milliseconds) / 1000
        elif re.fullmatch(r"[\d.]+", value):
            seconds = float(value)
        else:
            seconds = (parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds()
    except (TypeError, ValueError):
        return None
    return max(seconds, 0) if math.isfinite(seconds) else None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error and its causes, since LangChain often wraps a client's error in a vaguer one."""
    for _ in range(8):  # The chain may have a cycle.
        if error:
            yield error
            error = error.__cause__


def _is_one_of(error: BaseException, types: tuple[tuple[str, str], ...]) -> bool:
    """Check an error against (module, class) names, without importing optional libraries."""
    return any(isinstance(error, getattr(sys.modules.get(module), name, ())) for module, name in types)


def _get_nested(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, Mapping) else None
    return value
