"""The limits of what the server keeps."""

import asyncio

import pytest

from deephost.frontends.server.errors import ApiError
from deephost.frontends.server.settings import Limits
from deephost.frontends.server.state.assistants import Assistant, Assistants
from deephost.frontends.server.state.folder import FolderState
from deephost.frontends.server.state.postgres.state import PostgresState
from deephost.frontends.server.state.records import Frame, Run, RunInput, Submission, Thread, ThreadQuery
from deephost.frontends.server.users import RecentUsers
from deephost.frontends.server.workers.scheduler import Scheduler
from deephost.postgres.database import database_at

LIMITS = Limits(
    assistant_versions_per_user=3, queued_runs_per_thread=2, event_bytes_per_run=20_000, event_bytes=30_000
)


@pytest.fixture
async def state(store_settings, tmp_path):
    if store_settings:
        state = PostgresState(database_at(store_settings["store"]), LIMITS, ["a"], ())
    else:
        state = FolderState(tmp_path, LIMITS)
    yield state
    await state.close()


async def new_run(state, thread_id=None):
    run = Run(thread_id=thread_id or (await state.add_thread(Thread(owner=""))).thread_id, assistant_id="a")
    await state.add_runs(
        [Submission(run, RunInput(messages=[{"role": "user", "content": "for no one's eyes"}]))]
    )
    return run


def succeeded(run):
    return run.model_copy(update={"status": "success"})


async def numbers(reader):
    return [number async for batch in reader for number, _ in batch]


async def test_a_threads_run_queue_is_bounded(state):
    thread_id = (await new_run(state)).thread_id
    await new_run(state, thread_id)
    with pytest.raises(ApiError) as refused:
        await new_run(state, thread_id)
    assert refused.value.status_code == 429


async def test_threads_are_found_by_whatever_their_metadata_and_owner_hold(state):
    owner = "\x00" + "".join(map(chr, range(0x20000, 0x203E7)))
    odd = [
        "\x00",
        "\x01\x01",
        "\x01",
        "\\u0000",
        "\\\x00",
        "",
        1,
        True,
        "1",
        None,
        10**30,
        [1.5],
        {"\x00": 0},
    ]
    threads = [await state.add_thread(Thread(owner=owner, metadata={"\x00": it})) for it in odd]
    for thread in threads:
        query = ThreadQuery(owner, thread.metadata, "idle", [each.thread_id for each in threads])
        assert await state.search_threads(query, "thread_id", False, 20, 0) == [thread]
    assert [await state.count_threads(ThreadQuery(it, {})) for it in (owner, owner[1:])] == [len(odd), 0]


async def test_a_rollback_that_comes_as_a_run_ends_is_not_lost(state):
    run = await new_run(state)
    await state.claim(run.thread_id)
    await state.cancel_run(run.thread_id, run.run_id, "rollback")
    assert not await state.finish(succeeded(run), None, [])
    assert (await state.claim(run.thread_id)).run.cancel == "rollback"


@pytest.mark.store("folder")
async def test_a_reader_that_stalls_misses_old_events_and_holds_up_no_other(state):
    run = await new_run(state)
    quick, stalled = state.follow(run, -1), state.follow(run, -1)
    for number in range(100):
        state.publish(run.run_id, [frame := Frame("values", b"x" * 850)])
        assert await anext(quick) == [(number, frame)]
    await state.finish(succeeded(run), None, [])
    assert await numbers(stalled) == list(range(80, 100))

    state.publish((await new_run(state)).run_id, [frame] * 20)
    assert await numbers(state.follow(run, -1)) == []  # Runs that have ended make room first.


async def test_an_input_is_not_kept_past_its_run(tmp_path):
    state = FolderState(tmp_path, LIMITS)
    await state.finish(succeeded(await new_run(state)), None, [])
    await state.close()
    assert not any(b"no one's eyes" in path.read_bytes() for path in tmp_path.iterdir())


async def test_a_start_deletes_the_temporary_threads_that_a_crash_left_without_a_run(tmp_path):
    state = FolderState(tmp_path, LIMITS)
    left, queued, kept = [
        await state.add_thread(Thread(owner="", temporary=it)) for it in (True, True, False)
    ]
    await new_run(state, queued.thread_id)
    await state.close()

    state = FolderState(tmp_path, LIMITS)
    scheduler = Scheduler(state, {}, Limits(hosts=0), RecentUsers())
    listening = asyncio.create_task(scheduler.listen(lambda job: None))
    while await state.thread(left.thread_id):
        await asyncio.sleep(0.01)
    assert [bool(await state.thread(thread.thread_id)) for thread in (queued, kept)] == [True, True]
    listening.cancel()
    await state.close()


async def accepted(attempts):
    outcomes = await asyncio.gather(*attempts, return_exceptions=True)
    assert all(isinstance(each, ApiError) for each in outcomes if isinstance(each, Exception))
    return sum(not isinstance(each, Exception) for each in outcomes)


async def test_a_users_limit_on_runs_holds_when_they_come_at_once(state):
    threads = [await state.add_thread(Thread(owner="ann")) for _ in range(120)]
    assert await accepted(new_run(state, thread.thread_id) for thread in threads) == 100


async def test_a_users_assistants_are_limited_with_their_versions(state):
    def add(owner, name):
        assistant = Assistant(owner=owner, id=name, graph_id="a")
        return state.write(lambda tables: Assistants(tables, owner).add(assistant))

    def revise(tables):
        assistants = Assistants(tables, "ann")
        assistants.save_as_new_version(assistants.get("first", lock=True))

    await add("ann", "first")
    await state.write(revise)
    assert await accepted(add("ann", name) for name in "abcdef") == 1
    with pytest.raises(ApiError, match="3 versions"):
        await state.write(revise)
    assert (await state.read(lambda tables: Assistants(tables, "ann").get("first"))).version == 2
    assert await add("bob", "first")
    await state.write(lambda tables: Assistants(tables, "ann").delete("first"))
    assert await add("ann", "another")


async def test_a_checkpoint_leaves_no_trace_of_a_deleted_run(tmp_path):
    state = FolderState(tmp_path, LIMITS)
    await state.delete_thread((await new_run(state)).thread_id)
    await state.checkpoint()
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    await state.close()
    assert b"for no one's eyes" not in stored
