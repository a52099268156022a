"""Runs, through the real `langgraph-sdk`."""

import asyncio
import base64

import pytest
from langgraph_sdk.errors import ConflictError, NotFoundError, UnprocessableEntityError

from tests.server.support import ON_BOTH_STATES, new_thread, says, texts
from tests.support.model_server import Reply, call, hang
from tests.support.waiting import until

pytestmark = ON_BOTH_STATES

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
APPROVE = {"resume": {"decisions": [{"type": "approve"}]}}
ALL_MODES = ["values", "updates", "messages-tuple"]


def write(path, content="x"):
    return Reply(calls=[call("write_file", file_path=path, content=content)])


def delete(path="/seed.txt"):
    return Reply(calls=[call("delete", file_path=path)])


def data_of(parts, event):
    return [part.data for part in parts if part.event == event]


async def stream(client, thread, **arguments):
    return [part async for part in client.runs.stream(thread, "agent", stream_mode=ALL_MODES, **arguments)]


async def begin_hanging(client, thread, served, text="first"):
    served.will(reply := hang("partly"))
    run = await client.runs.create(thread, "agent", input=says(text), stream_mode=ALL_MODES)
    await until(lambda: served.requests and served.requests[-1].last == text)
    return run["run_id"], reply


async def test_a_stream_reports_each_step_in_each_mode(client, thread, served):
    todos = [{"content": "Write", "status": "in_progress"}]
    served.will(Reply(calls=[call("write_todos", todos=todos)]), Reply("All done.", reasoning="Easy."))
    parts = await stream(client, thread, input=says("Go.", id="mine"))

    assert (parts[0].event, parts[-1].event) == ("metadata", "end")
    values = data_of(parts, "values")
    assert list(dict.fromkeys(len(each["messages"]) for each in values)) == [1, 2, 3, 4]
    asked, called, answered, reply = values[-1]["messages"]
    assert (asked["id"], asked["type"], values[-1]["todos"]) == ("mine", "human", todos)
    assert answered["tool_call_id"] == called["tool_calls"][0]["id"]
    assert reply["additional_kwargs"] == {"reasoning_content": "Easy."}
    assert {"model": {"messages": [reply]}} in data_of(parts, "updates")
    chunks = [message for message, _ in data_of(parts, "messages")]
    assert "".join(chunk["content"] for chunk in chunks if chunk["id"] == reply["id"]) == "All done."
    assert chunks[0]["tool_call_chunks"][0]["name"] == "write_todos"
    assert (await client.threads.get_state(thread))["values"] == values[-1]
    assert (await client.runs.get(thread, parts[0].data["run_id"]))["status"] == "success"


async def test_a_subagents_events_come_under_its_name_if_asked_for(client, thread, served):
    task = Reply(calls=[call("task", subagent_type="helper", description="Look.")])
    served.will(*[task, Reply(calls=[call("ls", path="/")]), "Seen.", "Done."] * 2)
    parts = await stream(client, thread, input=says("Go."), stream_subgraphs=True)
    name = "|tools:" + data_of(parts, "values")[-1]["messages"][1]["tool_calls"][0]["id"]
    inner = data_of(parts, f"values{name}")[-1]
    assert [message["type"] for message in inner["messages"]] == ["human", "ai", "tool", "ai"]
    assert (texts(inner)[0], texts(inner)[-1]) == ("Look.", "Seen.")
    assert data_of(parts, f"messages{name}")[0][1]["lc_agent_name"] == "helper"
    assert not [part for part in await stream(client, thread, input=says("Again.")) if "|" in part.event]


@pytest.mark.parametrize(
    "block",
    [
        {"type": "image", "mimeType": "image/png", "data": PNG, "metadata": {"name": "dot.png"}},
        {"type": "image", "mime_type": "image/png", "base64": PNG},
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}},
    ],
)
async def test_an_image_reaches_the_model_and_comes_back(client, thread, served, block):
    served.will("A dot.")
    values = await client.runs.wait(thread, "agent", input=says([{"type": "text", "text": "What?"}, block]))
    assert PNG in str(served.requests[0].body)
    assert base64.b64decode(texts(values)[0][1]["data"]) == base64.b64decode(PNG)
    assert (await client.threads.get(thread))["values"] == values


async def test_an_approval_is_an_interrupt(client, thread, served, http):
    served.will(delete(), "Gone.")
    parts = await stream(client, thread, input=says("Tidy."))
    (interrupt,) = data_of(parts, "values")[-1]["__interrupt__"]
    assert data_of(parts, "updates")[-1] == {"__interrupt__": [interrupt]}
    assert interrupt["value"]["action_requests"][0]["args"] == {"file_path": "/seed.txt"}
    state = await client.threads.get_state(thread)
    assert state["tasks"][0]["interrupts"] == state["interrupts"] == [interrupt]
    assert (await client.runs.list(thread))[0]["status"] == "success"

    for wrong in ([], [{"type": "shrug"}]):
        with pytest.raises(Exception, match="approval_"):
            await client.runs.wait(thread, "agent", command={"resume": {"decisions": wrong}})
    assert (await client.threads.get(thread))["status"] == "interrupted"

    by_id = {"resume": {interrupt["id"]: APPROVE["resume"]}}
    values = await client.runs.wait(thread, "agent", input={}, command=by_id, checkpoint=state["checkpoint"])
    assert texts(values)[-1] == "Gone."
    assert (await http.get(f"/threads/{thread}/files/seed.txt")).status_code == 404
    with pytest.raises(ConflictError):
        await client.runs.create(thread, "agent", command=APPROVE)


async def test_a_repeated_approval_does_not_approve_the_next_call(client, thread, served, http):
    served.will(delete(), second := delete("/keys.env"))
    second.gate = hang().gate
    await client.runs.wait(thread, "agent", input=says("Tidy."))
    runs = [await client.runs.create(thread, "agent", command=APPROVE) for _ in range(2)]
    second.gate.set()
    assert (await client.runs.join(thread, runs[1]["run_id"]))["__error__"]["error"] == "conflict"
    assert (await client.threads.get(thread))["status"] == "interrupted"
    assert (await http.get(f"/threads/{thread}/files/keys.env")).status_code == 200


async def test_an_interrupt_is_dropped_by_a_command_or_a_new_message(client, thread, served, http):
    served.will(delete(), delete(), "Kept.")
    await client.runs.wait(thread, "agent", input=says("Tidy."))
    assert "__interrupt__" not in await client.runs.wait(thread, "agent", command={"goto": "__end__"})
    assert (await client.threads.get(thread))["status"] == "idle"
    waiting = await client.runs.wait(thread, "agent", input=says("Tidy after all."))
    filler = {
        "type": "tool",
        "tool_call_id": waiting["messages"][-1]["tool_calls"][0]["id"],
        "content": "Fine.",
    }
    values = await client.runs.wait(thread, "agent", input={"messages": [filler, *says("No.")["messages"]]})
    assert texts(values)[-2:] == ["No.", "Kept."]
    assert (await http.get(f"/threads/{thread}/files/seed.txt")).status_code == 200


async def test_runs_queue_in_order_unless_rejected(client, thread, served):
    first, reply = await begin_hanging(client, thread, served)
    served.will("two", "three")
    runs = [await client.runs.create(thread, "agent", input=says(text)) for text in ("2", "dropped", "3")]
    with pytest.raises(ConflictError):
        await client.runs.create(thread, "agent", input=says("4"), multitask_strategy="reject")
    await client.runs.cancel(thread, runs[1]["run_id"], wait=True)
    busy = await client.threads.get(thread)
    assert (busy["status"], texts(busy["values"])) == ("busy", ["first"])
    reply.gate.set()
    assert texts(await client.runs.join(thread, runs[2]["run_id"])) == [
        "first",
        "partly",
        "2",
        "two",
        "3",
        "three",
    ]
    assert texts(await client.runs.join(thread, first)) == ["first", "partly"]
    assert [run["status"] for run in await client.runs.list(thread)] == [
        "success",
        "interrupted",
        *["success"] * 2,
    ]


async def test_interrupt_keeps_an_input_whose_host_was_still_starting(client, thread):
    first = await client.runs.create(thread, "echo", input=says("first"))
    while (await client.runs.get(thread, first["run_id"]))["status"] == "pending":
        await asyncio.sleep(0.01)
    values = await client.runs.wait(thread, "echo", input=says("second"), multitask_strategy="interrupt")
    assert [message["content"] for message in values["messages"] if message["type"] == "human"] == [
        "first",
        "second",
    ]


async def test_rollback_removes_the_run_its_input_and_its_files(client, thread, served, http):
    served.will(write("/draft.txt"), hang(), "Fresh.")
    first = await client.runs.create(thread, "agent", input=says("first"))
    await until(lambda: len(served.requests) == 2)
    values = await client.runs.wait(thread, "agent", input=says("second"), multitask_strategy="rollback")
    assert texts(values) == ["second", "Fresh."]
    assert (await http.get(f"/threads/{thread}/files/draft.txt")).status_code == 404
    with pytest.raises(NotFoundError):
        await client.runs.get(thread, first["run_id"])


async def test_a_client_that_leaves_cancels_only_if_it_said_so(client, thread, served, http):
    run, _ = await begin_hanging(client, thread, served)
    path = f"/threads/{thread}/runs/{run}/stream"
    async with http.stream("GET", path):
        pass
    assert (await client.runs.get(thread, run))["status"] == "running"
    async with http.stream("GET", path, params={"cancel_on_disconnect": "1"}):
        pass
    assert texts(await client.runs.join(thread, run))[0] == "first"
    assert (await client.runs.get(thread, run))["status"] == "interrupted"


async def test_a_reconnect_gets_what_it_missed(client, thread, served):
    run, reply = await begin_hanging(client, thread, served)
    seen = []
    async for part in client.runs.join_stream(thread, run, last_event_id="-1"):
        seen.append(part)
        if part.event == "messages":
            break
    reply.gate.set()
    seen += [part async for part in client.runs.join_stream(thread, run, last_event_id=seen[-1].id)]
    assert seen == [part async for part in client.runs.join_stream(thread, run, last_event_id="-1")]
    assert [part.event async for part in client.runs.join_stream(thread, run)] == ["end"]


async def test_edit_and_regenerate_go_back_with_the_files(client, thread, served, http):
    served.will("one", write("/two.txt"), "two", "two again", "edited", "three")
    await client.runs.wait(thread, "agent", input=says("1"))
    await client.runs.wait(thread, "agent", input=says("2", id="second"))
    end, asked, before, *_, start = history = await client.threads.get_history(thread)
    assert [len(state["values"]["messages"]) for state in history] == [6, 3, 2, 1, 0]
    assert (end["parent_checkpoint"], start["parent_checkpoint"]) == (asked["checkpoint"], None)
    assert await client.threads.get_history(thread, before=asked["checkpoint"], limit=1) == [before]

    values = await client.runs.wait(thread, "agent", checkpoint=asked["checkpoint"])
    assert (texts(values), values["messages"][2]["id"]) == (["1", "one", "2", "two again"], "second")
    assert (await http.get(f"/threads/{thread}/files/two.txt")).status_code == 404
    await client.runs.wait(thread, "agent", input=says("two"), checkpoint=before["checkpoint"])
    newest = (await client.threads.get_state(thread))["checkpoint"]
    values = await client.runs.wait(thread, "agent", input=says("3"), checkpoint=newest)
    assert texts(values) == ["1", "one", "two", "edited", "3", "three"]
    never = {"checkpoint_id": end["checkpoint_id"].replace("00000002", "00000009")}
    with pytest.raises(Exception, match="not_found"):
        await client.runs.wait(thread, "agent", input=says("4"), checkpoint=never)


async def test_a_failed_run_names_its_error(client, thread, served):
    served.will(Reply("No such model.", status=404), "Better.")
    parts = await stream(client, thread, input=says("Go."))
    assert (parts[-1].event, parts[-1].data["error"][:6]) == ("error", "model_")
    assert (await client.threads.get(thread))["status"] == "error"
    assert texts(await client.runs.wait(thread, "agent", input=says("Again.")))[-1] == "Better."


async def test_a_recursion_limit_ends_the_run(client, thread, served):
    served.will(call("task", subagent_type="helper", description="Look."))
    served.otherwise = hang()
    with pytest.raises(Exception, match="GraphRecursionError"):
        await client.runs.wait(thread, "agent", input=says("Go."), config={"recursion_limit": 1})


async def test_a_first_run_may_bring_a_history(client):
    earlier = [("user", "I am Ada."), {"type": "ai", "content": "Hello."}, "Who am I?"]
    values = await client.runs.wait(None, "echo", input={"messages": earlier})
    assert texts(values) == ["I am Ada.", "Hello.", "Who am I?", "You said: Who am I?"]


async def test_more_threads_than_hosts_all_get_their_turn(client):
    threads = [await new_thread(client) for _ in range(7)]
    results = await asyncio.gather(*(client.runs.wait(each, "echo", input=says(each)) for each in threads))
    assert [texts(values)[-1] for values in results] == [f"You said: {each}" for each in threads]


@pytest.mark.parametrize(
    ("named", "arguments"),
    [
        ("--webhook-host", {"webhook": "http://127.0.0.1:9/"}),
        ("after_seconds", {"after_seconds": -1}),
        ("pictures", {"stream_mode": "pictures"}),
        ("must be text", {"input": {**says("Hi."), "files": {"/a": 1}}}),
        ("command.goto", {"input": None, "command": {"goto": "tools"}}),
        ("URL or path", {"input": says([{"type": "image_url", "image_url": "http://127.0.0.1:9/a.png"}])}),
        ("URL or path", {"input": says([{"type": "file", "url": "/notes.txt"}])}),
        ("base64", {"input": says([{"type": "image", "base64": "%%"}])}),
        ("an input or a command", {"command": {"goto": "__end__"}}),
    ],
)
async def test_what_is_not_honoured_is_refused_by_name(client, thread, named, arguments):
    with pytest.raises(UnprocessableEntityError, match=named):
        await client.runs.create(thread, "echo", **{"input": says("Hi."), **arguments})
    assert await client.runs.list(thread) == []
