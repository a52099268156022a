"""The routes of OpenAI's Responses API. A response is one run, and those that follow it share its thread."""

from collections.abc import Iterable
from typing import Annotated, ClassVar
from uuid import UUID

from fastapi import APIRouter, Query, Response
from pydantic import Field

from deephost.frontends.server.agents import Agent
from deephost.frontends.server.bodies import Body
from deephost.frontends.server.errors import invalid, json_response, openai_error, unsupported
from deephost.frontends.server.idempotency import already_run, submit_once
from deephost.frontends.server.openai_api.bodies import (
    Ignored,
    OpenAIRequest,
    check_format,
    check_last_message,
)
from deephost.frontends.server.openai_api.relay import (
    data_event,
    follow,
    relay,
    stored_ending,
    stream_response,
)
from deephost.frontends.server.openai_api.stored import (
    answer_of,
    delete_response,
    find_response,
    referenced_replies,
    temporary_copy,
)
from deephost.frontends.server.service import ApiRequest, StrictRoute
from deephost.frontends.server.state.records import Checkpoint, Failure, Run, RunInput, Thread
from deephost.frontends.server.views import Json
from deephost.sdk import Answer, Delta, ResponseBuilder, next_input, read_items

router = APIRouter(route_class=StrictRoute, tags=["Responses"])

_RESPONSE = "/v1/responses/{response_id}"
_ECHOED = {"background", "instructions", "metadata", "previous_response_id", "store"}
_ENDINGS = ("error", "response.completed", "response.incomplete", "response.failed")


class TextOptions(Body):
    where: ClassVar[str] = "text."

    format: Json | None = None
    verbosity: str | None = None


class ResponseRequest(OpenAIRequest):
    model: str | None = None
    """It may be left out after a response, or if the server has one agent."""
    input: str | list[Json]
    instructions: Annotated[str, Field(max_length=256_000)] | None = None
    """For this response alone."""
    previous_response_id: str | None = None
    store: bool = True
    background: bool = False
    text: TextOptions = TextOptions()
    include: list[str] = Field(default_factory=list)
    storage_routing: Json | None = None
    context_management: Ignored = None
    max_output_tokens: Ignored = None
    max_tool_calls: Ignored = None
    reasoning: Ignored = None
    truncation: Ignored = None

    def ignored(self) -> list[str]:
        return super().ignored() + (["text.verbosity"] if self.text.verbosity else [])


class _ResponseFormat:
    def __init__(self, run: Run, starting_after: int = -1) -> None:
        self._run = run
        self._starting_after = starting_after
        self._builder = ResponseBuilder(
            UUID(run.run_id).hex, run.graph_id, run.created_at, run.response or {}
        )

    def current(self) -> Json:
        """Return the response as far as its stored run has come."""
        ending = stored_ending(self._run)
        if ending is None:
            return self._builder.without_answer("queued" if self._run.status == "pending" else "in_progress")
        if isinstance(ending, Failure):
            return self._builder.failed(ending.error, ending.message)
        return self.whole(ending)

    def whole(self, answer: Answer) -> Json:
        return self._builder.whole(answer)

    def opening(self) -> Iterable[bytes]:
        return self._format(self._builder.first_events())

    def on_delta(self, delta: Delta) -> Iterable[bytes]:
        return self._format(self._builder.events_for(delta))

    def on_answer(self, answer: Answer) -> Iterable[bytes]:
        return self._format(self._builder.last_events(answer))

    def on_failure(self, failure: Failure) -> Iterable[bytes]:
        details = openai_error(failure.error, failure.message)  # OpenAI's clients raise on this key.
        return self._format(self._builder.failure_events(failure.error, failure.message, details))

    def _format(self, events: Iterable[Json]) -> Iterable[bytes]:
        for event in events:
            # Once the deltas have expired the stream is shorter, and its end must still be sent.
            if event["sequence_number"] > self._starting_after or event["type"] in _ENDINGS:
                yield b"event: %b\n%b" % (event["type"].encode(), data_event(event))


def _agent(request: ApiRequest, model: str | None, thread: Thread) -> Agent:
    names = list(request.service.agents)
    name = model or thread.agent or (names[0] if len(names) == 1 else None)
    if name is None:
        raise invalid(f"Give a model. This server has: {', '.join(names)}.")
    return request.agent(name, "model")


async def _run_input(request: ApiRequest, body: ResponseRequest, previous: Run | None) -> RunInput:
    items = [{"role": "user", "content": body.input}] if isinstance(body.input, str) else body.input
    messages = read_items(items, await referenced_replies(request, items))
    check_last_message(messages)
    if previous is None:
        return RunInput(api="openai", messages=messages)
    message = next_input(messages, answer_of(previous).text)
    # Even the newest response is named as a checkpoint, since a sibling may run before this one.
    return RunInput(api="openai", messages=[message], checkpoint=Checkpoint(previous.turn or 0))


def _add_instructions(run_input: RunInput, instructions: str, agent: Agent, previous: Run | None) -> None:
    """Add a response's instructions. A graph builds its own prompt, so it gets them as its first message."""
    if not agent.config.extensions.graph:
        run_input.instructions = instructions
    elif previous is None:
        run_input.messages.insert(0, {"role": "system", "content": instructions})
    elif instructions != (previous.response or {}).get("instructions"):
        raise unsupported(
            "a change of instructions for an agent written as code", "Start a new conversation."
        )


@router.post("/v1/responses")
async def create_response(request: ApiRequest, body: ResponseRequest) -> Response:
    check_format("text.format", body.text.format)
    if body.background and not body.store:
        raise invalid("A background response must be stored.")
    previous = None
    if body.previous_response_id:
        thread, previous = await find_response(request, body.previous_response_id)
    else:
        thread = body.new_thread(request.caller)
    agent = _agent(request, body.model, thread)
    echoed = agent.screen_for(request.caller).hide_secrets(body.model_dump(include=_ECHOED))
    run_input = await _run_input(request, body, previous)
    if body.instructions:
        _add_instructions(run_input, echoed["instructions"], agent, previous)
    if previous and not body.store:
        thread = await temporary_copy(request, thread, previous)
    new_thread = None if previous and body.store else thread
    new_run = Run(thread_id=thread.thread_id, assistant_id=agent.name, response=echoed)
    run = await submit_once(request, body, new_run, run_input, new_thread)
    is_repeat = run is not new_run
    if is_repeat:
        stored = await request.service.state.run(run.thread_id, run.run_id)
        if stored is None and body.store:
            raise already_run("Its response was deleted. To run it again, use a new key.")
        run = stored or run
    form = _ResponseFormat(run)
    headers = body.headers(run.thread_id)
    if not body.background:
        return await relay(request, run, form, headers, stream=body.stream, is_repeat=is_repeat)
    if body.stream:
        return stream_response(form, follow(request.service.state, run, deltas=True), headers)
    return json_response(form.current(), headers=headers)


@router.get(_RESPONSE)
async def get_response(
    request: ApiRequest,
    response_id: str,
    stream: bool = False,
    starting_after: int = -1,
    include: Annotated[list[str] | None, Query(alias="include[]")] = None,
    include_obfuscation: bool = False,
) -> Response:
    """Give a stored response, or with `stream` its events."""
    _, run = await find_response(request, response_id)
    form = _ResponseFormat(run, starting_after)
    headers = {"X-Deephost-Thread": run.thread_id}
    if stream:
        return stream_response(form, follow(request.service.state, run, deltas=True), headers)
    return json_response(form.current(), headers=headers)


@router.post(f"{_RESPONSE}/cancel")
async def cancel_response(request: ApiRequest, response_id: str) -> Response:
    """Cancel a response, and wait for it to end. One that has ended stays as it is."""
    _, run = await find_response(request, response_id)
    await request.canceller(run)()
    async for _batch in request.service.state.follow(run, None):
        pass
    _, run = await find_response(request, response_id)
    return json_response(_ResponseFormat(run).current())


@router.delete(_RESPONSE)
async def remove_response(request: ApiRequest, response_id: str) -> Response:
    await delete_response(request, *await find_response(request, response_id))
    return json_response({"id": response_id, "object": "response", "deleted": True})
