"""A thread is deleted whole, wherever a crash cuts that short."""

import pytest

from deephost import Fabric, FabricConfig
from deephost.frontends.server.agents import Agent
from deephost.frontends.server.settings import Limits, Settings
from deephost.frontends.server.state.deletions import Deletion
from deephost.frontends.server.state.folder import FolderState
from deephost.frontends.server.state.postgres.state import PostgresState
from deephost.frontends.server.state.records import Run, RunInput, Submission, Thread
from deephost.frontends.server.users import ANONYMOUS, RecentUsers
from deephost.frontends.server.workers import deletion
from deephost.frontends.server.workers.scheduler import Scheduler
from deephost.store.workdir import runtime_folder
from tests.server.support import scripted


@pytest.fixture
def agent(store_settings, tmp_path):
    runtime = {**store_settings, "artifacts": str(tmp_path / "artifacts")}
    return Agent(FabricConfig.from_mapping(scripted("echo", runtime=runtime)), Settings())


@pytest.fixture
async def state(agent, tmp_path):
    if agent.database:
        state = PostgresState(agent.database, Limits(), ["echo"], ())
    else:
        state = FolderState(tmp_path / "state", Limits())
    yield state
    await state.close()


@pytest.fixture
def scheduler(state, agent):
    return Scheduler(state, {"echo": agent}, Limits(), RecentUsers())


async def stored_thread(state, agent):
    thread = await state.add_thread(Thread(owner="", agent="echo"))
    await agent.upload(thread, ANONYMOUS, {"private.txt": b"private"})
    return thread


async def remains(state, agent):
    """How many runtimes, files and unfinished deletions there are."""
    return (
        len(await Fabric().list_runtimes(agent.config)),
        len(list(agent.artifacts.rglob("private.txt"))),
        await state.read(lambda tables: tables.records(Deletion).count("", {})),
    )


async def test_a_delete_that_got_no_further_than_its_transaction_is_finished(state, agent, scheduler):
    old = await stored_thread(state, agent)
    await state.delete_thread(old.thread_id)
    assert await remains(state, agent) == (1, 1, 1)
    new = await state.add_thread(Thread(owner="", thread_id=old.thread_id, agent="echo"))
    await agent.upload(new, ANONYMOUS, {"new.txt": b"new"})

    await scheduler.deleter.finish_due()
    assert await remains(state, agent) == (1, 0, 0)
    await scheduler.delete(old)  # A request that is late must not take the new thread of that id.
    assert await state.thread(new.thread_id) and await agent.read(new)


async def test_a_copy_that_is_cut_short_leaves_no_runtime(state, agent, scheduler, monkeypatch):
    source = await stored_thread(state, agent)
    copy = Thread(owner="", agent="echo")
    monkeypatch.setattr(deletion, "_ADDING_SECONDS", 0)
    with pytest.raises(SystemExit):
        async with scheduler.deleter.adding(copy):
            await agent.fork(source, copy, ANONYMOUS)
            raise SystemExit
    assert await remains(state, agent) == (2, 2, 1)
    await scheduler.deleter.finish_due()
    assert await remains(state, agent) == (1, 1, 0)


@pytest.mark.store("folder")
async def test_a_delete_that_ended_among_the_files_is_finished(state, agent, scheduler, monkeypatch):
    thread = await stored_thread(state, agent)
    with monkeypatch.context() as patch:
        patch.setattr(runtime_folder, "remove_folder", lambda folder: None)
        await scheduler.delete(thread)
    assert await remains(state, agent) == (0, 1, 1)
    await scheduler.deleter.finish_due()
    assert await remains(state, agent) == (0, 0, 0)


async def test_a_runtime_that_a_dying_worker_makes_after_the_delete_goes_too(
    state, agent, scheduler, monkeypatch
):
    thread = await state.add_thread(Thread(owner=""))
    await state.add_runs([Submission(Run(thread_id=thread.thread_id, assistant_id="echo"), RunInput())])
    await scheduler.delete(thread)
    await agent.upload(thread, ANONYMOUS, {"private.txt": b"private"})
    assert await remains(state, agent) == (1, 1, 1)

    monkeypatch.setattr(deletion, "_RETRY_SECONDS", 0)
    await state.write(lambda tables: tables.rows("UPDATE @records SET due_at = 0"))
    await scheduler.deleter.finish_due()
    assert await remains(state, agent) == (0, 0, 0)
