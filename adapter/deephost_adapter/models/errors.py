"""Maps each provider's errors to deephost's error codes."""

import re
from typing import Any

from langchain_core.exceptions import ContextOverflowError, ModelError, ModelInvalidRequestError

from deephost.resolve.redaction.credentials import without_credentials
from deephost.resolve.redaction.redactor import Redactor
from deephost.types.errors import root_cause
from deephost_adapter.agent.failures import Fault, ModelFailure
from deephost_adapter.models.client_errors import is_transient, status_of
from deephost_config.models import ModelConfig

OVERFLOW_ADVICE = "Send less, or put it in a file of the workspace. The conversation can go on."

# These errors have no HTTP status of their own, so they are recognized by their text.
_OVERFLOW = re.compile(
    r"context[_ ](length|size|window|limit)[_ ](has been )?exceeded|exceed_context_size|context_too_long"
    r"|maximum (context|model|prompt) length|max_model_len|(prompt|input) is too long|exceeded model token limit"
    r"|model's context length is only|exceeds? the (available |model's )?context (window|size|length)",
    re.IGNORECASE,
)
# OpenAI sends this as a rate limit, but the request alone exceeds the tokens per minute, so no wait helps.
_OVER_RATE_LIMIT = re.compile(r"Request too large for .* tokens per min")
_QUOTA = re.compile(
    r"insufficient_quota|billing_(hard_limit_reached|not_active|error)|exceeded_current_quota_error"
    r"|credit balance is too low|specified API usage limits|quotaId\W+\w*PerDay"
)
_BAD_KEY = re.compile(r"API_KEY_INVALID|API key (not valid|expired)|Incorrect API key provided")
_FILTERED = re.compile(
    r"['\"](content_filter|content_policy_violation|flagged_input|data_inspection_failed)['\"]"
    r"|violating our usage policy|Content Exists Risk"
)
_BAD_CALL = re.compile(r"tool_use_failed|error parsing tool call|Failed to parse tool call arguments")
"""Groq, Ollama and llama.cpp answer with an HTTP error when the model writes a call that they cannot read."""


class ErrorInBody(ModelError):
    """The server answered HTTP 200, and then reported a failure."""

    def __init__(self, body: Any) -> None:
        super().__init__(body)
        self.body = body


class EmptyReply(ErrorInBody):
    """The server answered HTTP 200 with nothing, as some do when the request is too long."""


class RefusedRequest(Exception):
    """An endpoint's error, with what the experiments showed to be at fault."""

    def __init__(self, error: Exception, fault: Fault | None) -> None:
        super().__init__(str(error))
        self.error = error
        self.fault = fault
        self.__cause__ = error


class Overflow(ModelFailure, ContextOverflowError):
    """The request is too large. The history is summarized, and the call is made again."""

    fault = "size"


class _Rejected(ModelFailure, ModelInvalidRequestError):
    """A rejection by a model that a middleware swapped in. Deep Agents retries without new files."""


def describe_model(config: ModelConfig) -> str:
    """Name the model and its endpoint, as the subject of an error message."""
    where = f" at {without_credentials(config.endpoint)}" if config.endpoint else ""
    return f"The {config.provider} model {config.model!r}{where}"


def error_text(error: Exception) -> str:
    """Return an error's message, with the upstream provider's text if a router sent that separately."""
    body = getattr(error, "body", None)
    match body:
        case {"metadata": {"raw": raw}} if raw and "'raw'" not in str(error):
            return f"{root_cause(error)}: {raw}"
    return root_cause(error)


def is_server_error(error: Exception) -> bool:
    """Whether the server failed without giving a reason."""
    return isinstance(error, EmptyReply) or status_of(error) == 500


def is_bad_call(error: Exception) -> bool:
    """Whether the server failed to parse a tool call that the model wrote."""
    return bool(_BAD_CALL.search(f"{error} {getattr(error, 'body', '')}"))


def classify(
    error: Exception, role: str, config: ModelConfig, redactor: Redactor, *, in_code: bool = False
) -> ModelFailure:
    """Convert a client's error to a `ModelFailure` with a code, a redacted message and advice.

    `in_code` says that a graph's own code made the model, and not the config.
    """
    refused = error if isinstance(error, RefusedRequest) else None
    error = refused.error if refused else error
    status = status_of(error)
    # Redacted before it is cut, or half a key could stay.
    text = redactor.text(error_text(error))
    code = _code_for(error, status, f"{text} {getattr(error, 'body', '')}")
    if refused and refused.fault == "size":
        code = "context_overflow"
    key_advice = (
        f"Check the key in {config.key_variable}."
        if config.key_variable
        else f"Set models.{role}.api_key_env."
    )
    settings_advice = f"Check models.{role}."
    if in_code:
        key_advice = settings_advice = "Check how the graph's code makes that model."
    what, advice = {
        "context_overflow": ("cannot fit the input", OVERFLOW_ADVICE),
        "model_auth": ("refused the credentials", key_advice),
        "model_quota": ("has no quota or credit left", "Check the account's plan and billing."),
        "model_refused": ("refused the input for its content", "Ask in another way."),
        "model_rate_limited": ("is rate limited", "Try again later."),
        "model_rejected": ("rejected the request", settings_advice),
        "model_unavailable": ("is unavailable", "Check that it is up, and try again."),
        "model_output_invalid": ("gave no readable reply", settings_advice),
    }[code]
    message = f"{describe_model(config)} {what} ({text[:1000]}). {advice}"
    if code == "context_overflow":
        return Overflow(code, message, status_code=status, role=role)
    kind = _Rejected if code == "model_rejected" and not refused else ModelFailure
    failure = kind(code, message, status_code=status, role=role)
    failure.fault = refused.fault if refused else None
    return failure


def _code_for(error: Exception, status: int | None, text: str) -> str:
    if status == 402 or _QUOTA.search(text):
        return "model_quota"
    if status == 413 or _OVER_RATE_LIMIT.search(text):
        return "context_overflow"
    if status not in (401, 403, 429) and (isinstance(error, ContextOverflowError) or _OVERFLOW.search(text)):
        return "context_overflow"
    if status in (None, 400, 403) and _FILTERED.search(text):
        return "model_refused"
    if status in (401, 403) or (status == 400 and _BAD_KEY.search(text)):
        return "model_auth"
    if status == 429:
        return "model_rate_limited"
    if status:
        return "model_unavailable" if status >= 500 or status in (408, 409, 424) else "model_rejected"
    if is_transient(error):
        return "model_unavailable"
    return "model_rejected" if isinstance(error, ModelError) else "model_output_invalid"
