"""Keeps a client's retry of a request from starting a second run, which would repeat the agent's tools."""

import hashlib

from pydantic import BaseModel

from deephost.frontends.server.errors import ApiError, encode, invalid
from deephost.frontends.server.service import ApiRequest
from deephost.frontends.server.state.records import DuplicateRequest, RequestKey, Run, RunInput, Thread

_KEY = "Idempotency-Key"
_RETRY_COUNT = "X-Stainless-Retry-Count"
"""OpenAI's clients send this with each try, and count from 0."""
_ONLY_DELIVERY = {"stream", "stream_options"}


def has_idempotency_key(request: ApiRequest) -> bool:
    """Whether the request has a key. Its run then outlasts a disconnect, as a retry will want the answer."""
    return bool(request.headers.get(_KEY))


async def submit_once(
    request: ApiRequest, body: BaseModel, run: Run, run_input: RunInput, new_thread: Thread | None = None
) -> Run:
    """Submits `run` and returns it, or returns the run that an earlier try with the same key started.

    A retry without a key is refused if a run was started for the same body. It cannot join that run, which
    may belong to another, deliberate request.
    """
    run_input.request_key = key = _request_key(request, body)
    try:
        await request.submit(run, run_input, new_thread)
    except DuplicateRequest as duplicate:
        if not has_idempotency_key(request):
            raise already_run(
                f"To get the first run's answer, send an {_KEY} header, or give the client a longer timeout."
            ) from None
        if duplicate.fingerprint != key.fingerprint:
            raise invalid(f"This {_KEY} was used for a different request.") from None
        return run.model_copy(update={"run_id": duplicate.run_id, "thread_id": duplicate.thread_id})
    return run


def already_run(advice: str) -> ApiError:
    message = f"An earlier try of this request started a run, so tools may have run already. {advice}"
    return no_retry(ApiError(409, "conflict", message))


def no_retry(api_error: ApiError) -> ApiError:
    """Tells OpenAI's clients not to try again, as they would after a 409, a 429 or any 5xx."""
    api_error.headers = {**(api_error.headers or {}), "X-Should-Retry": "false"}
    return api_error


def _request_key(request: ApiRequest, body: BaseModel) -> RequestKey:
    """Identify a request by its Idempotency-Key, or else by a hash of its body."""
    fingerprint = _digest(request.url.path, body.model_dump(exclude=_ONLY_DELIVERY))
    if has_idempotency_key(request):
        key = _digest(request.caller.id, _KEY, request.headers[_KEY])
        return RequestKey(key=key, fingerprint=fingerprint, must_be_new=True)
    is_retry = request.headers.get(_RETRY_COUNT, "0") != "0"
    return RequestKey(
        key=_digest(request.caller.id, fingerprint), fingerprint=fingerprint, must_be_new=is_retry
    )


def _digest(*parts: object) -> str:
    return hashlib.sha256(encode(parts)).hexdigest()
