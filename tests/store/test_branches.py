"""A rewind to an undone turn brings its branch back, as the model saw it."""

import asyncio
import os
import random
import shutil
import signal
from pathlib import Path

import pytest

from deephost.postgres.database import database_at
from deephost.store.postgres.migration import import_runtimes
from deephost.store.protocol import NewRuntime
from deephost.store.record import FORMAT_VERSION
from tests.store import fixture
from tests.store.support import add_turns, caller, error_of, folder_of, rewind_line, texts
from tests.support.configs import deepagents
from tests.support.model_server import call, hang
from tests.support.waiting import until


async def say(runtime, *inputs):
    for text in inputs:
        await runtime.invoke(input=text, idempotency_key=text)


async def respond(runtime, message):
    return await runtime.decide({runtime.approvals[0].id: {"type": "respond", "message": message}})


def lose_working_copy(config, tmp_path, runtime):
    """With Postgres, the next owner is as good as another machine."""
    if "store" in config["runtime"]:
        shutil.rmtree(folder_of(tmp_path, runtime.runtime_id))


async def test_a_branch_comes_back_and_can_be_forked(fabric, config, model, tmp_path):
    history = [{"role": "user", "content": "0"}]
    async with fabric.start_runtime(config, name="n", history=history) as runtime:
        await say(runtime, "1", "2", "3")
        first = runtime.messages
        await runtime.rewind(to_turn=1)
        await say(runtime, "4")
        async with fabric.start_runtime(config, fork=runtime.runtime_id, at_turn=2) as fork:
            await say(fork, "forked")
        assert model.requests[-1].inputs == ["0", "1", "2", "forked"]
    lose_working_copy(config, tmp_path, runtime)
    async with fabric.start_runtime(config, name="n") as runtime:
        jumped = await runtime.rewind(to_turn=3)
        assert (jumped.undone_turns, jumped.redone_turns, runtime.messages) == ([4], [2, 3], first)
        repeated = await runtime.invoke(input="4", idempotency_key="4")
        assert texts(repeated.output.messages) == ["0", "1", "echo: 1", "4", "echo: 4"]
        await say(runtime, "5")
        assert model.requests[-1].inputs == ["0", "1", "2", "3", "5"]
    lose_working_copy(config, tmp_path, runtime)
    async with fabric.start_runtime(config, name="n") as runtime:
        assert texts(runtime.messages)[-4:] == ["3", "echo: 3", "5", "echo: 5"]
    transcript = await fabric.read_runtime(config, name="n")
    assert [(turn.number, turn.previous) for turn in transcript.turns] == [(1, 0), (2, 1), (3, 2), (5, 3)]
    assert [(turn.number, turn.previous) for turn in transcript.undone] == [(4, 1)]


@pytest.mark.slow
async def test_branches_that_answer_one_approval_differently_stay_apart(fabric, config, model):
    """Dropping the approval adds to turn 1 itself, after turn 2 has grown from it."""
    config["harness"] = deepagents(interrupt_on={"ls": True})
    model.will(call("task", description="Go.", subagent_type="general-purpose"), *[call("ls", path="/")] * 2)
    async with fabric.start_runtime(config) as runtime:
        first = await runtime.invoke(input="go")
        second = await respond(runtime, "left")
        await runtime.rewind(to_turn=1)
        await runtime.cancel()
        await say(runtime, "instead")
        dropped = runtime.messages

        await runtime.rewind(to_turn=2)
        assert runtime.approvals == second.approvals
        assert (await respond(runtime, "again")).output.response == "echo: echo: again"
        assert "left" in str(model.requests[-2].messages)
        await runtime.rewind(to_turn=1)
        assert runtime.approvals == first.approvals
        await runtime.rewind(to_turn=3)
        await say(runtime, "more")
        assert runtime.messages[:-2] == dropped and model.requests[-1].inputs == ["go", "instead", "more"]


@pytest.mark.slow
async def test_a_turn_whose_host_died_comes_back_with_what_it_had_done(fabric, config, model):
    model.will("one", call("ls", path="/"), hang())
    async with fabric.start_runtime(config) as runtime:
        pid = (await runtime.invoke(input="one")).metadata["host_pid"]
        stream = runtime.stream(input="two")
        await until(lambda: len(model.requests) == 3)
        os.kill(pid, signal.SIGKILL)
        await stream.result()
        await runtime.rewind(to_turn=0)
        await say(runtime, "other")
        await runtime.rewind(to_turn=2)
        await say(runtime, "three")
    assert model.requests[-1].messages[:-1] == model.requests[2].messages


@pytest.mark.store("folder")
async def test_two_branches_never_share_a_call_id(fabric, config, model):
    """An offloaded result and an approval are known by it."""
    model.quirks.add("same_ids")
    ids = set()
    async with fabric.start_runtime(config) as runtime:
        for _ in range(2):
            model.will(call("ls", path="/"))
            await runtime.invoke(input="look")
            ids.add(runtime.messages[1]["tool_calls"][0]["id"])
            await runtime.rewind(to_turn=0)
    assert len(ids) == 2


def test_a_branch_that_a_snapshot_skips_comes_back(store):
    runtime = store.create(NewRuntime("agent"))
    add_turns(runtime, *map(str, range(1, 101)))
    whole = list(runtime.journal.history)
    runtime.append(rewind_line(runtime, 50), sync=False)
    runtime.release()
    runtime = store.own(runtime.runtime_id)
    add_turns(runtime, "other")
    route = runtime.journal.route_to(100)
    assert (route.undone, route.redone) == ([101], list(range(51, 101)))
    runtime.append(rewind_line(runtime, 100), sync=False)
    assert runtime.journal.history == whole
    runtime.release()


DYING = """
    from deephost.store.workdir import branches
    async with fabric.start_runtime(config, name="n") as runtime:
        Owner = type(runtime._session.stored)
        real = {0}
        {0} = lambda *args, **keywords: (real(*args, **keywords), os._exit(9))
        await runtime.rewind(to_turn=3)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "dies_after",
    ["branches.replace_file", "Owner.append", "branches.cut_checkpoints", "Owner.switch_checkpoints"],
)
async def test_a_branch_switch_is_atomic_if_the_caller_dies(fabric, config, model, tmp_path, dies_after):
    async with fabric.start_runtime(config, name="n") as runtime:
        await say(runtime, "1", "2", "3")
        await runtime.rewind(to_turn=1)
        await say(runtime, "4")
    with caller(config, DYING.format(dies_after)) as process:
        assert await asyncio.to_thread(process.wait) == 9
    if dies_after == "Owner.append":
        lose_working_copy(config, tmp_path, runtime)
    branch = ["1", "4"] if dies_after == "branches.replace_file" else ["1", "2", "3"]
    async with fabric.start_runtime(config, fork=runtime.runtime_id) as fork:
        await say(fork, "5")
    async with fabric.start_runtime(config, name="n", wait_seconds=30) as runtime:
        await say(runtime, "5")
        await runtime.rewind(to_turn=4)
        await say(runtime, "6")
    assert [request.inputs for request in model.requests[-3:]] == [[*branch, "5"]] * 2 + [["1", "4", "6"]]


@pytest.mark.store("folder")
async def test_a_branch_whose_checkpoints_are_damaged_is_refused(fabric, config, model, tmp_path):
    async with fabric.start_runtime(config) as runtime:
        await say(runtime, "1")
        await runtime.rewind(to_turn=0)
        saved = folder_of(tmp_path, runtime.runtime_id) / "turns/1/checkpoints.sqlite"
        for damaged in (saved.read_bytes()[:5000], b"", b"garbage" * 999):
            saved.write_bytes(damaged)
            assert (await error_of(runtime.rewind(to_turn=1))).code == "state_unreadable"
        await say(runtime, "2")
    assert model.requests[-1].inputs == ["2"]


async def test_format_2_gains_branches_but_not_those_that_it_had_lost(fabric, config, model, tmp_path):
    (folder,) = shutil.copytree(
        Path(__file__).parents[1] / "fixtures/format-2", tmp_path / "artifacts"
    ).iterdir()
    config.update(harness=fixture.HARNESS, environment={})
    url = config["runtime"].get("store")
    if url:
        assert [outcome for _, outcome, _ in import_runtimes(database_at(url), folder.parent)] == ["copied"]

    def stored_record():
        if not url:
            return (folder / "runtime.json").read_text()
        with database_at(url).connection() as connection:
            return connection.execute("SELECT record FROM deephost_runtimes").fetchone()[0]

    if url:  # As 0.2.0 stored it there.
        with database_at(url).connection() as connection:
            connection.execute(
                "UPDATE deephost_runtimes SET record = %s", [(folder / "runtime.json").read_text()]
            )
    error = await error_of(fabric.start_runtime(config, fork=folder.name, at_turn=2))
    assert error.code == "config_invalid" and "0.2.0" in error.message
    async with fabric.start_runtime(config, name=fixture.NAME) as runtime:
        assert (await error_of(runtime.rewind(to_turn=2, files=False))).message == error.message
        assert '"format_version": 2' in stored_record()
        await runtime.rewind(to_turn=0, files=False)
        assert f'"format_version": {FORMAT_VERSION}' in stored_record()
        assert (await runtime.rewind(to_turn=3, files=False)).redone_turns == [1, 3]
        assert (await respond(runtime, "listed")).output.response == "echo: echo: listed"
    assert model.requests[-1].inputs == ["Remember 42.", "Write it down.", "List the files."]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
async def test_any_walk_among_branches_sends_the_model_what_that_branch_had(fabric, config, model, seed):
    """With summaries, whose messages leave the graph's state, and with approvals, restarts and forks."""
    chance = random.Random(seed)
    config["harness"] = deepagents(interrupt_on={"ls": True})
    model.otherwise = lambda request: f"echo: {request.last}" if request.tools else f"S{len(model.requests)}"
    runtime = await fabric.start_runtime(config, name="n")
    await say(runtime, "start")
    ends, sent_after = {1: runtime.messages}, {}
    turn = 1

    async def check_probe(on):
        """A message after a turn must always go out with the same history."""
        await on.cancel()
        result = await on.invoke(input="probe")
        assert sent_after.setdefault(turn, model.requests[-1].messages) == model.requests[-1].messages
        assert texts(result.output.messages)[: len(ends[turn])] == texts(ends[turn])
        return result

    try:
        for step in range(25):
            if chance.random() < 0.2:
                await runtime.stop()
                runtime = await fabric.start_runtime(config, name="n")
            if chance.random() < 0.6:
                turn = chance.choice(list(ends))
                if chance.random() < 0.3:
                    async with fabric.start_runtime(config, fork=runtime.runtime_id, at_turn=turn) as fork:
                        await check_probe(fork)
                await runtime.rewind(to_turn=turn)
                assert runtime.messages[: len(ends[turn])] == ends[turn]
            action = chance.choice(["probe", "probe", "ask", "compact"])
            if action == "probe":
                result = await check_probe(runtime)
            elif runtime.approvals:
                result = await respond(runtime, f"answer {step}")
            elif action == "ask":
                model.will(call("ls", path="/"))
                result = await runtime.invoke(input=f"ask {step}")
            else:
                result = await runtime.compact()
            assert result.error is None
            turn = result.metadata["turn"]
            ends[turn] = runtime.messages
    finally:
        await runtime.stop()
