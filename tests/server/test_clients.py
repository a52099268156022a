"""`RemoteGraph`, the `openai` client, and a deephost whose remote subagent is the server."""

import re
import uuid

import openai
import pytest
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.pregel.remote import RemoteGraph
from langgraph.types import Command

from tests.server.support import says, texts
from tests.support.configs import deepagents, tool_results
from tests.support.model_server import Reply, call
from tests.support.ports import free_port

pytestmark = pytest.mark.slow

HELLO = [{"role": "user", "content": "Hello."}]


@pytest.fixture
async def chat(server):
    async with openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key="unused") as chat:
        yield chat


async def test_remote_graph_streams_pauses_and_resumes(client, served):
    served.will(Reply(calls=[call("delete", file_path="/seed.txt")]), "It is gone.")
    graph, config = RemoteGraph("agent", client=client), {"configurable": {"thread_id": str(uuid.uuid4())}}
    assert "__interrupt__" in await graph.ainvoke(says("Tidy."), config)
    assert (await graph.aget_state(config)).interrupts[0].value["action_requests"][0]["name"] == "delete"
    resume = Command(resume={"decisions": [{"type": "approve"}]})
    chunks = [chunk async for chunk, _ in graph.astream(resume, config, stream_mode="messages")]
    assert "".join(chunk["content"] for chunk in chunks if chunk["type"] != "tool") == "It is gone."
    assert [len(state.values["messages"]) async for state in graph.aget_state_history(config)] == [4, 2, 1, 0]


async def test_remote_graph_is_a_node_of_another_graph(client):
    graph = StateGraph(MessagesState).add_node("remote", RemoteGraph("echo", client=client))
    graph, config = (
        graph.add_edge(START, "remote").compile(),
        {"configurable": {"thread_id": str(uuid.uuid4())}},
    )
    first = await graph.ainvoke(says("One."), config)
    second = await graph.ainvoke({"messages": [*first["messages"], ("user", "Two.")]}, config)
    assert [message.content for message in second["messages"]] == [
        "One.",
        "You said: One.",
        "Two.",
        "You said: Two.",
    ]


async def test_a_deephost_gives_tasks_to_the_server(fabric, config, model, server, client):
    remote = {"name": "far", "description": "Echoes.", "graph_id": "echo", "url": server.url}
    async with fabric.start_runtime({**config, "harness": deepagents(subagents=[remote])}) as runtime:

        async def use(tool, **args):
            model.will(Reply(calls=[call(tool, **args)]), "Done.")
            return tool_results(await runtime.invoke(input="Go on."))[-1]

        task = re.search(
            r"task_id: (\S+)", await use("start_async_task", description="Ping.", subagent_type="far")
        )[1]
        for said in ("Ping.", "Pong."):
            await client.runs.join(task, (await client.runs.list(task))[0]["run_id"])
            assert f"You said: {said}" in await use("check_async_task", task_id=task)
            assert "Failed" not in await use("update_async_task", task_id=task, message="Pong.")
        assert "Failed" not in await use("cancel_async_task", task_id=task)


@pytest.mark.parametrize("outage", ["server", "model", "model, noticed between calls", None])
async def test_a_remote_subagents_outage_leaves_a_task_unscored(
    fabric, config, model, server, served, outage
):
    def reply(request):
        started = re.search(r"(?:task|thread)_id\W+([\w-]{36})", request.last)
        if request.last == "Go.":
            return call("start_async_task", description="Ping.", subagent_type="far")
        is_running = started and re.search("Launched|pending|running", request.last)
        if outage == "model, noticed between calls":
            return "Done." if "NOTIFICATION" in request.last else call("ls", path="/")
        return call("check_async_task", task_id=started[1]) if is_running else "Done."

    model.otherwise = reply
    served.will(Reply("no key", status=401) if outage and "model" in outage else "Pong.")
    url = f"http://127.0.0.1:{free_port()}" if outage == "server" else server.url
    remote = {"name": "far", "description": "Far.", "graph_id": "agent", "url": url}
    config["harness"] = deepagents(subagents=[remote])
    config["runtime"] |= {"max_turns": 1000, "loop_detection": {"enabled": False}}
    (result,) = [result async for result in fabric.batch(config, [{"id": 0, "input": "Go."}], max_retries=0)]
    code = result.error and result.error.code
    assert (result.reward, code) == ((None, "subagent_unavailable") if outage else (1, None))


async def test_an_agent_answers_as_a_model(chat, served, server, fabric):
    assert [model.id async for model in chat.models.list()] == ["agent", "echo"]
    usage = {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 12}
    served.will(Reply("Looking.", calls=[call("ls", path="/")], usage=usage), Reply("Ada.", usage=usage))
    earlier = [{"role": "system", "content": "Be brief."}, *HELLO, {"role": "assistant", "content": "Hi."}]
    messages = [*earlier, {"role": "user", "content": "Who?"}]
    before = {info.runtime_id for info in await fabric.list_runtimes(server.configs[0])}
    raw = await chat.chat.completions.with_raw_response.create(
        model="agent", messages=messages, temperature=0
    )
    answer = openai.types.chat.ChatCompletion.model_validate_json(raw.content)
    assert (answer.choices[0].message.content, answer.choices[0].finish_reason) == ("Ada.", "stop")
    assert (answer.usage.total_tokens, raw.headers["x-deephost-ignored"]) == (24, "temperature")
    assert "Be brief." in str(served.requests[0].body)
    while {info.runtime_id for info in await fabric.list_runtimes(server.configs[0])} - before:
        pass  # Nothing is kept of it.


async def test_a_completion_streams_and_can_be_stored(chat, served, client):
    served.will(Reply("Looking.", calls=[call("ls", path="/")]), "Found it.")
    mark = {"case": uuid.uuid4().hex}
    options = {"stream_options": {"include_usage": True}, "store": True, "metadata": mark}
    async with chat.chat.completions.stream(model="agent", messages=HELLO, **options) as stream:
        answer = await stream.get_final_completion()
    assert answer.choices[0].message.content == "Looking.\n\nFound it."
    assert answer.usage.total_tokens > 0
    (thread,) = await client.threads.search(metadata=mark)
    assert texts(thread["values"])[-1] == "Found it."


@pytest.mark.parametrize("stream", [False, True])
async def test_a_failed_completion_is_an_error_that_is_not_repeated(chat, served, stream):
    served.will(Reply("No such model.", status=404), Reply(calls=[call("delete", file_path="/seed.txt")]))
    with pytest.raises(openai.InternalServerError, match="No such model"):
        await chat.chat.completions.create(model="agent", messages=HELLO, stream=stream)
    with pytest.raises(openai.ConflictError, match="approval for delete"):
        await chat.chat.completions.create(model="agent", messages=HELLO, stream=stream)
    assert len(served.requests) == 2


async def test_a_completion_that_cannot_be_honoured_is_refused(chat):
    with pytest.raises(openai.NotFoundError, match="agent, echo"):
        await chat.chat.completions.create(model="gpt", messages=HELLO)
    with pytest.raises(openai.UnprocessableEntityError, match="'tools'"):
        tools = [{"type": "function", "function": {"name": "mine"}}]
        await chat.chat.completions.create(model="echo", messages=HELLO, tools=tools)
    with pytest.raises(openai.BadRequestError, match="role"):
        await chat.chat.completions.create(model="echo", messages=[{"role": "king", "content": ""}, *HELLO])
