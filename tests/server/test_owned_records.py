"""A kind of record is one class, on SQLite and on Postgres, and what 0.2.0 stored still opens."""

import asyncio
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import pytest
from pydantic import Field

from deephost.frontends.server.state.folder import FolderState
from deephost.frontends.server.state.owned import OwnedRecord
from deephost.frontends.server.state.postgres.migration import copy_server_state
from deephost.frontends.server.state.postgres.state import PostgresState
from deephost.frontends.server.state.records import Thread, ThreadQuery
from deephost.postgres.database import database_at
from tests.server.test_state import LIMITS

RELEASED = Path(__file__).parents[1] / "fixtures/server-0.2.0"


class Note(OwnedRecord):
    kind = "note"
    searchable = ("metadata",)

    text: str = ""
    metadata: dict = Field(default_factory=dict)


class Alarm(OwnedRecord):
    kind = "alarm"
    searchable = ("id", "due_at")


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def url(request):
    if request.param == "postgres":
        return request.getfixturevalue("cluster").url(request.getfixturevalue("database"))
    return None


@pytest.fixture
async def state(url, tmp_path):
    state = PostgresState(database_at(url), LIMITS, ["a"], ()) if url else FolderState(tmp_path, LIMITS)
    yield state
    await state.close()


async def test_a_record_belongs_to_its_owner_and_its_kind(state):
    def check(tables):
        notes = tables.records(Note)
        note = Note(owner="ada\0", id="\0" + "x" * 9000, text="One.\0")
        assert notes.add(note)
        assert not notes.add(note.model_copy(update={"text": "Two."}))
        assert notes.get(note.owner, note.id, lock=True) == note
        assert tables.records(Alarm).get(note.owner, note.id) is None
        assert notes.get("bob", note.id) is None
        assert not notes.update(Note(owner="bob", id=note.id))
        assert not notes.delete("bob", note.id)
        assert notes.add(Note(owner="bob", id=note.id))
        note.text = "Three."
        assert notes.update(note)
        assert notes.search(note.owner, {}, limit=10) == [note]
        assert notes.delete(note.owner, note.id)
        assert [notes.count(owner, {}) for owner in (note.owner, "bob")] == [0, 1]

    await state.write(check)


async def test_records_are_searched_and_paged(state):
    def check(tables):
        notes = tables.records(Note)
        for number in range(5):
            notes.add(Note(owner="", id=str(number), created_at=number, metadata={"\0": number % 2, "a": 1}))
        even = {"metadata": {"\0": 0}}
        assert notes.count("", even) == 3
        assert [note.id for note in notes.search("", even, limit=2, offset=1)] == ["2", "0"]
        assert [note.id for note in notes.search("", {}, limit=2, descending=False)] == ["0", "1"]
        with pytest.raises(ValueError, match="searchable lacks"):
            notes.count("", {"text": ""})

    await state.write(check)


async def test_records_are_sorted_read_and_deleted_by_their_searchable_fields(state):
    def check(tables):
        alarms = tables.records(Alarm)
        for name, due_at in (("a", 10), ("b", None), ("c", 9.5)):
            alarms.add(Alarm(owner="", id=name, due_at=due_at))
        alarms.add(Alarm(owner="bob", id="a"))
        assert [alarm.id for alarm in alarms.search("", {}, limit=9, sort_by="due_at")] == ["a", "c", "b"]
        assert [alarm.id for alarm in alarms.search("", {}, limit=9, sort_by="id")] == ["c", "b", "a"]
        alarms.delete_all("", {"id": "a"})
        assert sorted(alarms.values("", {}, ["id", "due_at"])) == [("b", None), ("c", 9.5)]
        assert alarms.count("bob", {}) == 1

    await state.write(check)


async def test_a_record_and_a_thread_are_stored_together_or_not_at_all(state):
    def fail(tables):
        tables.records(Note).add(Note(owner=""))
        tables.add_thread(Thread(thread_id="t", owner=""))
        raise KeyError

    with pytest.raises(KeyError):
        await state.write(fail)
    assert await state.read(lambda tables: tables.records(Note).count("", {})) == 0
    assert await state.thread("t") is None


async def test_a_due_record_is_taken_once(state, url):
    alarms = [Alarm(owner=str(due_at), due_at=due_at) for due_at in (2, 1, 9, None)]
    await state.write(lambda tables: [tables.records(Alarm).add(alarm) for alarm in alarms])
    overlap = threading.Barrier(2 if url else 1)

    def take(tables):
        (alarm,) = tables.records(Alarm).due(now=5, limit=1)
        overlap.wait(60)
        alarm.due_at = None
        tables.records(Alarm).update(alarm)
        return alarm.owner

    assert sorted(await asyncio.gather(state.write(take), state.write(take))) == ["1", "2"]
    assert await state.write(lambda tables: tables.records(Alarm).due(now=5, limit=10)) == []


async def test_what_the_last_release_stored_opens_and_takes_records(url, tmp_path):
    with closing(sqlite3.connect(tmp_path / "state.sqlite")) as file:
        file.executescript((RELEASED / "sqlite.sql").read_text())
    state = FolderState(tmp_path, LIMITS)
    note = Note(owner="ada", metadata={"\0": 1})
    await state.write(lambda tables: tables.records(Note).add(note))
    if url:
        await state.close()
        database = database_at(url)
        with database.connection() as connection:
            connection.execute((RELEASED / "postgres.sql").read_text())
        assert [copy_server_state(tmp_path, database) for _ in range(2)] == [(1, 2, 0), (0, 0, 1)]
        state = PostgresState(database, LIMITS, ["a"], ["ada"])
    assert await state.count_threads(ThreadQuery("ada", {"title": "Old"})) == 1
    assert [run.status for run in await state.runs("t", None, 10, 0)] == ["pending", "success"]
    assert (await state.claim("t")).run_input.messages == [{"role": "user", "content": "Hi."}]
    where = {"metadata": note.metadata}
    assert await state.read(lambda tables: tables.records(Note).search("ada", where, limit=10)) == [note]
    await state.close()
