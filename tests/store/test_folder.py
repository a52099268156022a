"""What only the folder store has: its files, its formats and the paths that it can live at."""

import json
import os
import shutil
from pathlib import Path

import pytest

from deephost.store.folder.journal_file import JournalFile
from deephost.store.protocol import NewRuntime, Query
from tests.store import fixture
from tests.store.support import add_turns, error_of, raised
from tests.support.configs import deepagents

FIXTURES = Path(__file__).parent.parent / "fixtures"

pytestmark = pytest.mark.store("folder")


@pytest.fixture
def replays(monkeypatch):
    """The folders whose journals have been read."""
    folders, read_new_lines = [], JournalFile.read_new_lines
    monkeypatch.setattr(
        JournalFile, "read_new_lines", lambda self, at: folders.append(at) or read_new_lines(self, at)
    )
    return folders


@pytest.fixture
def format_1(tmp_path):
    (folder,) = shutil.copytree(FIXTURES / "format-1", tmp_path / "artifacts").iterdir()
    return folder


def format_of(folder):
    return json.loads((folder / "runtime.json").read_text())["format_version"]


def test_listing_replays_a_journal_only_to_make_a_missing_summary(store, format_1, replays):
    runtime = store.create(NewRuntime("agent"))
    add_turns(runtime, "one", "two")
    listings = [store.list(Query()) for _ in range(2)]
    assert listings[0] == listings[1] and replays == [format_1]
    assert {info.first_input: info.turns for info in listings[0]} == {"one": 2, "Remember 42.": 3}
    runtime.release()


@pytest.mark.parametrize("summary", [None, b"", b"[]", b'{"summary": 1}'], ids=str)
def test_a_stale_or_damaged_summary_is_rebuilt(store, summary):
    runtime = store.create(NewRuntime("agent"))
    stale = (runtime.folder / "summary.json").read_bytes()
    add_turns(runtime, "one")
    runtime.release()
    (runtime.folder / "summary.json").write_bytes(stale if summary is None else summary)
    assert [(info.state, info.turns) for info in store.list(Query())] == [("stopped", 1)]
    (runtime.folder / "turns.jsonl").write_text("garbage")
    assert [info.state for info in store.list(Query())] == ["unreadable"]


async def test_format_1_is_read_as_it_is_and_becomes_3_when_written_to(fabric, config, model, format_1):
    config["harness"] = deepagents(interrupt_on={"write_file": True})
    journal = (format_1 / "turns.jsonl").read_bytes()
    await fabric.label_runtime(config, format_1.name, labels={"a": "b"})
    transcript = await fabric.read_runtime(config, format_1.name)
    assert [turn.input for turn in transcript.turns] == ["Remember 42.", "List the files.", "Write it down."]
    async with fabric.start_runtime(config, resume=format_1.name) as runtime:
        assert format_of(format_1) == 1
        await runtime.rewind(to_turn=2)
        await runtime.invoke(input="new")
    assert model.requests[-1].inputs == ["Remember 42.", "List the files.", "new"]
    assert format_of(format_1) == 3 and (format_1 / "turns.jsonl").read_bytes().startswith(journal)
    after = await fabric.read_runtime(config, format_1.name)
    assert ([*after.turns[:2], *after.undone], after.info.labels) == (transcript.turns, {"a": "b"})
    async with fabric.start_runtime(config, resume=format_1.name) as runtime:
        await runtime.rewind(to_turn=3)
        assert runtime.approvals == transcript.turns[2].approvals != []
        result = await runtime.decide({runtime.approvals[0].id: {"type": "respond", "message": "Kept."}})
    assert result.output.response == "echo: echo: Kept."


def test_a_copy_under_another_id_has_no_name(store):
    runtime = store.create(NewRuntime("agent", "n"))
    runtime.release()
    shutil.copytree(runtime.folder, runtime.folder.with_name(f"runtime-{'0' * 16}"))
    assert [info.name for info in store.list(Query())] == [None, "n"]


def test_an_owner_whose_folder_was_deleted_does_not_write_to_its_successor(store):
    first = store.create(NewRuntime("agent", "n"))
    shutil.rmtree(first.folder)
    second = store.create(NewRuntime("agent", "n"))
    assert raised(add_turns, first, "late") == "storage_failed"
    first.remove()
    assert store.read(second.runtime_id).turns == []
    second.release()


async def test_deleting_the_artifacts_folder_is_named_as_the_cause(fabric, config, tmp_path):
    async with fabric.start_runtime(config) as runtime:
        pid = (await runtime.invoke(input="one")).metadata["host_pid"]
        shutil.rmtree(tmp_path / "artifacts")
        errors = [(await runtime.invoke(input="two")).error]
        os.kill(pid, 9)
        errors += [(await runtime.invoke(input="three")).error, await error_of(runtime.rewind(to_turn=0))]
    assert all(error.code == "storage_failed" and "was deleted" in error.message for error in errors)
    assert await fabric.list_runtimes(config) == []
    assert (await fabric.run(config, input="anew")).status == "succeeded"


async def test_a_folder_name_that_is_not_utf_8_is_named_as_the_cause(fabric, config, tmp_path):
    (folder := tmp_path / os.fsdecode(b"caf\xe9")).mkdir()
    del config["runtime"]["artifacts"]
    error = await error_of(fabric.start_runtime(config, base_dir=folder))
    assert error.code == "config_invalid" and r"caf\xe9" in error.message and "not UTF-8" in error.message
    assert (await fabric.doctor(config, base_dir=folder)).status == "fail"
    assert await fabric.list_runtimes(config, base_dir=folder) == [] == os.listdir(folder)


async def test_a_path_works_up_to_the_limit_and_past_it_is_named_as_the_cause(fabric, config, tmp_path):
    config["runtime"]["artifacts"] = longest = f"{tmp_path}/{'a' * 200}/".ljust(460, "b")
    result = await fabric.run(config, input="one")
    async with fabric.start_runtime(config, fork=result.runtime_id) as fork:
        assert (await fork.invoke(input="two")).status == "succeeded"
    config["runtime"]["artifacts"] = f"{longest}b"
    error = await error_of(fabric.start_runtime(config))
    assert error.code == "config_invalid" and "461 bytes" in error.message


@pytest.mark.parametrize("stored", ["today", *sorted(path.name for path in FIXTURES.glob("format-[!1]"))])
async def test_a_runtime_that_uses_all_of_its_format_opens_after_a_move(
    fabric, config, model, tmp_path, stored
):
    source = await fixture.record(fabric, tmp_path) if stored == "today" else FIXTURES / stored
    shutil.copytree(source, tmp_path / "artifacts")
    config.update(harness=fixture.HARNESS, environment={})
    (info,) = await fabric.list_runtimes(config, labels={"team": "a"})
    assert (info.name, info.state, info.turns) == (fixture.NAME, "awaiting_approval", 2)
    async with fabric.start_runtime(config, name=fixture.NAME) as runtime:
        repeat = await runtime.invoke(input="Write it down.", idempotency_key="k")
        assert repeat.output.response == "Written."
        assert all(artifact.path.is_relative_to(info.path) for artifact in repeat.artifacts.artifacts)
        assert (
            "a.txt" in (await runtime.decide({runtime.approvals[0].id: {"type": "approve"}})).output.response
        )
        assert model.requests[-1].inputs == ["Remember 42.", "Write it down.", "List the files."]
        if stored != "format-2":  # That release deleted an undone turn's checkpoints.
            assert (await runtime.rewind(to_turn=2)).restored == ["b.txt"]
            await runtime.rewind(to_turn=1)
        assert (await runtime.rewind(to_turn=0)).restored == ["a.txt"]
    undone = (await fabric.read_runtime(config, name=fixture.NAME)).undone
    assert [turn.input for turn in undone] == ["Write it down.", "A mistake.", "List the files.", None]
