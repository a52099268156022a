"""The routes of OpenAI's Chat Completions. Each request is one run, on a thread of its own."""

from collections.abc import Iterable
from typing import Annotated, Literal

from fastapi import APIRouter, Response
from pydantic import Field

from deephost.frontends.server.errors import json_response, openai_error
from deephost.frontends.server.idempotency import submit_once
from deephost.frontends.server.openai_api.bodies import (
    Ignored,
    OpenAIRequest,
    check_format,
    check_last_message,
)
from deephost.frontends.server.openai_api.relay import data_event, relay
from deephost.frontends.server.service import ApiRequest, StrictRoute
from deephost.frontends.server.state.records import Failure, Run, RunInput
from deephost.frontends.server.views import Json
from deephost.sdk import Answer, Completion, Delta

router = APIRouter(route_class=StrictRoute, tags=["Chat Completions"])


class ChatRequest(OpenAIRequest):
    model: str
    messages: Annotated[list[Json], Field(min_length=1)]
    n: Literal[1] = 1
    modalities: list[Literal["text"]] = Field(default_factory=list)
    response_format: Json | None = None
    prediction: Json | None = None
    max_tokens: Ignored = None
    max_completion_tokens: Ignored = None
    frequency_penalty: Ignored = None
    presence_penalty: Ignored = None
    reasoning_effort: Ignored = None
    seed: Ignored = None
    stop: Ignored = None
    verbosity: Ignored = None


class _ChatFormat:
    def __init__(self, completion: Completion, include_usage: bool) -> None:
        self._completion = completion
        self._include_usage = include_usage

    def whole(self, answer: Answer) -> Json:
        return self._completion.whole(answer)

    def opening(self) -> Iterable[bytes]:
        return ()

    def on_delta(self, delta: Delta) -> Iterable[bytes]:
        return map(data_event, self._completion.chunks_for(delta))

    def on_answer(self, answer: Answer) -> Iterable[bytes]:
        yield from map(data_event, self._completion.last_chunks(answer))
        if self._include_usage:
            yield data_event(self._completion.usage_chunk(answer))
        yield b"data: [DONE]\n\n"

    def on_failure(self, failure: Failure) -> Iterable[bytes]:
        yield data_event(openai_error(failure.error, failure.message))


def _model(request: ApiRequest, name: str) -> Json:
    return {"id": name, "object": "model", "created": int(request.service.started_at), "owned_by": "deephost"}


@router.get("/v1/models")
async def list_models(request: ApiRequest) -> Response:
    return json_response(
        {"object": "list", "data": [_model(request, name) for name in request.service.agents]}
    )


@router.get("/v1/models/{model:path}")
async def get_model(request: ApiRequest, model: str) -> Response:
    return json_response(_model(request, request.agent(model, "model").name))


@router.post("/v1/chat/completions")
async def complete(request: ApiRequest, body: ChatRequest) -> Response:
    agent = request.agent(body.model, "model")
    check_format("response_format", body.response_format)
    check_last_message(body.messages)
    # A client's ids are its own: they need be neither text nor unique.
    run_input = RunInput(api="openai", messages=[{**message, "id": None} for message in body.messages])
    thread = body.new_thread(request.caller)
    new_run = Run(thread_id=thread.thread_id, assistant_id=agent.name)
    run = await submit_once(request, body, new_run, run_input, thread)
    form = _ChatFormat(Completion(run.run_id, agent.name), body.stream_options.include_usage)
    headers = body.headers(run.thread_id)
    return await relay(request, run, form, headers, stream=body.stream, is_repeat=run is not new_run)
