"""One owner at a time: through requests, pauses and a database that is away."""

import asyncio
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from deephost import FabricError
from deephost.postgres.connection import Connection
from deephost.postgres.database import POOL_SIZE
from deephost.postgres.heartbeat import LEASE_SECONDS
from deephost.store import store_for
from deephost.store.postgres import leased_copy, leases
from deephost.store.postgres.rows import put_lines
from deephost.store.protocol import NewRuntime
from deephost.system.clock import lease_clock
from tests.store.support import add_turns, caller, error_of, raised, texts
from tests.support.model_server import call
from tests.support.waiting import until

pytestmark = pytest.mark.slow

LAPSE = "UPDATE deephost_runtimes SET lease_until = now()"


def held_back(model, reply):
    """The model gives this reply once the event is set."""
    go = threading.Event()
    model.will(lambda request: go.wait(60) and reply)
    return go


async def test_an_idle_owner_hands_over_on_request_and_takes_the_runtime_back(
    fabric, config, elsewhere, model
):
    async with fabric.start_runtime(config, name="n", wait_seconds=30) as first:
        await first.invoke(input="one")
        assert (await error_of(fabric.start_runtime(elsewhere("b"), name="n"))).code == "runtime_locked"
        async with fabric.start_runtime(elsewhere("b"), name="n", wait_seconds=30) as second:
            await second.invoke(input="two")
            await second.execute("echo 2 > a")
            assert (await first.execute("cat a")).output == "2\n"
            assert (await first.invoke(input="three")).metadata["turn"] == 3
        assert (await fabric.read_runtime(config, name="n")).info.state == "open"
    assert model.requests[-1].inputs == ["one", "two", "three"]


async def test_a_busy_owner_keeps_the_runtime_and_one_that_may_not_wait_fails_by_name(
    fabric, config, elsewhere, model
):
    go = held_back(model, "late")
    async with fabric.start_runtime(config, name="n") as first:
        stream = first.stream(input="one")
        refused = await error_of(fabric.start_runtime(elsewhere("b"), name="n", wait_seconds=1.5))
        go.set()
        assert (refused.code, (await stream.result()).status) == ("runtime_locked", "succeeded")
        async with fabric.start_runtime(elsewhere("b"), name="n", wait_seconds=30):
            assert (await first.invoke(input="two")).error.code == "runtime_locked"
        assert (await first.invoke(input="three")).metadata["turn"] == 2


PAUSED = """
    async with fabric.start_runtime(config, name="n") as runtime:
        results = [await runtime.invoke(input=text) for text in ("one", "too late")]
    os._exit(7 if [result.error.code for result in results] == ["storage_failed"] * 2 else 1)
"""


async def test_an_owner_paused_past_its_lease_neither_writes_nor_starts_a_tool(
    fabric, config, model, tmp_path, sql
):
    go = held_back(model, call("execute", command=f"touch {tmp_path}/ran"))
    with caller(config, PAUSED) as process:
        await until(lambda: model.requests, seconds=60)
        process.send_signal(signal.SIGSTOP)
        try:
            go.set()
            assert (await error_of(fabric.start_runtime(config, name="n"))).code == "runtime_locked"
            sql(LAPSE)
            async with fabric.start_runtime(config, name="n") as runtime:  # On the same disk, too.
                result = await runtime.invoke(input="two")
        finally:
            process.send_signal(signal.SIGCONT)
        assert await asyncio.to_thread(process.wait) == 7
    stored = await fabric.read_runtime(config, name="n")
    assert [(turn.input, turn.status) for turn in stored.turns] == [("one", "failed"), ("two", "succeeded")]
    assert texts(result.output.messages) == ["one", "two", "echo: two"] and not (tmp_path / "ran").exists()


async def test_an_expired_lease_ends_the_turn_but_not_an_unclaimed_runtime(
    fabric, config, model, tmp_path, sql
):
    go = held_back(model, call("execute", command=f"touch {tmp_path}/ran"))
    async with fabric.start_runtime(config) as runtime:
        stream = runtime.stream(input="one")
        await until(lambda: model.requests)
        sql(LAPSE)
        go.set()
        assert (await stream.result()).error.code == "storage_failed" and not (tmp_path / "ran").exists()
        assert (await runtime.invoke(input="two")).status == "succeeded"


async def test_work_resumes_when_the_database_is_back(fabric, config, elsewhere, model, cluster, tmp_path):
    async with fabric.start_runtime(config, name="n") as runtime:
        await runtime.invoke(input="one")
        go = held_back(model, call("execute", command=f"touch {tmp_path}/ran"))
        stream = runtime.stream(input="cut")
        await until(lambda: len(model.requests) == 2)
        cluster.stop()
        go.set()
        results = [await stream.result(), await runtime.invoke(input="lost")]
        refusals = [fabric.start_runtime(config), fabric.list_runtimes(config), runtime.execute("true")]
        codes = [result.error.code for result in results] + [(await error_of(each)).code for each in refusals]
        assert set(codes) == {"storage_failed"} and not (tmp_path / "ran").exists()
        cluster.start()
        assert (await error_of(fabric.start_runtime(elsewhere("b"), name="n"))).code == "runtime_locked"
        last = await runtime.invoke(input="two")
    async with fabric.start_runtime(elsewhere("b"), name="n") as resumed:
        assert resumed.messages == last.output.messages
    assert model.requests[-1].inputs == ["one", "cut", "two"]


@pytest.mark.parametrize("stops", ["before", "after"])
async def test_a_process_without_runtimes_stops_calling_a_database_that_is_gone(
    fabric, config, cluster, monkeypatch, stops
):
    others = set(threading.enumerate())
    runtime = await fabric.start_runtime(config)
    (heartbeat,) = [thread for thread in set(threading.enumerate()) - others if "heartbeat" in thread.name]
    monkeypatch.setattr(leases, "LEASE_SECONDS", 1)
    if stops == "before":
        await runtime.stop()
    cluster.stop()
    await runtime.stop()
    await until(lambda: not heartbeat.is_alive())
    cluster.start()
    assert (await fabric.run(config, input="again")).status == "succeeded"


def test_calls_to_a_frozen_database_time_out(fabric, config, cluster, monkeypatch):
    runtime = (store := store_for(fabric.plan(config))).create(NewRuntime("agent"))
    with monkeypatch.context() as patch:
        patch.setattr(Connection, "answer_seconds", 0.3)
        cluster.send(signal.SIGSTOP)
        assert raised(add_turns, runtime, "lost") == "storage_failed"
    cluster.send(signal.SIGCONT)
    add_turns(runtime, "one")
    assert [turn.input for turn in store.read(runtime.runtime_id).turns] == ["one"]
    runtime.release()


def test_an_owner_cannot_write_to_a_recreated_runtime_or_past_lost_commits(fabric, config, sql):
    store = store_for(fabric.plan(config))
    stale = store.create(NewRuntime("agent", "n"))
    sql(LAPSE)
    store.remove(stale.runtime_id)
    namesake = store.create(NewRuntime("agent", "n"))
    assert raised(add_turns, stale, "late") == raised(stale.lease.reacquire) == "storage_failed"
    stale.release()
    add_turns(namesake, "one")
    assert store.read(namesake.runtime_id).info.state == "open"
    sql("DELETE FROM deephost_lines; UPDATE deephost_runtimes SET version = 0")  # As after a failover.
    assert raised(add_turns, namesake, "two") == raised(namesake.lease.reacquire) == "storage_failed"
    namesake.release()


def test_only_one_concurrent_acquire_wins(fabric, config):
    (runtime := (store := store_for(fabric.plan(config))).create(NewRuntime("agent"))).release()

    def take(_):
        try:
            return store.own(runtime.runtime_id)
        except FabricError as error:
            return error.code

    with ThreadPoolExecutor(8) as threads:
        (winner,) = (each for each in list(threads.map(take, range(8))) if each != "runtime_locked")
    winner.release()


def test_connections_do_not_grow_with_runtimes_and_leases_are_renewed(fabric, config, sql):
    store = store_for(fabric.plan(config))
    with ThreadPoolExecutor(32) as threads:
        runtimes = list(threads.map(lambda _: store.create(NewRuntime("agent")), range(100)))
        list(threads.map(lambda runtime: add_turns(runtime, "one"), runtimes))
    ours = "application_name = 'deephost' AND datname = current_database()"
    assert sql(f"SELECT count(*) FROM pg_stat_activity WHERE {ours}")[0][0] <= POOL_SIZE + 1
    [(latest,)] = sql("SELECT max(lease_until) FROM deephost_runtimes")
    asyncio.run(until(lambda: not sql("SELECT FROM deephost_runtimes WHERE lease_until <= %s", latest)))
    for runtime in runtimes:
        runtime.release()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_leaves_its_parents_connections_alone(fabric, config):
    runtime = store_for(plan := fabric.plan(config)).create(NewRuntime("agent"))
    if (child := os.fork()) == 0:
        os._exit(raised(store_for(plan).own, runtime.runtime_id) != "runtime_locked")
    assert os.waitpid(child, 0)[1] == 0
    add_turns(runtime, "one")
    assert raised(store_for(plan).own, runtime.runtime_id) == "runtime_locked"
    runtime.release()


def test_a_locally_expired_lease_is_not_renewed(fabric, config, sql):
    store = store_for(fabric.plan(config))
    stale, sound = (store.create(NewRuntime("agent")) for _ in range(2))
    add_turns(stale, "one")
    sql("UPDATE deephost_runtimes SET version = 0")  # As after a failover.
    assert raised(add_turns, stale, "two") == "storage_failed"
    [(now,)], renewed = sql("SELECT now()"), "SELECT runtime_id FROM deephost_runtimes WHERE seen_at > %s"
    asyncio.run(until(lambda: (sound.runtime_id,) in sql(renewed, now)))
    [(now,)] = sql("SELECT now()")  # That renewal may have begun before the lapse.
    asyncio.run(until(lambda: sql(renewed, now)))
    assert sql(renewed, now) == [(sound.runtime_id,)]
    for runtime in (stale, sound):
        runtime.release()


def test_a_write_that_takes_longer_than_the_lease_keeps_it(fabric, config, monkeypatch):
    def slowly(connection, *arguments):
        connection.execute(LAPSE)
        monkeypatch.setattr(leases, "lease_clock", lambda: lease_clock() + LEASE_SECONDS)
        put_lines(connection, *arguments)

    runtime = (store := store_for(fabric.plan(config))).create(NewRuntime("agent"))
    monkeypatch.setattr(leased_copy, "put_lines", slowly)
    add_turns(runtime, "one")
    assert not runtime.lease.has_expired and raised(store.own, runtime.runtime_id) == "runtime_locked"
    runtime.release()


WORKING = """
    await fabric.run(config, name="n", input="one")
"""


@pytest.mark.parametrize("machine", ["artifacts", "b"])
async def test_the_turn_of_a_killed_owner_is_undone_with_its_files(
    fabric, config, elsewhere, model, tmp_path, machine
):
    async with fabric.start_runtime(config, name="n") as runtime:
        await runtime.execute("echo old > edited")
    model.will(
        call("write_file", file_path="written", content="new"),
        call("execute", command="echo new > edited"),
        call("execute", command=f"touch during {tmp_path}/began; sleep 100"),
    )
    with caller(config, WORKING) as process:
        try:
            await until((tmp_path / "began").exists, seconds=60)
        finally:
            process.kill()
    async with fabric.start_runtime(elsewhere(machine), name="n", wait_seconds=30) as runtime:
        assert (await runtime.execute("cat edited written")).output == "new\nnew"
        assert sorted((await runtime.rewind(to_turn=0)).restored) == ["edited", "written"]
        assert (await runtime.execute("ls; cat edited")).output == "edited\nold\n"
    async with fabric.start_runtime(elsewhere("c"), name="n") as runtime:
        await runtime.rewind(to_turn=1)
        assert (await runtime.execute("cat edited written")).output == "new\nnew"
