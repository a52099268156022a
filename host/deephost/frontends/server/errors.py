"""API errors, their JSON bodies in each of the two APIs, and JSON responses."""

from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.responses import Response

from deephost import FabricConfigError

_STATUS_OF_CODE = {
    "config_invalid": 400,
    "daily_cost_exceeded": 402,
    "input_too_large": 413,
    "mcp_sign_in_required": 403,
    "not_found": 404,
    "runtime_not_found": 404,
    "file_not_found": 404,
    "approval_pending": 409,
    "cancelled": 409,
    "runtime_locked": 409,
    "conflict": 409,
    "request_invalid": 422,
    "not_supported": 422,
    "model_rate_limited": 429,
    "storage_failed": 503,
    "runtime_stopped": 503,
    "timeout": 504,
}


class ErrorBody(BaseModel):
    """The body of an error response. Under /v1 it is OpenAI's `{"error": {"message", "code"}}` instead."""

    detail: str
    code: str


class ApiError(HTTPException):
    """An error for the client, with an HTTP status and a code from the manual's table of errors."""

    def __init__(self, status: int, code: str, message: str) -> None:
        busy = code in ("queue_full", "server_stopping", "storage_failed")
        super().__init__(status, message, {"Retry-After": "1"} if busy else None)
        self.code = code

    @classmethod
    def of(cls, code: str, message: str) -> "ApiError":
        """Make the error for the code of an SDK's error, or of a run's failure."""
        return cls(_STATUS_OF_CODE.get(code, 502), code, message)

    def response(self, path: str) -> Response:
        body = ErrorBody(detail=self.detail, code=self.code).model_dump()
        if path.startswith("/v1/"):
            body = openai_error(self.code, self.detail, self.status_code)
        return json_response(body, self.status_code, dict(self.headers or {}))


def openai_error(code: str, message: str, status: int = 500) -> dict[str, Any]:
    kind = "invalid_request_error" if status < 500 else "server_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def invalid(message: str) -> ApiError:
    return ApiError(422, "request_invalid", message)


def unsupported(name: str, advice: str = "") -> ApiError:
    return ApiError(422, "not_supported", f"deephost does not support {name}. {advice}".rstrip())


def not_found(kind: str, name: object) -> ApiError:
    return ApiError(404, "not_found", f"Not found: there is no {kind} {str(name)!r:.80}.")


def conflict(message: str) -> ApiError:
    return ApiError(409, "conflict", message)


def startup_error(message: str) -> FabricConfigError:
    return FabricConfigError(message, stage="config", code="config_invalid")


def encode(value: Any) -> bytes:
    """Encode a value as JSON that is one line, even to clients that split lines as Unicode does."""
    data = to_json(value, inf_nan_mode="null")
    if not data.isascii():
        for character in "\u2028\u2029\x85":
            data = data.replace(character.encode(), b"\\u%04x" % ord(character))
    return data


def json_response(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(encode(value), status, headers, "application/json")
