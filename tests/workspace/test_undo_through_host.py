"""Rewinds after real commands, background jobs, cancels and kills."""

import os
import random
import signal

import pytest

from tests.environments.support import Sleeper, need_bubblewrap, using_provider, write
from tests.support.model_server import call
from tests.support.programs import git
from tests.support.waiting import until
from tests.workspace.support import tree


@pytest.fixture
def config(config):
    need_bubblewrap()
    config["environment"]["provider"] = "bubblewrap"
    return config


@pytest.mark.parametrize("provider", ["bubblewrap", "b3os"])
async def test_moves_and_ignored_files_are_undone_and_redone(
    fabric, config, model, workspace, tmp_path, provider
):
    config["environment"]["provider"] = provider
    photos = {f"photos/{n}.jpg": random.Random(n).randbytes(300_000) for n in range(10)}
    ignored = {".env": "A=1\n", "local.yaml": "a: 1\n", "data/raw/survey.csv": "1,2\n", "data/b": "b\n"}
    write(workspace, {".gitignore": ".env*\ndata*/\nlocal.yaml\n", **ignored})
    git(workspace, "init")
    write(workspace, photos)
    before = tree(workspace)
    command = (
        "mv photos 2024; mv .env .env.bak; rm data/raw/survey.csv; mv data datasets; echo x > local.yaml"
    )
    model.will(call("execute", command=command), "Done.")
    with using_provider(provider, tmp_path):
        async with fabric.start_runtime(config) as runtime:
            assert (await runtime.invoke(input="Tidy.")).warnings == []
            after = tree(workspace)
            assert {path.split("/")[0] for path in (await runtime.patch()).files} == {"photos", "2024"}
            rewound = await runtime.rewind(to_turn=0)
            assert (rewound.not_restored, tree(workspace)) == ({}, before)
            assert (rewound.kept_in / "local.yaml").read_text() == "x\n"
            assert ((await runtime.rewind(to_turn=1)).not_restored, tree(workspace)) == ({}, after)


@pytest.mark.parametrize("provider", ["local", "shell", "bubblewrap", "b3os"])
async def test_what_the_user_saves_while_the_model_thinks_stays(
    fabric, config, model, workspace, tmp_path, provider
):
    def think(request):
        write(workspace, {"notes": "mine\n", "new": "mine\n"})
        return second

    config["environment"]["provider"] = provider
    write(workspace, {"notes": "old\n"})
    first, second = (call("execute", command=f"echo agent > {name}") for name in "ab")
    if provider == "local":
        first, second = (call("write_file", file_path=f"/{name}", content="agent") for name in "ab")
    model.will(first, think, "Done.")
    with using_provider(provider, tmp_path):
        async with fabric.start_runtime(config) as runtime:
            await runtime.invoke(input="go")
            assert (await runtime.patch()).files == {"a": "A", "b": "A"}
            assert (await runtime.rewind(to_turn=0)).restored == ["a", "b"]
    assert {path: content for path, (_, content) in tree(workspace).items()} == dict.fromkeys(
        ["notes", "new"], b"mine\n"
    )


async def test_a_history_that_a_sandboxed_command_deleted_comes_back(fabric, config, model, workspace):
    git(workspace, "init")
    git(workspace, "commit", "--allow-empty", "-m", "first")
    model.will(call("execute", command="rm -rf .git"), call("execute", command="git init"), "Done.")
    async with fabric.start_runtime(config) as runtime:
        assert (await runtime.invoke(input="go")).warnings == []
        assert (await runtime.rewind(to_turn=0)).not_restored == {}
    assert git(workspace, "log", "--format=%s") == "first\n"


WRITER = """import time
while True:
    with open("dev.log", "a") as log:
        log.write("x")
    time.sleep(0.05)
"""


@pytest.mark.parametrize(
    "job",
    [
        "(while :; do echo x; sleep 0.05; done) > dev.log &",
        "(sleep 0.3; while :; do echo x >> dev.log; sleep 0.05; done) &",
        "python3 writer.py &",
    ],
)
@pytest.mark.parametrize("is_resumed", [False, pytest.param(True, marks=pytest.mark.slow)])
async def test_a_background_jobs_file_is_undone_and_the_users_is_not(
    fabric, config, model, workspace, job, is_resumed
):
    write(workspace, {"writer.py": WRITER})
    model.will(call("execute", command=job), "Started.")
    async with fabric.start_runtime(config, name="n") as runtime:
        await runtime.invoke(input="go")
        write(workspace, {"mine": "mine\n"})
        await until((workspace / "dev.log").exists)
        size = (workspace / "dev.log").stat().st_size
        await until(lambda: (workspace / "dev.log").stat().st_size > size)
        if not is_resumed:
            await runtime.rewind(to_turn=0)
    if is_resumed:
        async with fabric.start_runtime(config, name="n") as runtime:
            await runtime.rewind(to_turn=0)
    assert sorted(os.listdir(workspace)) == ["mine", "writer.py"]


async def test_a_host_killed_between_two_edits_of_one_file_is_undone(fabric, config, model, workspace):
    write(workspace, {"notes": "0\n"})
    sleeper = Sleeper()
    model.will(
        "Hello.",
        call("execute", command="echo 1 > notes"),
        call("execute", command=f"echo 2 > notes; {sleeper}"),
    )
    async with fabric.start_runtime(config) as runtime:
        pid = (await runtime.invoke(input="hello")).metadata["host_pid"]
        stream = runtime.stream(input="go")
        await sleeper.reaches(1)
        os.kill(pid, signal.SIGKILL)
        assert (await stream.result()).error.code == "host_crashed"
        write(workspace, {"mine": "mine\n"})
        rewound = await runtime.rewind(to_turn=1)
    assert (rewound.restored, rewound.not_restored) == (["notes"], {})
    assert ((workspace / "notes").read_text(), (workspace / "mine").exists()) == ("0\n", True)


@pytest.mark.slow
async def test_a_rewind_after_a_cancel_waits_for_the_record(fabric, config, model, workspace):
    sleeper = Sleeper()
    command = f"for n in 1 2 3 4 5 6 7 8; do head -c 14M /dev/urandom > $n; done; {sleeper}"
    model.will(call("execute", command=command))
    async with fabric.start_runtime(config) as runtime:
        stream = runtime.stream(input="go")
        await sleeper.reaches(1)
        await runtime.cancel()
        assert (await stream.result()).status == "cancelled"
        rewound = await runtime.rewind(to_turn=0)
    assert (len(rewound.restored), rewound.not_restored, os.listdir(workspace)) == (8, {}, [])
