"""Summarized messages leave the graph's state, and nothing that a user can see changes."""

import sqlite3
from contextlib import closing

import pytest

from deephost_adapter.agent.checkpoints import CompressingSerializer
from tests.store.support import error_of, folder_of, texts
from tests.support.configs import KEY, deepagents
from tests.support.endpoints import resumed_turn
from tests.support.model_server import Reply, call


@pytest.fixture(autouse=True)
def summarizing(model):
    model.otherwise = lambda request: f"echo: {request.last[:20]}" if request.tools else "THE SUMMARY"


def connect(tmp_path, runtime):
    return closing(sqlite3.connect(folder_of(tmp_path, runtime.runtime_id) / "checkpoints.sqlite"))


def snapshots(tmp_path, runtime):
    """The texts in each checkpoint that holds its messages, and so ends a replay."""
    with connect(tmp_path, runtime) as store:
        rows = store.execute("SELECT type, checkpoint FROM checkpoints ORDER BY rowid").fetchall()
    states = [CompressingSerializer().loads_typed(row)["channel_values"] for row in rows]
    return [[message.text for message in state["messages"].value] for state in states if "messages" in state]


def echoed(*inputs):
    return [text for given in inputs for text in (given, f"echo: {given[:20]}")]


async def test_the_state_follows_the_window_and_every_turn_can_be_returned_to(
    fabric, config, model, tmp_path
):
    config["models"]["default"]["context_window"] = 8000
    inputs = [f"{number} " + "word " * 1200 for number in range(1, 10)]
    async with fabric.start_runtime(config) as runtime:
        for text in inputs:
            result = await runtime.invoke(input=text)
            assert result.output.response == f"echo: {text[:20]}"
    assert texts(result.output.messages) == echoed(*inputs)
    assert len(windows := snapshots(tmp_path, runtime)) >= 2 and max(map(len, windows)) <= 4
    asked = [request.inputs for request in model.requests if request.tools]
    assert "THE SUMMARY" in asked[-1][0] and asked[-1][1:] == inputs[1 - len(asked[-1]) :]

    async with fabric.start_runtime(config, resume=runtime.runtime_id) as resumed:
        assert resumed.messages == result.output.messages
        for number in range(8, 1, -1):
            if number % 2:
                await resumed.rewind(to_turn=number)
                again = await resumed.invoke(input=inputs[number])
            else:
                async with fabric.start_runtime(config, fork=runtime.runtime_id, at_turn=number) as fork:
                    again = await fork.invoke(input=inputs[number])
            assert texts(again.output.messages) == echoed(*inputs[: number + 1])
            assert model.requests[-1].inputs[1:] == asked[number][1:]


async def test_approvals_steering_and_call_ids_survive_pruning(fabric, config, model):
    model.quirks.add("same_ids")
    config["harness"] = deepagents(interrupt_on={"write_file": True})
    model.will(call("ls", path="/"))
    async with fabric.start_runtime(config) as runtime:
        await runtime.invoke(input="one")
        await runtime.compact()
        await runtime.invoke(input="two")
    model.will(call("write_file", file_path="/a", content="a"))
    (approval,) = (await resumed_turn(fabric, config, runtime.runtime_id, "three")).approvals
    async with fabric.start_runtime(config, resume=runtime.runtime_id) as runtime:
        await runtime.steer("aside")
        result = await runtime.decide({approval.id: {"type": "approve"}})
    messages = result.output.messages
    assert result.output.response == "echo: aside"
    assert [each["content"] for each in messages if each["role"] == "human"] == [
        "one",
        "two",
        "three",
        "aside",
    ]
    assert len({call["id"] for each in messages for call in each.get("tool_calls", ())}) == 2


async def test_what_was_hidden_or_refused_is_still_known(fabric, config, model, workspace):
    (workspace / "key").write_text(KEY)
    (workspace / "bad").write_text("POISON")
    model.forbidden = ["POISON"]
    model.will(call("read_file", file_path="/key"))
    async with fabric.start_runtime(config) as runtime:
        await runtime.invoke(input="one")
        await runtime.compact()
        model.will(call("read_file", file_path="/bad"))
        await runtime.invoke(input="two")
    del model.refusals[:]
    model.will(call("write_file", file_path="/copy", content="[redacted]"))
    await resumed_turn(fabric, config, runtime.runtime_id, "three")
    assert "stands for text that is hidden" in model.requests[-1].last
    assert model.refusals == []


async def test_a_full_archive_is_continued_in_another_file(fabric, config, model, tmp_path):
    config["models"]["default"]["context_window"] = 1_000_000
    async with fabric.start_runtime(config) as runtime:
        await runtime.invoke(input="first " * 25_000)
        for text in ("more", "second"):
            await runtime.invoke(input=text)
            await runtime.compact()
        await runtime.invoke(input="third")
    folder = folder_of(tmp_path, runtime.runtime_id) / "offload/conversation_history"
    new, full = sorted(folder.iterdir(), key=lambda path: path.stat().st_size)
    assert new.name in model.requests[-1].inputs[0]
    assert full.name in new.read_text().splitlines()[0] and "second" in new.read_text()


async def test_recorded_positions_count_from_the_start_of_each_conversation(fabric, config, model):
    async with fabric.start_runtime(config) as runtime:
        for text in ("one", "two"):
            await runtime.invoke(input=text)
        await runtime.compact()
        task = call("task", description="Work.", subagent_type="general-purpose")
        model.will({"name": "ls", "arguments": "{no json"}, [task, task])
        assert (await runtime.invoke(input="three")).error is None
    main, *subagents = (await fabric.read_runtime(config, runtime.runtime_id)).recording.threads.values()
    assert [reply.position for reply in main.discarded] == [5]
    assert [thread.prompts[0].position for thread in subagents] == [1, 1]


async def test_a_window_may_hold_no_reply(fabric, config, model, tmp_path):
    model.will("echo: one", Reply("Gone.", status=401))
    async with fabric.start_runtime(config) as runtime:
        for text in ("one", "two"):
            await runtime.invoke(input=text)
        await runtime.compact()
        result = await runtime.invoke(input="three")
    assert snapshots(tmp_path, runtime)[-1] == ["two"]
    assert texts(result.output.messages) == [*echoed("one"), "two", *echoed("three")]


async def test_pruning_that_fails_halfway_stores_nothing(fabric, config, tmp_path):
    async with fabric.start_runtime(config) as runtime:
        for text in ("one", "two"):
            await runtime.invoke(input=text)
        await runtime.compact()
        with connect(tmp_path, runtime) as store:
            writes = store.execute("SELECT * FROM writes").fetchall()
            store.execute(
                "CREATE TRIGGER full BEFORE INSERT ON checkpoints BEGIN SELECT RAISE(FAIL, ''); END"
            )
            assert (await runtime.invoke(input="lost")).error.code == "storage_failed"
            assert store.execute("SELECT * FROM writes").fetchall() == writes
            store.execute("DROP TRIGGER full")
        result = await runtime.invoke(input="three")
    assert texts(result.output.messages) == echoed("one", "two", "three")


@pytest.mark.store("folder")
async def test_a_journal_that_lacks_pruned_messages_is_refused(fabric, config, tmp_path):
    async with fabric.start_runtime(config) as runtime:
        await runtime.invoke(input="one")
        older = (journal := tmp_path / "artifacts" / runtime.runtime_id / "turns.jsonl").read_bytes()
        await runtime.invoke(input="two")
        await runtime.compact()
        await runtime.invoke(input="three")
    journal.write_bytes(older)
    error = await error_of(fabric.start_runtime(config, resume=runtime.runtime_id))
    assert (error.code, journal.read_bytes()) == ("state_unreadable", older)


@pytest.mark.parametrize("cut_short", [True, False], ids=["cut short", "an old page"])
@pytest.mark.store("folder")
async def test_damage_to_large_checkpoints_is_found_before_it_does_harm(fabric, config, tmp_path, cut_short):
    async with fabric.start_runtime(config) as runtime:
        for text in ("one", "two"):
            await runtime.invoke(input=text)
    with connect(tmp_path, runtime) as store:
        store.execute("CREATE TABLE old AS SELECT zeroblob(3000000)")
    file = tmp_path / "artifacts" / runtime.runtime_id / "checkpoints.sqlite"
    data = file.read_bytes()
    file.write_bytes(data[:-8192] + (b"" if cut_short else b"\xff" * 8192))
    if cut_short:
        error = await error_of(fabric.start_runtime(config, resume=runtime.runtime_id))
    else:
        async with fabric.start_runtime(config, resume=runtime.runtime_id) as resumed:
            error = await error_of(resumed.rewind(to_turn=1))
            assert texts(resumed.messages) == echoed("one", "two")
    assert error.code == "state_unreadable"
