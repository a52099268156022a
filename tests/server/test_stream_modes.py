"""LangGraph's stream modes, for a config's agent and for a user's graph."""

import json

from tests.server.support import ON_BOTH_STATES, says, texts
from tests.support.configs import KEY
from tests.support.model_server import Reply, call

pytestmark = ON_BOTH_STATES


async def stream(client, thread, modes, agent="agent", text="Go.", **more):
    return [
        part async for part in client.runs.stream(thread, agent, input=says(text), stream_mode=modes, **more)
    ]


def data_of(parts, event):
    return [part.data for part in parts if part.event == event]


async def test_messages_come_as_they_grow_and_then_whole(client, thread, served):
    served.will(call("ls", path="/"), "One two three.")
    parts = await stream(client, thread, "messages")
    whole = [message for (message,) in data_of(parts, "messages/complete")]
    assert whole == (await client.threads.get_state(thread))["values"]["messages"][1:]
    partial = [message["content"] for (message,) in data_of(parts, "messages/partial")]
    assert len(partial) > 1 and all("One two three.".startswith(text) for text in partial)
    about = {key: value for each in data_of(parts, "messages/metadata") for key, value in each.items()}
    assert [about[each["id"]]["metadata"]["langgraph_node"] for each in whole] == ["model", "tools", "model"]


async def test_a_tool_reports_its_start_and_its_whole_result(client, thread, served):
    served.will(call("write_file", file_path="/long", content="line\n" * 90 + "x" * 3000))
    served.will(call("read_file", file_path="/long"), call("nothing"), "Done.")
    _, _, started, ended, _, failed = data_of(await stream(client, thread, "tools"), "tools")
    assert (started["event"], started["name"]) == ("on_tool_start", "read_file")
    assert (ended["event"], ended["toolCallId"]) == ("on_tool_end", started["toolCallId"])
    assert ended["output"] == (await client.threads.get_state(thread))["values"]["messages"][4]
    assert failed["event"] == "on_tool_error"


async def test_tasks_and_checkpoints_have_ids_that_the_server_takes(client, thread, served):
    served.will("Hello.", call("delete", file_path="/seed.txt"))
    await client.runs.wait(thread, "agent", input=says("Hi."))
    parts = await stream(client, thread, ["tasks", "checkpoints", "debug"])
    history = await client.threads.get_history(thread)
    checkpoints = data_of(parts, "checkpoints")
    for sent, stored in zip(checkpoints, history[1::-1], strict=True):
        for key in ("checkpoint", "parent_checkpoint", "values", "next"):
            assert sent[key] == stored[key]
    tasks = data_of(parts, "tasks")
    start, result = (task for task in tasks if task["name"] == "model")
    assert texts(start["input"])[-1] == "Go."
    assert result["result"]["messages"] == history[0]["values"]["messages"][-1:]
    assert tasks[-1]["interrupts"] == history[0]["interrupts"] != []
    debug = data_of(parts, "debug")
    assert [each["payload"] for each in debug if each["type"] == "checkpoint"] == checkpoints
    assert [each["payload"] for each in debug if each["type"] != "checkpoint"] == tasks


async def test_events_are_langchains_own_without_secrets(client, thread, served):
    served.will(call("read_file", file_path="/keys.env"), f"It is {KEY}, I think.")
    parts = await stream(client, thread, ["events", "values", "tasks", "messages"])
    events = data_of(parts, "events")
    assert (events[0]["event"], events[-1]["event"]) == ("on_chain_start", "on_chain_end")
    assert events[0]["metadata"]["thread_id"] == thread
    assert [each["name"] for each in events if each["event"] == "on_tool_end"] == ["read_file"]
    pieces = [each["data"]["chunk"]["content"] for each in events if each["event"] == "on_chat_model_stream"]
    assert "".join(pieces) == texts(data_of(parts, "values")[-1])[-1] == "It is [redacted], I think."
    assert KEY not in json.dumps(parts)


async def test_no_character_splits_an_event(http, thread, served):
    text = "a\u2028b\u2029c\x85d"
    served.will(Reply(text))
    body = {"assistant_id": "agent", "input": says("Go."), "stream_mode": ["values", "messages-tuple"]}
    async with http.stream("POST", f"/threads/{thread}/runs/stream", json=body) as response:
        data = [json.loads(line[6:]) async for line in response.aiter_lines() if line.startswith("data: ")]
    assert texts(data[-2])[-1] == text
