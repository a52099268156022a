import json
import shutil
from pathlib import Path

import pytest

from deephost import FabricError
from deephost.sdk import database_for, import_runtimes
from tests.store.support import folder_of
from tests.support.configs import deepagents
from tests.support.model_server import call, hang
from tests.support.waiting import until

FIXTURES = Path(__file__).parent.parent / "fixtures"


async def converse(fabric, config, *inputs):
    async with fabric.start_runtime(config) as runtime:
        for text in inputs:
            await runtime.invoke(input=text)
    return runtime.runtime_id


async def code_of(awaitable):
    with pytest.raises(FabricError) as caught:
        await awaitable
    return caught.value.code


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


async def test_a_resume_uses_todays_config(fabric, config, model):
    first = await fabric.run(config, input="Remember 42.")
    config["models"]["default"]["model"] = "newer"
    async with fabric.start_runtime(config, resume=first.runtime_id) as runtime:
        assert runtime.messages == first.output.messages
        second = await runtime.invoke(input="And?")
    assert (second.output.resumed, second.output.thread_id) == (True, first.output.thread_id)
    assert (model.requests[1].body["model"], model.requests[1].inputs) == ("newer", ["Remember 42.", "And?"])


async def test_a_runtime_is_open_in_one_place(fabric, config):
    async with fabric.start_runtime(config) as runtime:
        assert await code_of(fabric.start_runtime(config, resume=runtime.runtime_id)) == "runtime_locked"
        assert await code_of(fabric.remove_runtime(config, runtime.runtime_id)) == "runtime_locked"
        assert [info.state for info in await fabric.list_runtimes(config)] == ["open"]
    await fabric.remove_runtime(config, runtime.runtime_id)
    assert await fabric.list_runtimes(config) == []


async def test_a_running_turn_is_read_as_running_and_left_out_of_a_fork(fabric, config, model):
    model.will("done", hang())
    async with fabric.start_runtime(config) as runtime:
        await runtime.invoke(input="one")
        runtime.stream(input="two")
        await until(lambda: len(model.requests) == 2)
        turns = (await fabric.read_runtime(config, runtime.runtime_id)).turns
        assert [(turn.status, turn.error) for turn in turns] == [("succeeded", None), ("running", None)]
        async with fabric.start_runtime(config, fork=runtime.runtime_id) as fork:
            assert [message["content"] for message in fork.messages] == ["one", "done"]


async def test_an_id_is_never_a_path(fabric, config, tmp_path):
    real = await converse(fabric, config)
    for name in [
        "..",
        "",
        f"../artifacts/{real}",
        str(tmp_path / "artifacts" / real),
        f"{real}\n",
        "a\0",
        "runtime-" + "0" * 16,
    ]:
        assert await code_of(fabric.start_runtime(config, resume=name)) == "runtime_not_found"
        assert await code_of(fabric.start_runtime(config, fork=name)) == "runtime_not_found"
        assert await code_of(fabric.remove_runtime(config, name)) == "runtime_not_found"


async def test_a_fork_is_independent_and_leaves_its_source_as_it_was(fabric, config, model, tmp_path):
    source = await converse(fabric, config, "one", "two", "three")
    before = contents(folder_of(tmp_path, source))
    async with fabric.start_runtime(config, fork=source, at_turn=2) as fork:
        assert (await fork.invoke(input="other")).metadata["turn"] == 3
        assert model.requests[-1].inputs == ["one", "two", "other"]
        assert contents(folder_of(tmp_path, source)) == before
        assert await code_of(fabric.start_runtime(config, fork=source, at_turn=4)) == "config_invalid"
        await fabric.remove_runtime(config, source)
        for at_turn, held in [(None, ["one", "two", "other"]), (1, ["one"]), (0, [])]:
            async with fabric.start_runtime(config, fork=fork.runtime_id, at_turn=at_turn) as again:
                await again.invoke(input="new")
            assert model.requests[-1].inputs == [*held, "new"]


async def test_a_fork_can_make_a_different_decision(fabric, config, model):
    config["harness"] = deepagents(interrupt_on={"ls": True})
    model.will(call("ls", path="/"))
    async with fabric.start_runtime(config) as runtime:
        (approval,) = (await runtime.invoke(input="go")).approvals
        await runtime.decide({approval.id: {"type": "respond", "message": "left"}})
    async with fabric.start_runtime(config, fork=runtime.runtime_id, at_turn=1) as fork:
        result = await fork.decide({approval.id: {"type": "respond", "message": "right"}})
    assert result.output.response == "echo: right"


DAMAGES = {
    "newer": ("runtime.json", lambda data: json.dumps({**json.loads(data), "format_version": 99}).encode()),
    "record": ("runtime.json", lambda data: data[:20]),
    "journal": ("turns.jsonl", lambda data: b"?" + data),
    "journal garbage": ("turns.jsonl", lambda data: b"garbage"),
    "not a database": ("checkpoints.sqlite", lambda data: b"garbage" * 999),
    "truncated": ("checkpoints.sqlite", lambda data: data[: len(data) // 2]),
    "emptied": ("checkpoints.sqlite", lambda data: b""),
}


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.store("folder")
async def test_a_damaged_or_newer_store_is_refused_and_left_untouched(fabric, config, tmp_path, damage):
    runtime_id = await converse(fabric, config, "one", "two")
    name, spoil = DAMAGES[damage]
    file = tmp_path / "artifacts" / runtime_id / name
    file.write_bytes(spoil(file.read_bytes()))
    before = contents(tmp_path / "artifacts")
    assert await code_of(fabric.start_runtime(config, resume=runtime_id)) == "state_unreadable"
    assert await code_of(fabric.start_runtime(config, fork=runtime_id)) == "state_unreadable"
    assert contents(tmp_path / "artifacts") == before


@pytest.mark.store("folder")
async def test_a_partial_last_journal_line_is_tolerated(fabric, config, tmp_path):
    runtime_id = await converse(fabric, config, "one")
    with (tmp_path / "artifacts" / runtime_id / "turns.jsonl").open("a") as journal:
        journal.write('{"number": 2, "invoca' + "x" * 5000)
    async with fabric.start_runtime(config, resume=runtime_id) as runtime:
        await runtime.invoke(input="two")
    assert [turn.response for turn in (await fabric.read_runtime(config, runtime_id)).turns] == [
        "echo: one",
        "echo: two",
    ]


async def test_a_runtime_stored_in_format_1_resumes(fabric, config, model, workspace, tmp_path):
    """It holds a plain turn, a turn with a tool, and a subagent's call that awaits approval."""
    (stored,) = shutil.copytree(FIXTURES / "format-1", tmp_path / "artifacts").iterdir()
    if database := database_for(fabric.plan(config)):
        assert list(import_runtimes(database, stored.parent)) == [(stored.name, "copied", [])]
        shutil.rmtree(stored.parent)
    config["harness"] = deepagents(interrupt_on={"write_file": True})
    async with fabric.start_runtime(config, resume=stored.name) as runtime:
        (approval,) = runtime.approvals
        result = await runtime.decide({approval.id: {"type": "approve"}})
    assert (result.status, result.metadata["turn"], (workspace / "answer.txt").read_text()) == (
        "succeeded",
        4,
        "42",
    )
    assert model.requests[-1].inputs == ["Remember 42.", "List the files.", "Write it down."]
    async with fabric.start_runtime(config, fork=stored.name, at_turn=1) as fork:
        assert [message["content"] for message in fork.messages] == ["Remember 42.", "I will."]
