"""Updating, copying, pruning and searching threads, and batches of runs."""

import asyncio
import sqlite3
import uuid
from contextlib import closing

import pytest
from httpx import HTTPStatusError

from deephost.sdk import read_update
from tests.server.support import ON_BOTH_STATES, Server, agent_on, new_thread, says, texts
from tests.server.test_branches import APPROVE, begin_hanging, say, write, written
from tests.support.configs import KEY, deepagents
from tests.support.model_server import call, hang
from tests.support.waiting import until


async def values_of(client, thread, checkpoint=None):
    return (await client.threads.get_state(thread, checkpoint))["values"]


@ON_BOTH_STATES
async def test_an_update_edits_by_id_and_can_be_branched_from(client, thread, served):
    served.will("one", "two", "three", "four")
    await say(client, thread, "1")
    before = await say(client, thread, "2")
    history = await client.threads.get_history(thread)
    first, reply, *_ = history[0]["values"]["messages"]
    messages = [{**first, "content": "Uno"}, {"type": "remove", "id": reply["id"]}, ("ai", f"It is {KEY}.")]
    todos = [{"content": "Rest.", "status": "pending"}]
    updated = await client.threads.update_state(thread, {"messages": messages, "todos": todos})

    newest, *older = await client.threads.get_history(thread)
    assert (newest["checkpoint"], newest["metadata"]["source"]) == (updated["checkpoint"], "update")
    assert texts(newest["values"]) == ["Uno", "2", "two", "It is [redacted]."]
    assert (newest["values"]["todos"], older) == (todos, history)
    assert (len(served.requests), len(await client.runs.list(thread))) == (2, 2)
    await say(client, thread, "3", checkpoint=before)
    assert served.requests[-1].inputs == ["1", "2", "3"]
    assert await values_of(client, thread, updated["checkpoint"]) == newest["values"]
    await say(client, thread, "4", checkpoint=updated["checkpoint"])
    assert served.requests[-1].inputs == ["Uno", "2", "4"]


async def test_an_input_is_edited_at_its_checkpoint_and_then_answered(client, thread):
    await client.runs.wait(thread, "echo", input=says("Tea.", id="mine"))
    asked = (await client.threads.get_state(thread))["parent_checkpoint"]
    updated = await client.threads.update_state(thread, says("Milk.", id="mine"), checkpoint=asked)
    values = await client.runs.wait(thread, "echo", checkpoint=updated["checkpoint"])
    assert texts(values) == ["Milk.", "You said: Milk."]
    await client.threads.update_state(thread, {"messages": [{"type": "remove", "id": "__remove_all__"}]})
    assert texts(await client.runs.wait(thread, "echo", input=says("New."))) == ["New.", "You said: New."]


async def test_an_update_waits_for_the_running_turn(client, thread, served):
    served.will(reply := hang("One."))
    await client.runs.create(thread, "agent", input=says("1"))
    await until(lambda: served.requests)
    todos = [{"content": "Read it.", "status": "pending"}]
    update = asyncio.create_task(client.threads.update_state(thread, {**says("Note."), "todos": todos}))
    assert (await client.threads.get(thread))["status"] == "busy"
    reply.gate.set()
    await update
    values = await values_of(client, thread)
    assert (texts(values), values["todos"]) == (["1", "One.", "Note."], todos)


@ON_BOTH_STATES
async def test_an_update_is_on_no_page_of_runs_and_is_made_if_its_client_leaves(client, thread, served):
    async def page(**arguments):
        return [run["run_id"] for run in await client.runs.list(thread, **arguments)]

    first = await begin_hanging(client, thread, served, input=says("1"))
    before = (await client.threads.get(thread))["updated_at"]
    update = asyncio.create_task(client.threads.update_state(thread, says("Note.")))
    while (await client.threads.get(thread))["updated_at"] == before:
        await asyncio.sleep(0.01)
    update.cancel()
    last = (await client.runs.create(thread, "agent", input=says("2")))["run_id"]
    pages = [await page(limit=2), await page(limit=1, offset=1), await page(offset=2)]
    await client.runs.cancel(thread, first)
    assert texts(await client.runs.join(thread, last))[-3:] == ["Note.", "2", "Unplanned."]
    assert pages == [[last, first], [first], []]


@pytest.mark.slow
async def test_no_run_is_kept_for_an_update_whose_client_has_left(server, client, thread, served):
    def stored_runs():
        (path,) = server.folder.rglob("state.sqlite")
        with closing(sqlite3.connect(path)) as db:
            return db.execute("SELECT count(*) FROM runs WHERE thread_id = ?", [thread]).fetchone()[0]

    running = await begin_hanging(client, thread, served, input=says("1"))
    async with server.client() as leaving:
        update = asyncio.create_task(leaving.threads.update_state(thread, says("Note.")))
        await until(lambda: stored_runs() == 2)
        update.cancel()
    await client.runs.cancel(thread, running)
    await until(lambda: stored_runs() == 1)
    assert texts(await values_of(client, thread))[-1] == "Note."


@pytest.mark.slow
async def test_an_update_that_outlives_its_server_is_not_listed_and_keeps_no_thread(tmp_path, model):
    model.will(hang())
    with Server(tmp_path, [agent_on(model)]) as server:
        async with server.client() as client:
            response = await client.http.post("/v1/responses", json={"input": "1", "background": True})
            await until(lambda: model.requests)
            (before,) = await client.threads.search(select=["thread_id", "updated_at"])
            thread = before["thread_id"]
            update = asyncio.create_task(client.threads.update_state(thread, says("Note.")))
            while (await client.threads.get(thread))["updated_at"] == before["updated_at"]:
                await asyncio.sleep(0.01)
            server.process.kill()
            await asyncio.gather(update, return_exceptions=True)
    with Server(tmp_path, [agent_on(model)]) as server:
        async with server.client() as client:
            while (await client.threads.get(thread))["status"] == "busy":
                await asyncio.sleep(0.05)
            assert texts(await values_of(client, thread))[-1] == "Note."
            assert len(await client.runs.list(thread, limit=1)) == 1
            await client.http.delete(f"/v1/responses/{response['id']}")
            assert await client.threads.count() == 0


async def test_an_update_keeps_an_approval_and_a_refused_one_changes_nothing(client, http, thread, served):
    served.will(call("delete", file_path="/seed.txt"), "Gone.")
    await say(client, thread, "1")
    history = await client.threads.get_history(thread)
    for values, node in [(says("Hi."), "nowhere"), ({"messages": [{"type": "remove", "id": "x"}]}, None)]:
        with pytest.raises(HTTPStatusError, match=r"no node 'nowhere'|no message 'x'"):
            await client.threads.update_state(thread, values, as_node=node)
        assert await client.threads.get_history(thread) == history
    todos = [{"content": "Tidy.", "status": "pending"}]
    files = {"/new.md": {"content": ["a", "b"]}, "keys.env": "KEY=[redacted]\n"}
    await client.threads.update_state(thread, {"todos": todos, "files": files})
    assert (await client.threads.get_state(thread))["interrupts"] == history[0]["interrupts"]
    assert (await http.get(f"/threads/{thread}/files/new.md")).text == "a\nb"
    values = await client.runs.wait(thread, "agent", command=APPROVE)
    assert (texts(values)[-1], values["todos"]) == ("Gone.", todos)


async def test_a_thread_starts_with_its_supersteps(client):
    steps = [
        {"updates": [{"values": says("Hi."), "as_node": "__start__"}]},
        {"updates": [{"values": {"messages": [("ai", "Hello.")]}, "as_node": "model"}]},
    ]
    thread = await client.threads.create(graph_id="echo", supersteps=steps)
    assert (texts(thread["values"]), thread["status"]) == (["Hi.", "Hello."], "idle")
    steps[1]["updates"][0]["as_node"] = "nowhere"
    with pytest.raises(HTTPStatusError, match="no node"):
        await client.threads.create(graph_id="echo", supersteps=steps, metadata={"half": "made"})
    assert await client.threads.count(metadata={"half": "made"}) == 0


@ON_BOTH_STATES
async def test_a_copy_has_the_files_and_the_interrupt_and_goes_its_own_way(client, http, served):
    thread = await new_thread(client, metadata={"title": "Mine"})
    served.will(write("a.md"), call("delete", file_path="/a.md"), "Gone.")
    await say(client, thread, "1")
    source = await client.threads.get(thread)
    copy = await client.threads.copy(thread)
    assert all(copy[name] == source[name] for name in ("values", "metadata", "status", "interrupts"))
    assert await written(http, copy["thread_id"]) == ["a.md"]
    assert texts(await client.runs.wait(copy["thread_id"], "agent", command=APPROVE))[-1] == "Gone."
    assert (await written(http, copy["thread_id"]), await written(http, thread)) == ([], ["a.md"])
    assert await client.threads.get(thread) == source


@ON_BOTH_STATES
async def test_a_thread_is_not_copied_with_the_files_of_an_unfinished_run(client, http, thread, served):
    await client.runs.create(thread, "agent", input=says("Later."), after_seconds=3600)
    running = await begin_hanging(client, thread, served, write("half.md"), input=says("1"))
    with pytest.raises(HTTPStatusError, match="Copy it when"):
        await client.threads.copy(thread)
    await client.runs.cancel(thread, running, wait=True)
    copy = await client.threads.copy(thread)  # A run that waits for its time is not in the way.
    assert (texts(copy["values"])[0], await written(http, copy["thread_id"])) == ("1", ["half.md"])
    await client.threads.delete(thread)


@ON_BOTH_STATES
async def test_threads_are_found_by_values_and_pruned(client, thread):
    word = uuid.uuid4().hex
    other = await new_thread(client)
    await client.runs.wait(thread, "echo", input=says(word))
    old = (await client.threads.get_state(thread))["checkpoint"]
    await client.runs.wait(thread, "echo", input=says("Last."))
    wanted = {"values": {"messages": [{"content": word}]}}
    paths = {"last": "values.messages[-1].content", "none": "metadata.a[0]"}
    assert await client.threads.search(**wanted, select=["thread_id"], extract=paths) == [
        {"thread_id": thread, "extracted": {"last": "You said: Last.", "none": None}}
    ]
    assert (await client.threads.count(**wanted), await client.threads.search(**wanted, offset=1)) == (1, [])

    values = await values_of(client, thread)
    assert await client.threads.prune([thread], strategy="keep_latest") == {"pruned_count": 1}
    (only,) = await client.threads.get_history(thread)
    assert (only["values"], only["parent_checkpoint"]) == (values, None)
    with pytest.raises(Exception, match="no checkpoint"):
        await client.runs.wait(thread, "echo", checkpoint=old)
    await client.runs.wait(thread, "echo", input=says("More."))
    assert len(await client.threads.get_history(thread)) == 3
    assert await client.threads.prune([thread, other, str(uuid.uuid4())]) == {"pruned_count": 2}
    assert await client.threads.search(ids=[thread, other]) == []


@ON_BOTH_STATES
async def test_runs_are_started_and_cancelled_together(client, thread, served):
    async def statuses():
        return [run["status"] for run in await client.runs.list(thread)]

    running = await begin_hanging(client, thread, served, input=says("1"))
    payload = {"thread_id": thread, "assistant_id": "agent", "input": says("2")}
    with pytest.raises(HTTPStatusError, match="busy"):
        await client.runs.create_batch([payload, {**payload, "multitask_strategy": "reject"}])
    assert len(await client.runs.create_batch([payload, payload])) == 2
    assert await statuses() == ["pending", "pending", "running"]
    await client.runs.cancel_many(status="pending")
    assert await statuses() == ["interrupted", "interrupted", "running"]
    await client.runs.cancel_many(thread_id=thread, run_ids=[running])
    await client.runs.join(thread, running)
    assert await statuses() == ["interrupted"] * 3


@ON_BOTH_STATES
async def test_a_refused_batch_starts_nothing_and_cancels_nothing(client, thread, served):
    running = await begin_hanging(client, thread, served, input=says("1"))
    other = await new_thread(client)
    threads = await client.threads.count()
    batch = [
        {"thread_id": other, "input": says("2")},
        {"thread_id": thread, "input": says("3"), "multitask_strategy": "interrupt"},
        *[{"input": says("4"), "on_completion": "keep"}] * 20,
        {"thread_id": thread, "input": says("5"), "multitask_strategy": "reject"},
    ]
    with pytest.raises(HTTPStatusError, match="busy"):
        await client.runs.create_batch([{**each, "assistant_id": "agent"} for each in batch])
    assert [(run["run_id"], run["status"]) for run in await client.runs.list(thread)] == [
        (running, "running")
    ]
    assert (await client.runs.list(other), await client.threads.count()) == ([], threads)
    assert len(served.requests) == 1
    await client.runs.cancel(thread, running, wait=True)


@pytest.mark.slow
async def test_batches_that_name_threads_in_other_orders_do_not_deadlock(replicas):
    async with replicas.client() as client:
        threads = [await new_thread(client) for _ in range(10)]
        batch = [{"thread_id": each, "assistant_id": "echo", "after_seconds": 3600} for each in threads]
        started = await asyncio.gather(*map(client.runs.create_batch, [batch, batch[::-1]] * 3))
        assert [[run["thread_id"] for run in runs] for runs in started] == [threads, threads[::-1]] * 3
        await client.threads.prune(threads)


@pytest.mark.slow
async def test_a_summarized_message_goes_only_with_all_the_others(fabric, config, model):
    async def remove(message_id):
        update = read_update([{"role": "remove", "id": message_id}], runtime.messages)
        return await runtime.stream(update=update.model_copy(update={"then": "stop"})).result()

    async with await fabric.start_runtime(config) as runtime:
        for number in range(6):
            await runtime.invoke(input=f"Turn {number}. " * 50)
        assert not (await runtime.compact()).warnings
        await runtime.invoke(input="After.")
        assert "has been summarized" in (await remove(runtime.messages[0]["id"])).error.message
        assert (await remove("__remove_all__")).status == "succeeded"
        result = await runtime.invoke(input="New.")
    assert (model.requests[-1].inputs, len(result.output.messages)) == (["New."], 2)


@pytest.mark.slow
async def test_a_resumed_step_can_remove_all_messages_after_a_summary(fabric, config, model):
    config["harness"] = deepagents(interrupt_on={"ls": True})
    async with await fabric.start_runtime(config) as runtime:
        for number in range(6):
            await runtime.invoke(input=f"Turn {number}. " * 50)
        assert not (await runtime.compact()).warnings
        model.will(call("ls", path="/"))
        (approval,) = (await runtime.invoke(input="Look.")).approvals
        decisions = {approval.id: {"type": "approve"}}
        given = [{"role": "remove", "id": "__remove_all__"}, {"role": "user", "content": "Afresh."}]
        update = read_update(given, runtime.messages).model_copy(update={"then": "continue"})
        assert (await runtime.stream(decisions=decisions, update=update).result()).status == "succeeded"
        result = await runtime.invoke(input="New.")
    assert model.requests[-1].inputs == ["Afresh.", "New."]
    assert [each["role"] for each in result.output.messages] == ["human", "ai"] * 2


async def test_a_join_gets_those_of_its_modes_that_the_run_has(client, thread):
    run = await client.runs.create(thread, "echo", input=says("Hi."))
    await client.runs.join(thread, run["run_id"])
    stream = client.runs.join_stream(
        thread, run["run_id"], stream_mode=["custom", "values"], last_event_id="?"
    )
    assert {part.event async for part in stream} == {"metadata", "values", "end"}
