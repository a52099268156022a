"""`Runtime.rewind`: the conversation, the journal, and how they stay in step with the files."""

import asyncio
import os
import signal

import pytest

from deephost.types.errors import error_for
from deephost.workspace.undo.restore import Restore
from tests.store.support import caller, error_of, texts
from tests.support.configs import deepagents
from tests.support.model_server import call, hang
from tests.support.waiting import until


async def write(runtime, model, *names):
    """One turn for each file."""
    for name in names:
        model.will(call("write_file", file_path=f"/{name}", content=name), "Done.")
        await runtime.invoke(input=name)


async def test_a_rewind_takes_back_turns_and_files_and_keeps_them_readable(fabric, config, model, workspace):
    async with fabric.start_runtime(config, name="n") as runtime:
        await write(runtime, model, "a", "b", "c")
        before = runtime.messages
        rewound = await runtime.rewind(to_turn=1)
        assert (rewound.undone_turns, rewound.restored, rewound.not_restored) == ([2, 3], ["b", "c"], {})
        assert (runtime.messages, os.listdir(workspace)) == (before[:4], ["a"])
        assert (await runtime.rewind(to_turn=1)).undone_turns == []
        assert (await runtime.invoke(input="d")).metadata["turn"] == 4
        assert model.requests[-1].inputs == ["a", "d"]
        for bad in (5, -1, "1", True):
            assert (await error_of(runtime.rewind(to_turn=bad))).code == "config_invalid"
    transcript = await fabric.read_runtime(config, name="n")
    assert [(turn.number, turn.input) for turn in transcript.turns] == [(1, "a"), (4, "d")]
    assert [message for turn in transcript.undone for message in turn.messages] == before[4:]
    assert all(artifact.path.exists() for artifact in transcript.undone[0].artifacts)
    async with fabric.start_runtime(config, fork=runtime.runtime_id) as fork:
        await fork.invoke(input="e")
        assert model.requests[-1].inputs == ["a", "d", "e"]
    async with fabric.start_runtime(config, name="n") as runtime:
        assert (await runtime.rewind(to_turn=0)).restored == ["a"]
        assert texts((await runtime.invoke(input="anew")).output.messages) == ["anew", "echo: anew"]


async def test_a_conflict_changes_nothing_and_the_files_can_be_left(fabric, config, model, workspace):
    history = [{"role": "user", "content": "earlier"}]
    async with fabric.start_runtime(config, history=history) as runtime:
        await write(runtime, model, "a", "b")
        pid = (await runtime.invoke(input="c", idempotency_key="k")).metadata["host_pid"]
        (workspace / "b").write_text("mine")
        error = await error_of(runtime.rewind(to_turn=0))
        assert (error.code, error.details["files"]) == ("workspace_conflict", ["b"])
        assert (await runtime.invoke(input="d")).metadata["host_pid"] == pid
        assert (await runtime.rewind(to_turn=0, files=False)).restored == []
        assert (await runtime.invoke(input="c", idempotency_key="k")).metadata["turn"] == 3
        await runtime.invoke(input="e")
    assert (model.requests[-1].inputs, sorted(os.listdir(workspace))) == (["earlier", "e"], ["a", "b"])


async def test_a_rewind_waits_its_turn_and_undoes_one_whose_host_died(fabric, config, model):
    model.will("one", hang())
    async with fabric.start_runtime(config) as runtime:
        pid = (await runtime.invoke(input="one")).metadata["host_pid"]
        runtime.stream(input="two")
        rewinding = asyncio.create_task(runtime.rewind(to_turn=1))
        await until(lambda: len(model.requests) == 2)
        os.kill(pid, signal.SIGKILL)
        assert (await rewinding).undone_turns == [2]
        await runtime.invoke(input="three")
    assert model.requests[-1].inputs == ["one", "three"]


async def test_a_rewind_to_a_pause_allows_a_different_decision(fabric, config, model):
    """A subagent pauses twice, which makes LangGraph replace rows of the first pause."""
    config["harness"] = deepagents(interrupt_on={"ls": True})
    model.will(call("task", description="Go.", subagent_type="general-purpose"), *[call("ls", path="/")] * 2)

    async def respond(runtime, message):
        return await runtime.decide({runtime.approvals[0].id: {"type": "respond", "message": message}})

    async with fabric.start_runtime(config) as runtime:
        first = await runtime.invoke(input="go")
        second = await respond(runtime, "left")
        await respond(runtime, "left again")
        async with fabric.start_runtime(config, fork=runtime.runtime_id, at_turn=1) as fork:
            assert (await respond(fork, "forked")).output.response == "echo: echo: forked"
        for paused in (second, first):
            await runtime.rewind(to_turn=paused.metadata["turn"])
            assert runtime.approvals == paused.approvals != []
            assert (await respond(runtime, "right")).output.response == "echo: echo: right"
        assert "left" not in str(model.requests[-2].messages)


DYING = """
    from deephost.workspace.undo.restore import Restore
    async with fabric.start_runtime(config, name="n") as runtime:
        Owner = type(runtime._session.stored)
        real = {0}
        {0} = lambda *args, **keywords: (real(*args, **keywords), os._exit(9))
        await runtime.rewind(to_turn=1)
"""


@pytest.mark.parametrize(
    "dies_after",
    [
        pytest.param("Owner.append", marks=pytest.mark.slow),
        pytest.param("Owner.switch_checkpoints", marks=pytest.mark.slow),
        "Restore._clear",
    ],
)
async def test_a_resume_finishes_a_rewind_whose_caller_died(fabric, config, model, workspace, dies_after):
    async with fabric.start_runtime(config, name="n") as runtime:
        await write(runtime, model, "a", "b", "c", "d")
    with caller(config, DYING.format(dies_after)) as process:
        assert await asyncio.to_thread(process.wait) == 9
    assert (workspace / "c").exists()
    (workspace / "b").write_text("mine")
    async with fabric.start_runtime(config, name="n") as runtime:
        assert "is now finished. 'b' was not restored" in runtime.warnings[0]
        await runtime.invoke(input="e")
    assert (model.requests[-1].inputs, sorted(os.listdir(workspace))) == (["a", "e"], ["a", "b"])


@pytest.mark.parametrize("gives_up", [False, True])
async def test_an_unfinished_file_restore_blocks_turns(
    fabric, config, model, workspace, monkeypatch, gives_up
):
    begin = Restore.begin

    def refuse(restore, plan):
        raise error_for("storage_failed", "No room.")

    async with fabric.start_runtime(config, name="n") as runtime:
        await write(runtime, model, "a")
        monkeypatch.setattr(Restore, "begin", refuse)
        assert "files=False" in (await error_of(runtime.rewind(to_turn=0))).message
    async with fabric.start_runtime(config, name="n") as runtime:
        assert (await runtime.invoke(input="b")).error.code == "storage_failed"
        if gives_up:
            await runtime.rewind(to_turn=0, files=False)
        else:
            monkeypatch.setattr(Restore, "begin", begin)
        await runtime.invoke(input="c")
    assert (model.requests[-1].inputs, (workspace / "a").exists()) == (["c"], gives_up)
