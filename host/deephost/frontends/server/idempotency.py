"""Keeps a client's retry of a request from starting a second run, which would repeat the agent's tools."""

import hashlib

from pydantic import BaseModel

from deephost.frontends.server.errors import Refusal, encode, invalid
from deephost.frontends.server.service import Call
from deephost.frontends.server.state.protocol import DuplicateRequest
from deephost.frontends.server.state.records import Order, RequestKey, Run, Thread

_KEY = "Idempotency-Key"
_RETRY_COUNT = "X-Stainless-Retry-Count"
"""OpenAI's clients send this with each try, and count from 0."""
_ONLY_DELIVERY = {"stream", "stream_options"}


def has_idempotency_key(call: Call) -> bool:
    """If so, the run should outlast its client's connection, as a retry will come for the answer."""
    return bool(call.headers.get(_KEY))


async def submit_once(
    call: Call, body: BaseModel, run: Run, order: Order, new_thread: Thread | None = None
) -> Run:
    """Submits `run` and returns it, or returns the run that an earlier try with the same key started.

    A retry without a key is refused if a run was started for the same body. It cannot join that run, which
    may belong to another, deliberate request.
    """
    order.request_key = key = _request_key(call, body)
    try:
        await call.submit(run, order, new_thread)
    except DuplicateRequest as duplicate:
        if not has_idempotency_key(call):
            raise already_run(
                f"To get the first run's answer, send an {_KEY} header, or give the client a longer timeout."
            ) from None
        if duplicate.fingerprint != key.fingerprint:
            raise invalid(f"This {_KEY} was used for a different request.") from None
        return Run(run_id=duplicate.run_id, thread_id=duplicate.thread_id, assistant_id=run.assistant_id)
    return run


def already_run(advice: str) -> Refusal:
    message = f"An earlier try of this request started a run, so tools may have run already. {advice}"
    return no_retry(Refusal(409, "conflict", message))


def no_retry(refusal: Refusal) -> Refusal:
    """Tells OpenAI's clients not to try again, as they would after a 409, a 429 or any 5xx."""
    refusal.headers = {**(refusal.headers or {}), "X-Should-Retry": "false"}
    return refusal


def _request_key(call: Call, body: BaseModel) -> RequestKey:
    fingerprint = _digest(call.url.path, body.model_dump(exclude=_ONLY_DELIVERY))
    if has_idempotency_key(call):
        key = _digest(call.caller.id, _KEY, call.headers[_KEY])
        return RequestKey(key=key, fingerprint=fingerprint, must_be_new=True)
    is_retry = call.headers.get(_RETRY_COUNT, "0") != "0"
    return RequestKey(key=_digest(call.caller.id, fingerprint), fingerprint=fingerprint, must_be_new=is_retry)


def _digest(*parts: object) -> str:
    return hashlib.sha256(encode(parts)).hexdigest()
