"""An older checkpoint starts a branch, the old one can be returned to, and a rollback leaves no trace."""

import pytest
from langgraph_sdk.errors import NotFoundError

from deephost.frontends.server.settings import Limits
from deephost.frontends.server.state.folder import FolderState
from tests.server.support import ON_BOTH_STATES, Server, agent_on, new_thread, says, texts
from tests.support.model_server import Reply, call, hang
from tests.support.waiting import until

APPROVE = {"resume": {"decisions": [{"type": "approve"}]}}


def write(name):
    return call("write_file", file_path=f"/{name}", content=name)


async def say(client, thread, text, **more):
    """Returns the checkpoint at the run's end."""
    await client.runs.wait(thread, "agent", input=says(text), **more)
    return (await client.threads.get_state(thread))["checkpoint"]


async def events_of(stream):
    events = {}
    async for part in stream:
        events.setdefault(part.event, []).append(part.data)
    return events


async def written(http, thread):
    return [name for name in (await http.get(f"/threads/{thread}/files")).json() if name.endswith(".md")]


def inputs(values):
    return [message["content"] for message in values["messages"] if message["type"] == "human"]


async def begin_hanging(client, thread, model, *replies, **arguments):
    asked = len(model.requests)
    model.will(*replies, hang())
    run = await client.runs.create(thread, "agent", **arguments)
    await until(lambda: len(model.requests) > asked + len(replies))
    return run["run_id"]


@ON_BOTH_STATES
async def test_a_tab_that_is_behind_starts_a_branch_and_the_old_one_comes_back(client, http, thread, served):
    served.will("one", write("two.md"), "two", write("three.md"), "three", write("four.md"), "four", "five")
    first, _, third = [await say(client, thread, text) for text in "123"]
    old_history = await client.threads.get_history(thread)
    old_files = old_history[0]["values"].pop("files")  # Only the present state has them.
    events = await events_of(client.runs.stream(thread, "agent", input=says("4"), checkpoint=first))
    (rewind,) = events["rewind"]
    assert (rewind["undone_turns"], rewind["restored"]) == ([2, 3], ["three.md", "two.md"])
    assert (rewind["from_checkpoint_id"], rewind["not_restored"]) == (third["checkpoint_id"], {})
    assert (await client.runs.list(thread))[0]["rewind"] == rewind
    assert await written(http, thread) == ["four.md"]

    end, asked, *older = await client.threads.get_history(thread)
    assert (inputs(end["values"]), asked["parent_checkpoint"], older) == (["1", "4"], first, old_history)
    assert await client.threads.get_history(thread, checkpoint=third) == old_history
    assert await client.threads.get_state(thread, third) == old_history[0]
    third_run = (await client.runs.list(thread))[1]["run_id"]
    assert inputs(await client.runs.join(thread, third_run)) == ["1", "2", "3"]

    events = await events_of(client.runs.stream(thread, "agent", checkpoint=third, stream_mode="custom"))
    assert [(each["undone_turns"], each["redone_turns"]) for each in events["custom"]] == [([4], [2, 3])]
    assert await written(http, thread) == ["three.md", "two.md"]
    state = await client.threads.get_state(thread)
    assert state["values"] == {**old_history[0]["values"], "files": old_files}
    assert state["parent_checkpoint"] == third
    del end["values"]["files"]
    assert await client.threads.get_history(thread, limit=2) == [state, end]
    assert await client.threads.get_history(thread, limit=1, before=state["checkpoint"]) == [end]
    await say(client, thread, "5", checkpoint=state["checkpoint"])
    assert served.requests[-1].inputs == ["1", "2", "3", "5"]
    assert (await client.runs.list(thread))[0]["rewind"] is None


@pytest.mark.slow
async def test_a_failed_run_and_its_files_stay_when_the_next_message_names_the_state_before_it(
    client, http, thread, served
):
    """As agent-chat-ui does."""
    served.will("one", write("kept.md"), Reply("No such model.", status=404), "three", "again", "On.")
    first = await say(client, thread, "1")
    failed = await say(client, thread, "2", raise_error=False)
    await say(client, thread, "3", checkpoint=first)
    assert (served.requests[-1].inputs, await written(http, thread)) == (["1", "3"], ["kept.md"])
    asked = (await client.threads.get_state(thread, failed))["parent_checkpoint"]
    assert texts(await client.runs.wait(thread, "agent", checkpoint=asked)) == ["1", "one", "2", "again"]
    await client.runs.wait(thread, "agent", checkpoint=failed)
    assert await written(http, thread) == ["kept.md"]


@pytest.mark.slow
@ON_BOTH_STATES
async def test_an_interrupt_at_the_end_of_an_old_branch_is_decided_only_once(client, http, thread, served):
    served.will("one", call("delete", file_path="/seed.txt"), "other", "Gone.")
    first = await say(client, thread, "1")
    paused = await say(client, thread, "2")
    await say(client, thread, "3", checkpoint=first)
    values = await client.runs.wait(thread, "agent", command=APPROVE, checkpoint=paused)
    assert (inputs(values), texts(values)[-1]) == (["1", "2"], "Gone.")
    assert (await http.get(f"/threads/{thread}/files/seed.txt")).status_code == 404
    with pytest.raises(Exception, match="no interrupt"):
        await client.runs.wait(thread, "agent", command=APPROVE, checkpoint=paused)


@pytest.mark.slow
async def test_each_branch_from_an_interrupt_keeps_its_own_result_of_the_call(client, thread, served):
    served.will(call("delete", file_path="/seed.txt"), "Gone.", "Kept.", "Kept again.")
    paused = await say(client, thread, "1")
    approved = await client.runs.wait(thread, "agent", command=APPROVE)
    after_approval = (await client.threads.get_state(thread))["checkpoint"]
    await client.runs.wait(thread, "agent", command={"goto": "__end__"}, checkpoint=paused)
    talked_over = await client.runs.wait(thread, "agent", input=says("No."))
    end, asked = await client.threads.get_history(thread, limit=2)
    assert (await client.threads.get_state(thread, after_approval))["values"] == approved

    assert await client.runs.wait(thread, "agent", checkpoint=after_approval) == approved
    assert (await client.threads.get_state(thread, end["checkpoint"]))["values"] == talked_over
    assert (await client.threads.get_state(thread, asked["checkpoint"]))["values"] == asked["values"]
    again = await client.runs.wait(thread, "agent", checkpoint=asked["checkpoint"])
    assert texts(again) == [*texts(talked_over)[:-1], "Kept again."]


@ON_BOTH_STATES
async def test_the_rollback_of_an_edit_brings_back_the_turn_that_it_replaced(client, http, thread, served):
    served.will("one", write("two.md"), "two")
    first = await say(client, thread, "1")
    await say(client, thread, "2")
    history = await client.threads.get_history(thread)
    run = await begin_hanging(client, thread, served, write("edit.md"), input=says("2."), checkpoint=first)
    edit = (await client.threads.get_state(thread))["checkpoint"]
    await client.runs.cancel(thread, run, wait=True, action="rollback")
    assert await client.threads.get_history(thread) == history
    assert await written(http, thread) == ["two.md"]
    with pytest.raises(NotFoundError):
        await client.threads.get_state(thread, edit)
    await say(client, thread, "3")
    assert served.requests[-1].inputs == ["1", "2", "3"]


@ON_BOTH_STATES
async def test_the_rollback_of_a_message_brings_back_the_interrupt_that_it_dropped(client, thread, served):
    served.will(call("delete", file_path="/seed.txt"))
    await say(client, thread, "1")
    history = await client.threads.get_history(thread)
    run = await begin_hanging(client, thread, served, input=says("No."))
    assert "did not run" in served.requests[-1].messages[-2]["content"]
    await client.runs.cancel(thread, run, wait=True, action="rollback")
    assert await client.threads.get_history(thread) == history
    assert (await client.threads.get(thread))["status"] == "interrupted"
    served.will("Gone.")
    assert texts(await client.runs.wait(thread, "agent", command=APPROVE))[-1] == "Gone."


@ON_BOTH_STATES
async def test_a_first_run_that_is_rolled_back_can_be_sent_again(client, http, thread, served):
    given = {"messages": [("system", "Be brief."), {"role": "user", "content": "Go.", "id": "mine"}]}
    run = await begin_hanging(client, thread, served, write("draft.md"), input=given)
    await client.runs.cancel(thread, run, wait=True, action="rollback")
    assert (await client.threads.get_state(thread))["values"] == {"messages": []}
    assert await client.threads.get_history(thread) == []

    await begin_hanging(client, thread, served, input=given)
    served.will("Done.")
    values = await client.runs.wait(thread, "agent", input=given, multitask_strategy="rollback")
    assert (texts(values), await written(http, thread)) == (["Be brief.", "Go.", "Done."], [])
    assert (await client.threads.get_state(thread))["values"] == values


@pytest.mark.slow
async def test_a_rollback_that_the_next_server_carries_out_finds_the_branch_that_was_left(tmp_path, model):
    configs = [agent_on(model)]
    with Server(tmp_path, configs) as server:
        async with server.client() as client:
            thread = await new_thread(client)
            first = await say(client, thread, "1")
            await say(client, thread, "2")
            history = await client.threads.get_history(thread)
            run = await begin_hanging(client, thread, model, input=says("2."), checkpoint=first)
        server.process.kill()
    (folder,) = (path.parent for path in tmp_path.rglob("state.sqlite"))
    state = FolderState(folder, Limits())
    await state.cancel_run(thread, run, "rollback")
    await state.close()
    with Server(tmp_path, configs) as server:
        async with server.client() as client:
            await say(client, thread, "3")
            assert (await client.threads.get_history(thread))[2:] == history
    assert model.requests[-1].inputs == ["1", "2", "3"]
