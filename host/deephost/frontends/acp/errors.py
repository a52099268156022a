"""Builds the protocol's errors. Editors show only the message, so it must name the cause."""

from acp import RequestError

_KINDS = {
    "config_invalid": RequestError.invalid_params(),
    "input_too_large": RequestError.invalid_params(),
    "runtime_not_found": RequestError.resource_not_found(),
}


def request_error(code: str | None, message: str) -> RequestError:
    kind = _KINDS.get(code or "", RequestError.internal_error())
    return RequestError(kind.code, message, {"code": code})


def invalid_params(message: str) -> RequestError:
    return request_error("config_invalid", message)
