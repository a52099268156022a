"""The routes of OpenAI's Chat Completions. Each request is one run, on a thread of its own."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from typing import Annotated, Any, ClassVar, Literal

from fastapi import APIRouter, Response
from pydantic import Field

from deephost.frontends.server.bodies import Body
from deephost.frontends.server.errors import (
    ApiError,
    encode,
    invalid,
    json_response,
    openai_error,
    unsupported,
)
from deephost.frontends.server.graph_api.bodies import Metadata
from deephost.frontends.server.idempotency import already_run, has_idempotency_key, no_retry, submit_once
from deephost.frontends.server.service import ApiRequest, StreamResponse, StrictRoute, run_until_disconnect
from deephost.frontends.server.state.records import RESULT, Failure, Frame, Run, RunInput, Thread
from deephost.frontends.server.views import Json

router = APIRouter(route_class=StrictRoute, tags=["Chat Completions"])

_OWN_TOOLS = "The agent runs the tools of its own config."
_ENDED_EARLY = Failure(error="runtime_stopped", message="The server stopped, or the run was cancelled.")


class StreamOptions(Body):
    where: ClassVar[str] = "stream_options."

    include_usage: bool = False


class Sampling(Body):
    """Fields that are accepted and ignored, as the agent's config sets them. A response header lists them."""

    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    reasoning_effort: str | None = None
    seed: int | None = None
    stop: str | list[str] | None = None


class ChatRequest(Sampling):
    advice: ClassVar[Mapping[str, str]] = {"tools": _OWN_TOOLS, "functions": _OWN_TOOLS}

    model: str
    messages: Annotated[list[dict[str, Any]], Field(min_length=1)]
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    store: bool = False
    """Keeps the conversation, as a thread."""
    metadata: Metadata
    user: Annotated[str, Field(max_length=1000)] | None = None
    n: Literal[1] = 1
    tool_choice: Literal["none", "auto"] = "none"
    response_format: dict[str, Any] | None = None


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


def _run_input(body: ChatRequest) -> RunInput:
    if body.response_format not in (None, {"type": "text"}):
        raise unsupported("the field 'response_format'", "Set response_format in the agent's config.")
    if body.messages[-1].get("role") != "user":
        raise invalid("The last of the messages must be the user's.")
    return RunInput(api="openai", messages=body.messages)


@router.post("/v1/chat/completions")
async def complete(request: ApiRequest, body: ChatRequest) -> Response:
    agent = request.agent(body.model, "model")
    run_input = _run_input(body)
    metadata = {**body.metadata, **({"user": body.user} if body.user else {})}
    thread = Thread(owner=request.caller.id, temporary=not body.store, metadata=metadata)
    new_run = Run(thread_id=thread.thread_id, assistant_id=agent.name)
    run = await submit_once(request, body, new_run, run_input, thread)

    async def abandon() -> None:
        if not has_idempotency_key(request):
            await request.canceller(run)()

    headers = {"X-Deephost-Thread": run.thread_id} if body.store else {}
    ignored = sorted(body.model_fields_set & Sampling.model_fields.keys())
    if ignored:
        headers["X-Deephost-Ignored"] = ", ".join(ignored)
    wanted = ("chunk", "usage") if body.stream_options.include_usage else ("chunk",)
    frames = _frames(request, run, wanted if body.stream else None, abandon)
    first: list[Frame | None] = []

    async def begin() -> None:
        first.append(await anext(frames))

    # Wait for the first frame, so that an early failure gets an HTTP error status.
    if not await run_until_disconnect(request.receive, begin()):
        await abandon()
        return Response(status_code=499)
    frame = first[0]
    if frame and frame.event == "error":
        failure = Failure.model_validate_json(frame.data)
        if failure == _ENDED_EARLY and run is not new_run:
            raise already_run("Its answer is no longer kept. To run it again, use a new key.")
        raise no_retry(ApiError.of(failure.error, failure.message))
    if frame and not body.stream:
        return Response(frame.data, headers=headers, media_type="application/json")
    return StreamResponse(_events(frame, frames), "text/event-stream", headers, abandon)


async def _frames(
    request: ApiRequest, run: Run, streamed: tuple[str, ...] | None, abandon: Callable[[], Awaitable[None]]
) -> AsyncGenerator[Frame | None, None]:
    """Yield the `streamed` kinds of frame, then the result or an error. In a stream, None is a heartbeat."""
    expected = 0
    async for batch in request.service.state.follow(run, -1):
        if streamed and not batch:
            yield None
        for number, frame in batch:
            if streamed and number != expected:
                yield Frame(
                    "error", encode(Failure(error="cancelled", message="The stream was read too slowly."))
                )
                await abandon()
                return
            expected = number + 1
            if frame.event in (RESULT, "error"):
                yield frame
                return
            if streamed and frame.event in streamed:
                yield frame
    yield Frame("error", encode(_ENDED_EARLY))


def _event(frame: Frame | None) -> bytes:
    """Format a frame as a server-sent event."""
    if frame is None:
        return b": waiting\n\n"
    if frame.event == "error":
        failure = Failure.model_validate_json(frame.data)
        return b"data: %b\n\n" % encode(openai_error(failure.error, failure.message))
    return b"data: %b\n\n" % (b"[DONE]" if frame.event == RESULT else frame.data)


async def _events(
    first: Frame | None, rest: AsyncGenerator[Frame | None, None]
) -> AsyncGenerator[bytes, None]:
    yield _event(first)
    async for frame in rest:
        yield _event(frame)
