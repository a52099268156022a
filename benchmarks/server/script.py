"""One client's script. Each part uses a server through LangGraph's Python SDK, and yields what it saw."""

import asyncio
import json
import uuid

from httpx import HTTPStatusError

from benchmarks.server.servers import AGENT
from tests.server.support import new_thread, says
from tests.support.model_server import Reply, call, hang
from tests.support.waiting import until

INTERRUPT_ON = {"edit_file": True}
_EDIT = call("edit_file", file_path="/missing.txt", old_string="a", new_string="b")
_PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def _talk(values):
    return [f"{message['type']}: {str(message['content'])[:24]}" for message in values.get("messages", [])]


async def _outcome(request, show=lambda answer: "accepted"):
    try:
        return show(await request)
    except HTTPStatusError as error:
        return error.response.status_code


async def _parts(stream):
    return [part async for part in stream]


def _names(parts):
    """Without the ids in a subagent's namespace."""
    return list(dict.fromkeys(part.event.partition(":")[0] for part in parts))


async def _running(client, model, thread):
    """A run whose model has been asked, and does not finish its answer until the gate is set."""
    asked = len(model.requests)
    model.will(reply := hang("Slowly"))
    run = await client.runs.create(thread, AGENT, input=says("First."))
    while len(model.requests) == asked:
        await asyncio.sleep(0.05)
    return run["run_id"], reply.gate


async def assistants(client, model):
    (found,) = await client.assistants.search(graph_id=AGENT, metadata={"created_by": "system"})
    yield "fields", set(found)
    yield "its id is its name", found["assistant_id"] == AGENT
    yield "get by name", await _outcome(client.assistants.get(AGENT))
    yield "graph", await _outcome(client.assistants.get_graph(found["assistant_id"]))
    yield "schemas", await _outcome(client.assistants.get_schemas(found["assistant_id"]))
    yield "create", await _outcome(client.assistants.create(AGENT))
    yield "run an unknown one", await _outcome(client.runs.wait(None, "unknown", input=says("Hi.")))


async def threads(client, model):
    new = await client.threads.create(metadata={"topic": "tea"})
    thread = new["thread_id"]
    yield "fields", set(new)
    state = await client.threads.get_state(thread)
    yield "empty state", {name: state[name] for name in ("values", "next", "tasks")}
    yield "empty state has a checkpoint", bool(state["checkpoint"] and state["checkpoint"]["checkpoint_id"])
    yield "empty history", await client.threads.get_history(thread)
    yield "create again", await _outcome(client.threads.create(thread_id=thread))
    yield "an id that is no UUID", await _outcome(client.threads.get("one"))
    yield "update", (await client.threads.update(thread, metadata={"cups": 2}))["metadata"]
    await client.runs.wait(thread, AGENT, input=says("Hi."))
    (found,) = await client.threads.search(metadata={"topic": "tea", "graph_id": AGENT}, status="idle")
    yield "search", _talk(found["values"])
    yield "fields after a run", set(found)
    yield "copy", await _outcome(client.threads.copy(thread))
    yield "update the state", await _outcome(client.threads.update_state(thread, says("More.")))
    await client.threads.delete(thread)
    yield "get after delete", await _outcome(client.threads.get(thread))
    yield "store", await _outcome(client.store.put_item(["notes"], "one", {}))


async def a_turn(client, model):
    thread, modes = await new_thread(client), ["values", "updates", "messages-tuple"]
    model.will(call("ls", path="/"), "Nothing is there.")
    parts = await _parts(client.runs.stream(thread, AGENT, input=says("Look.", id="mine"), stream_mode=modes))
    data = {name: [part.data for part in parts if part.event == name] for name in _names(parts)}
    yield "events", set(data)
    yield "messages in each values", [len(values["messages"]) for values in data["values"]]
    yield "values", set(data["values"][-1])
    yield "nodes", [node for update in data["updates"] for node in update]
    yield "text", "".join(piece["content"] for piece, _ in data["messages"] if piece["type"] != "tool")
    yield "fields of a piece", set(data["messages"][0][0])
    yield "metadata of a piece", set(data["messages"][0][1])
    messages = data["values"][-1]["messages"]
    yield "the client's id", messages[0]["id"]
    yield (
        "pieces have their message's id",
        {piece["id"] for piece, _ in data["messages"]} == {message["id"] for message in messages[1:]},
    )
    for message in messages[:3]:
        yield f"fields of {message['type']}", set(message)
    history = await client.threads.get_history(thread, limit=50)
    yield "history", [(len(state["values"].get("messages", [])), *state["next"]) for state in history]
    yield "fields of a state", set(history[0])
    (run,) = await client.runs.list(thread)
    yield "fields of a run", set(run)
    yield "join later", _talk(await client.runs.join(thread, run["run_id"]))
    yield "replay", _names(await _parts(client.runs.join_stream(thread, run["run_id"], last_event_id="-1")))
    yield "cancel after its end", await _outcome(client.runs.cancel(thread, run["run_id"]))


async def inputs(client, model):
    async def second_turn(**arguments):
        await client.runs.wait(thread := await new_thread(client), AGENT, input=says("One.", id="one"))
        run = client.runs.wait(thread, AGENT, raise_error=False, **{"input": says("Two."), **arguments})
        return await _outcome(run, lambda values: "the run fails" if "__error__" in values else _talk(values))

    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{_PIXEL}"}}
    values = await client.runs.wait(None, AGENT, input=says([{"type": "text", "text": "See."}, image]))
    yield "an image comes back as", [part["type"] for part in values["messages"][0]["content"]]
    yield "two messages", await second_turn(input={"messages": [("user", "Two."), ("user", "Three.")]})
    yield (
        "a system message",
        await second_turn(input={"messages": [("system", "Be brief."), ("user", "Two.")]}),
    )
    yield "a known id", await second_turn(input=says("Other.", id="one"))
    yield "no input", await second_turn(input=None)
    yield "an unknown input", await second_turn(input={**says("Two."), "colour": "red"})
    yield "configurable", await second_turn(config={"configurable": {"colour": "red"}})
    yield "context", await second_turn(context={"colour": "red"})
    yield "after_seconds", await second_turn(after_seconds=1)
    for mode in ("messages", "events", "debug", "tasks", "checkpoints", "custom"):
        stream = client.runs.stream(None, AGENT, input=says("Hi."), stream_mode=mode)
        yield f"stream_mode {mode}", await _outcome(_parts(stream))
    yield "an unknown thread", await _outcome(client.runs.wait(str(uuid.uuid4()), AGENT, input=says("Hi.")))


async def approvals(client, model):
    answers = {
        "approve": {"command": {"resume": {"decisions": [{"type": "approve"}]}}},
        "reject": {"command": {"resume": {"decisions": [{"type": "reject", "message": "Leave it."}]}}},
        "too few decisions": {"command": {"resume": {"decisions": []}}},
        "dismiss": {"command": {"goto": "__end__"}},
        "a new message": {"input": says("Never mind.")},
    }
    for name, answer in answers.items():
        model.will(_EDIT)
        values = await client.runs.wait(thread := await new_thread(client), AGENT, input=says("Edit."))
        if name == "approve":
            (waiting,) = values["__interrupt__"]
            yield "request", set(waiting["value"]["action_requests"][0])
            yield "review", waiting["value"]["review_configs"][0]["allowed_decisions"]
            yield "run", (await client.runs.list(thread))[0]["status"]
            yield "thread", (await client.threads.get(thread))["status"]
            yield "next", (await client.threads.get_state(thread))["next"]
        values = await client.runs.wait(thread, AGENT, raise_error=False, **answer)
        yield (
            name,
            [
                [message["type"] for message in values.get("messages", [])],
                (await client.threads.get(thread))["status"],
            ],
        )
    yield "when none waits", await _outcome(client.runs.wait(thread, AGENT, **answers["approve"]))


async def overlapping_runs(client, model):
    for strategy in ("enqueue", "reject", "interrupt", "rollback"):
        first, gate = await _running(client, model, thread := await new_thread(client))
        second = client.runs.create(thread, AGENT, input=says("Second."), multitask_strategy=strategy)
        outcome = await _outcome(second)
        if strategy in ("enqueue", "reject"):
            gate.set()
        await client.runs.join(thread, (await client.runs.list(thread))[0]["run_id"])
        statuses = [run["status"] for run in await client.runs.list(thread)]
        yield strategy, [outcome, statuses, _talk((await client.threads.get_state(thread))["values"])]
    first, _ = await _running(client, model, thread := await new_thread(client))
    await client.runs.cancel(thread, first, wait=True)
    yield "cancelled run", (await client.runs.get(thread, first))["status"]
    yield "its thread", (await client.threads.get(thread))["status"]
    state = await client.threads.get_state(thread)
    yield "its state", [_talk(state["values"]), state["next"]]


async def failures(client, model):
    model.will(Reply("No such model.", status=404))
    parts = await _parts(client.runs.stream(thread := await new_thread(client), AGENT, input=says("Hi.")))
    yield "last event", [parts[-1].event, parts[-1].data["error"]]
    yield (
        "statuses",
        [(await client.runs.list(thread))[0]["status"], (await client.threads.get(thread))["status"]],
    )
    yield "next", (await client.threads.get_state(thread))["next"]
    yield "try again with no input", await _outcome(client.runs.wait(thread, AGENT, input=None), _talk)


async def branches(client, model):
    thread = await new_thread(client)
    for text in ("One.", "Two."):
        await client.runs.wait(thread, AGENT, input=says(text))

    async def before(length):
        """As `useStream` finds it: the parent of the first state that has the message."""
        history = await client.threads.get_history(thread, limit=100)
        states = [state for state in history if len(state["values"].get("messages", [])) == length]
        return states[-1]["parent_checkpoint"]

    model.will("Again.")
    yield "regenerate", _talk(await client.runs.wait(thread, AGENT, checkpoint=await before(4)))
    yield "edit", _talk(await client.runs.wait(thread, AGENT, input=says("2."), checkpoint=await before(3)))
    history = await client.threads.get_history(thread, limit=100)
    yield "the old branch stays", "Again." in json.dumps(history)
    old = next(state["checkpoint"] for state in history if "Again." in json.dumps(state["values"]))
    yield "its state", _talk((await client.threads.get_state(thread, old))["values"])
    yield "go back to it", _talk(await client.runs.wait(thread, AGENT, checkpoint=old))
    yield "the state then", _talk((await client.threads.get_state(thread))["values"])
    yield "the newest state then", _talk((await client.threads.get_history(thread, limit=1))[0]["values"])
    yield "go on from it", _talk(await client.runs.wait(thread, AGENT, input=says("Three."), checkpoint=old))

    history, asked = await client.threads.get_history(thread, limit=100), len(model.requests)
    model.will(hang())
    edit = await client.runs.create(thread, AGENT, input=says("1."), checkpoint=await before(3))
    await until(lambda: len(model.requests) > asked)
    await client.runs.cancel(thread, edit["run_id"], wait=True, action="rollback")
    yield "an edit rolled back", _talk((await client.threads.get_state(thread))["values"])
    yield "its history is as before", await client.threads.get_history(thread, limit=100) == history


async def subagents(client, model):
    model.will(
        call("task", subagent_type="general-purpose", description="Look."),
        call("ls", path="/"),
        "Empty.",
        "Done.",
    )
    modes = ["values", "updates", "messages-tuple"]
    stream = client.runs.stream(None, AGENT, input=says("Ask."), stream_mode=modes, stream_subgraphs=True)
    parts = await _parts(stream)
    yield "events", set(_names(parts))
    inner = [part for part in parts if part.event.startswith("values|")][-1]
    yield "its messages", [message["type"] for message in inner.data["messages"]]
    asking = [part for part in parts if part.event == "values"][-1].data["messages"][1]
    yield "named by the call's id", inner.event.endswith(asking["tool_calls"][0]["id"])


PARTS = (assistants, threads, a_turn, inputs, approvals, overlapping_runs, failures, branches, subagents)
