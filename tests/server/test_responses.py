"""`/v1/responses`, through the `openai` client and LangChain's."""

import asyncio
import base64
import uuid

import openai
import pytest
from langchain_openai import ChatOpenAI
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from tests.server.support import ON_BOTH_STATES, Server
from tests.support.configs import KEY
from tests.support.model_server import Reply, call, hang
from tests.support.waiting import until

pytestmark = pytest.mark.slow

LOOKING = Reply("Looking.", calls=[call("ls", path="/")])
NO_EFFECT = {
    "parallel_tool_calls": True,
    "prompt_cache_key": "k",
    "safety_identifier": "s",
    "service_tier": "auto",
}


@pytest.fixture
def api(http):
    return openai.AsyncOpenAI(base_url=f"{http.base_url}/v1", api_key="unused", http_client=http)


def said(request):
    """What the model was sent, after the system prompt."""
    return [message["content"] for message in request.body["messages"][1:]]


def prompt(request):
    return str(request.body["messages"][0]["content"])


def write(name):
    return Reply(calls=[call("write_file", file_path=f"/{name}", content=name)])


@ON_BOTH_STATES
async def test_a_response_is_stored_until_it_is_deleted(api, served, http):
    served.will(LOOKING, "Found it.")
    raw = await api.responses.with_raw_response.create(
        model="agent", input="Look.", instructions=f"Use {KEY}.", metadata={"a": "b"}, top_p=1, **NO_EFFECT
    )
    first = Response.model_validate_json(raw.content)
    assert (first.status, first.output_text, first.metadata) == ("completed", "Found it.", {"a": "b"})
    assert first.usage.total_tokens and raw.headers["x-deephost-ignored"] == "top_p" and KEY not in raw.text
    assert (await api.responses.with_raw_response.retrieve(first.id)).content == raw.content

    second = await api.responses.create(input="More.", previous_response_id=first.id)
    thread = f"/threads/{raw.headers['x-deephost-thread']}"
    for response, status in ((first, 200), (second, 404)):
        await api.responses.delete(response.id)
        assert (await http.get(thread)).status_code == status
        with pytest.raises(openai.NotFoundError):
            await api.responses.retrieve(response.id)


@ON_BOTH_STATES
async def test_a_stream_has_every_reply_and_ends_with_the_answer(api, served):
    served.will(LOOKING, Reply("Found it.", reasoning="Hm."))
    async with api.responses.stream(model="agent", input="Look.") as stream:
        events = [event async for event in stream]
        final = await stream.get_final_response()
    text = "".join(event.delta for event in events if event.type == "response.output_text.delta")
    assert (text, final.output_text) == ("Looking.\n\nFound it.", "Found it.")
    items = [event.item for event in events if event.type == "response.output_item.done"]
    assert sorted(item.type for item in items) == ["message", "message", "reasoning"]
    assert items[-1].id == final.output[0].id == (await api.responses.retrieve(final.id)).output[0].id

    rest = [event async for event in await api.responses.retrieve(final.id, stream=True, starting_after=2)]
    assert [event.sequence_number for event in rest] == list(range(3, len(events)))
    for event in rest:
        TypeAdapter(ResponseStreamEvent).validate_python(event.to_dict())


@ON_BOTH_STATES
async def test_children_of_one_response_have_only_their_own_past(api, served, http):
    served.will(write("root"), "Root.", write("one"), "One.", write("two"), "Two.")
    raw = await api.responses.with_raw_response.create(model="agent", input="Begin.", instructions="Rhyme.")
    root = Response.model_validate_json(raw.content)
    children = await asyncio.gather(
        *(api.responses.create(model="agent", input="Go on.", previous_response_id=root.id) for _ in "12")
    )
    assert ["Rhyme." in prompt(request) for request in served.requests] == [True] * 2 + [False] * 4
    assert said(served.requests[2]) == said(served.requests[4])
    for child in sorted(children, key=lambda child: child.output_text):
        await api.responses.create(input="End.", previous_response_id=child.id, instructions="Shout.")
        past = said(served.requests[-1])
        assert {"Root.", "One.", "Two."}.intersection(past) == {"Root.", child.output_text}
        assert "Shout." in prompt(served.requests[-1])
        files = (await http.get(f"/threads/{raw.headers['x-deephost-thread']}/files")).text
        assert [name for name in ("root", "one", "two") if f'"{name}"' in files] == [
            "root",
            child.output_text[:3].lower(),
        ]


@ON_BOTH_STATES
async def test_a_response_that_is_not_stored_leaves_no_trace_in_the_thread(api, served, http):
    served.will(write("root"), "Root.", call("ls", path="/"), write("aside"), "Aside.", "Next.")
    raw = await api.responses.with_raw_response.create(model="agent", input="Begin.")
    root, thread = raw.parse(), f"/threads/{raw.headers['x-deephost-thread']}"
    aside = await api.responses.create(input="Unstored.", previous_response_id=root.id, store=False)
    assert aside.output_text == "Aside." and "Root." in said(served.requests[-1])
    assert "/root" in served.requests[3].last
    assert "Unstored." not in (await http.get(f"{thread}/history")).text
    assert len((await http.get(f"{thread}/runs")).json()) == 1
    assert (await http.get(f"{thread}/files/aside")).status_code == 404

    await api.responses.create(input="Go on.", previous_response_id=root.id)
    with pytest.raises(openai.ConflictError, match="store=False"):
        await api.responses.create(input="Unstored.", previous_response_id=root.id, store=False)


async def test_a_thread_with_a_cron_outlasts_its_last_response(api, client):
    raw = await api.responses.with_raw_response.create(model="echo", input="Begin.")
    thread = raw.headers["x-deephost-thread"]
    await client.crons.create_for_thread(thread, "echo", schedule="0 9 1 1 *", enabled=False)
    await api.responses.delete(raw.parse().id)
    assert await client.crons.count(thread_id=thread) == 1
    await client.threads.delete(thread)


async def test_a_child_has_no_file_of_a_sibling_that_failed(api, served, http):
    served.will("Root.", write("stray"), Reply("No such model.", status=404))
    root = await api.responses.create(model="agent", input="Begin.")
    with pytest.raises(openai.InternalServerError) as failed:
        await api.responses.create(input="Fail.", previous_response_id=root.id)
    file = f"/threads/{failed.value.response.headers['x-deephost-thread']}/files/stray"
    assert (await http.get(file)).status_code == 200
    await api.responses.create(input="Go on.", previous_response_id=root.id)
    assert (await http.get(file)).status_code == 404


async def test_a_reply_is_taken_back_in_any_form(api, served):
    served.otherwise = "Hi."
    hello, again = ({"role": "user", "content": text, "id": 7, "mine": 1} for text in ("Hello.", "Again."))
    first = await api.responses.create(model="agent", input=[hello])
    reference = {"type": "item_reference", "id": first.output[0].id}
    thought = {"type": "reasoning", "id": "rs_1", "summary": []}
    for fields in (
        {"input": [hello, thought, *first.output, again], "store": False},
        {"input": [hello, reference, again], "store": False},
        {"input": [hello, *first.output, again], "previous_response_id": first.id, "store": False},
    ):
        unstored = await api.responses.create(model="agent", **fields)
        assert said(served.requests[-1]) == ["Hello.", "Hi.", "Again."]
        with pytest.raises(openai.NotFoundError):
            await api.responses.retrieve(unstored.id)


async def test_a_completion_takes_what_changes_no_answer(api, served):
    hello = {"role": "user", "content": "Hello.", "id": 7, "mine": 1}
    ask = {"model": "agent", "modalities": ["text"], "verbosity": "low", **NO_EFFECT}
    reply = (await api.chat.completions.create(messages=[hello], **ask)).choices[0].message
    await api.chat.completions.create(messages=[hello, {**reply.model_dump(), "id": 7}, hello], **ask)
    assert said(served.requests[-1]) == ["Hello.", "Unplanned.", "Hello."]


async def test_files_and_earlier_calls_reach_the_model(api, served):
    png = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(16)).decode()
    parts = [
        {"type": "input_text", "text": "See."},
        {"type": "input_image", "image_url": f"data:image/png;base64,{png}", "detail": "auto"},
        {"type": "input_file", "filename": "a.txt", "file_data": "data:text/plain;base64,bm90ZWQ="},
    ]
    earlier = [
        {"role": "user", "content": "Time?"},
        {"type": "function_call", "call_id": "c1", "name": "clock", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c1", "output": "Noon."},
    ]
    await api.responses.create(model="agent", input=[*earlier, {"role": "user", "content": parts}])
    assert all(text in str(said(served.requests[0])) for text in ("Noon.", "See.", png, "noted"))


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"tools": [{"type": "web_search"}]}, "'tools'"),
        ({"text": {"format": {"type": "json_object"}}}, "text.format"),
        ({"input": [{"type": "computer_call"}]}, "computer_call"),
        ({"input": [{"role": "user", "content": [{"type": "input_file", "file_id": "f"}]}]}, "base64"),
        ({"input": []}, "the user's"),
        ({"model": None}, "agent, echo"),
        ({"background": True, "store": False}, "must be stored"),
    ],
)
async def test_what_cannot_be_honoured_is_refused_by_name(api, fields, named):
    with pytest.raises(openai.UnprocessableEntityError, match=named):
        await api.responses.create(**{"model": "echo", "input": "Hi.", **fields})


async def test_a_failure_is_raised_before_or_within_a_stream(api, served):
    refusal = Reply("No such model.", status=404)
    served.will(refusal, LOOKING, refusal)
    with pytest.raises(openai.InternalServerError, match="No such model"):
        await api.responses.create(model="agent", input="Fail.", stream=True)
    stream = await api.responses.create(model="agent", input="Fail later.", stream=True)
    created = await anext(stream)
    with pytest.raises(openai.APIError, match="No such model"):
        [event async for event in stream]
    failed = Response.model_validate((await api.responses.retrieve(created.response.id)).to_dict())
    assert failed.status == "failed" and "No such model" in failed.error.message
    with pytest.raises(openai.ConflictError, match="the one before"):
        await api.with_options(max_retries=0).responses.create(input="On.", previous_response_id=failed.id)


@ON_BOTH_STATES
async def test_a_background_response_can_be_cancelled(api, served):
    served.will(hang())
    response = await api.responses.create(model="agent", input="Wait.", background=True)
    await until(lambda: served.requests, 60)
    assert (response.status, (await api.responses.retrieve(response.id)).status) == ("queued", "in_progress")
    assert (await api.responses.cancel(response.id)).status == "cancelled"


@ON_BOTH_STATES
async def test_a_retry_runs_no_tool_again(api, served):
    served.will("Ready.", write("mail"), "Sent.")
    ask = {
        "input": "Send.",
        "previous_response_id": (await api.responses.create(model="agent", input="a")).id,
    }
    key = {"Idempotency-Key": str(uuid.uuid4())}
    first, again = [await api.responses.create(**ask, extra_headers=key) for _ in range(2)]
    assert first == again and len(served.requests) == 3
    await api.responses.create(**ask)
    with pytest.raises(openai.ConflictError, match="tools may have run"):
        await api.responses.create(**ask, extra_headers={"x-stainless-retry-count": "1"})


GRAPH = """
from langgraph.graph import START, MessagesState, StateGraph

def reply(state):
    return {"messages": [("ai", " ".join(message.text for message in state["messages"] if message.type != "ai"))]}

graph = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply").compile()
"""


async def test_a_graph_gets_instructions_as_its_first_message(tmp_path):
    (tmp_path / "own.py").write_text(GRAPH)
    with Server(tmp_path, [{"metadata": {"name": "own"}, "extensions": {"graph": "own:graph"}}]) as server:
        async with openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key="unused") as api:
            first = await api.responses.create(input="a", instructions="Rhyme.")
            more = {"input": "b", "previous_response_id": first.id}
            assert (await api.responses.create(**more, instructions="Rhyme.")).output_text == "Rhyme. a b"
            with pytest.raises(openai.UnprocessableEntityError, match="change of instructions"):
                await api.responses.create(**more, instructions="Shout.")


@pytest.mark.parametrize("chained", [False, True])
async def test_langchain_holds_a_conversation(server, served, chained):
    options = {"use_responses_api": True, "use_previous_response_id": chained}
    chat = ChatOpenAI(model="agent", base_url=f"{server.url}/v1", api_key="unused", **options)
    served.will("One.", "Two.")
    first = await chat.ainvoke("a")
    chunks = [chunk async for chunk in chat.astream([("user", "a"), first, ("user", "b")])]
    assert (first.text, "".join(chunk.text for chunk in chunks)) == ("One.", "Two.")
    assert said(served.requests[-1]) == ["a", "One.", "b"]
