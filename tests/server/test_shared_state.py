"""Replicas' state in Postgres, with several of them in this one process."""

import asyncio

import pytest

from deephost import FabricError
from deephost.frontends.server.settings import Limits
from deephost.frontends.server.state.folder import FolderState
from deephost.frontends.server.state.postgres.migration import copy_server_state
from deephost.frontends.server.state.postgres.state import PostgresState
from deephost.frontends.server.state.records import Frame, NotThreadOwner, Thread, ThreadQuery
from deephost.postgres.database import database_at
from tests.server.test_owned_records import Note
from tests.server.test_state import LIMITS, new_run, numbers, succeeded
from tests.support.waiting import until

pytestmark = pytest.mark.slow

FRAME = Frame("values", b"x" * 1000)


@pytest.fixture
async def replica(cluster, database):
    opened = []

    def replica(limits=LIMITS, agents=("a",), users=()):
        opened.append(PostgresState(database_at(cluster.url(database)), limits, list(agents), users))
        return opened[-1]

    yield replica
    for state in opened:
        await state.close()


@pytest.fixture
def query(cluster, database):
    return lambda sql, *values: cluster.query(sql, values, database)


async def test_a_replica_that_has_lost_a_thread_can_neither_publish_nor_finish_nor_claim(replica, query):
    old, new = replica(), replica()
    run = await new_run(old)
    await new_run(new, run.thread_id)
    await old.claim(run.thread_id)
    with pytest.raises(NotThreadOwner):
        await new.claim(run.thread_id)
    query("UPDATE deephost_threads SET worker = 'one that has died'")
    assert (await new.claim(run.thread_id)).run.attempt == 2

    own = await new_run(old)
    await old.claim(own.thread_id)
    for each in (run, own):  # These go in one write.
        old.publish(each.run_id, [FRAME])
    await anext(old.follow(own, -1))
    assert not await old.finish(succeeded(run), None, [FRAME])
    assert await new.finish(succeeded(run), None, [])
    assert await numbers(old.follow(run, -1)) == []
    await new.release_thread(run.thread_id)
    with pytest.raises(NotThreadOwner):
        await old.claim(run.thread_id)
    await old.release_thread(run.thread_id)
    assert await old.claim(run.thread_id)


async def test_a_run_waits_for_a_replica_that_serves_its_agent(replica):
    serving, other = replica(), replica(agents=["b"])
    run = await new_run(serving)
    with pytest.raises(NotThreadOwner):
        await other.claim(run.thread_id)
    await serving.close()
    assert await other.claim(run.thread_id)  # To fail it by name.


async def test_events_are_bounded_and_expire(replica, query):
    state = replica(Limits(event_bytes_per_run=10_000, event_bytes=15_000, event_seconds=0.2))
    runs = [await new_run(state) for _ in range(2)]
    for run in runs:
        await state.claim(run.thread_id)
        reader = state.follow(run, -1)
        for number in range(0, 20, 4):
            state.publish(run.run_id, [FRAME] * 4)
            assert (await anext(reader))[0] == (number, FRAME)
        assert (await anext(state.follow(run, -1)))[0][0] >= 12
    size = "SELECT coalesce(sum(length(frames)), 0) FROM deephost_run_events"
    await until(lambda: 0 < query(size)[0][0] <= 15_000)
    for run in runs:
        await state.finish(succeeded(run), None, [FRAME])
    await until(lambda: query(size) == [(0,)])


async def test_a_poll_finds_a_cancel_whose_notice_was_lost(replica, query):
    state = replica()
    run = await new_run(state)
    await state.claim(run.thread_id)
    query("UPDATE deephost_runs SET cancel = 'interrupt'")
    while (signal := await state.signal()).kind == "queued":
        pass
    assert signal[:3] == ("interrupt", run.thread_id, run.run_id)


async def test_a_temporary_thread_that_a_crash_left_is_abandoned(replica):
    first = replica(Limits(event_seconds=0.1))
    await first.add_thread(Thread(owner="", temporary=True))
    left = await first.add_thread(Thread(owner="", temporary=True, updated_at=0))
    assert (await first.signal())[:3] == ("abandoned", left.thread_id, "")


async def test_a_stopped_servers_threads_and_runs_are_copied_once(replica, cluster, database, tmp_path):
    target, folder = database_at(cluster.url(database)), FolderState(tmp_path, LIMITS)
    thread = await folder.add_thread(Thread(owner="ada", metadata={"title": "Old"}))
    ended, queued = [await new_run(folder, thread.thread_id) for _ in range(2)]
    await folder.finish(succeeded(ended), None, [])
    thread, runs = await folder.thread(thread.thread_id), await folder.runs(thread.thread_id, None, 10, 0)
    with pytest.raises(FabricError, match="Another server is using"):
        await asyncio.to_thread(copy_server_state, tmp_path, target)
    await folder.close()

    assert copy_server_state(tmp_path / "absent", target) == (0, 0, 0)
    assert [copy_server_state(tmp_path, target) for _ in range(2)] == [(1, 2, 0), (0, 0, 1)]
    state = replica()
    assert await state.search_threads(ThreadQuery("ada", {"title": "Old"}), "status", True, 10, 0) == [thread]
    assert await state.runs(thread.thread_id, None, 10, 0) == runs
    with pytest.raises(NotThreadOwner):
        await state.claim(thread.thread_id)
    assert (await replica(users=["ada"]).claim(thread.thread_id)).run.run_id == queued.run_id


async def test_a_repeated_copy_brings_back_nothing_that_was_deleted(replica, cluster, database, tmp_path):
    target, folder = database_at(cluster.url(database)), FolderState(tmp_path, LIMITS)
    thread, note = await folder.add_thread(Thread(owner="ada")), Note(owner="ada")
    await folder.write(lambda tables: tables.records(Note).add(note))
    await folder.close()
    copy_server_state(tmp_path, target)
    state = replica()
    await state.delete_thread(thread.thread_id)
    assert await state.write(lambda tables: tables.records(Note).delete("ada", note.id))

    assert copy_server_state(tmp_path, target) == (0, 0, 1)
    assert await state.thread(thread.thread_id) is None
    assert await state.read(lambda tables: tables.records(Note).get("ada", note.id)) is None
