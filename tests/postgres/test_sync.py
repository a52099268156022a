"""All of a runtime reaches a machine that shares nothing but the database."""

import json
import os
import random
import shutil
import sqlite3
import stat
from contextlib import closing

import pytest

from deephost.store import store_for
from deephost.store.postgres import checkpoints, scanner
from deephost.store.postgres.copies import KEPT_SECONDS
from deephost.store.protocol import NewRuntime
from deephost.workspace import files
from deephost.workspace import tree as trees
from tests.store.support import error_of, folder_of, texts
from tests.support.configs import deepagents
from tests.support.model_server import call

pytestmark = pytest.mark.slow

PROJECT = r"""
git init -q . && printf 'build/\n*.log\n' > .gitignore && mkdir build node_modules empty locked
echo made > build/out && echo kept > build/forced && echo noise > a.log && echo x > node_modules/x
printf '#!/bin/sh\necho ran\n' > run && chmod 750 run && ln -s /etc outside && echo 1 > "$(printf 'caf\351')"
head -c 9000000 /dev/urandom > large && : > nothing && echo 1 > locked/in && chmod 555 locked && mkfifo pipe
git add run && git add -f build/forced && git -c user.name=a -c user.email=a@b.c commit -qm first
"""


def tree(root):
    found = {}
    for parent, folders, names in os.walk(root):
        for path in (os.path.join(parent, name) for name in (*folders, *names)):
            info, content = os.lstat(path), None
            if stat.S_ISREG(info.st_mode):
                with open(path, "rb") as file:
                    content = hash(file.read()), info.st_mtime_ns
            elif stat.S_ISLNK(info.st_mode):
                content = os.readlink(path)
            found[os.path.relpath(path, root)] = info.st_mode, content
    return found


async def test_a_workspace_is_synced_without_rebuildable_folders(fabric, config, elsewhere, tmp_path):
    async with fabric.start_runtime(config, name="n") as runtime:
        assert (await runtime.execute(PROJECT)).exit_code == 0
    here = tree(folder_of(tmp_path, runtime.runtime_id) / "workspace")
    other = elsewhere("b")
    other["environment"]["settings"] = {
        "setup": "test -d node_modules || { mkdir node_modules; echo again > node_modules/y; }"
    }
    async with fabric.start_runtime(other, name="n") as runtime:
        there = tree(next((tmp_path / "b").rglob("workspace")))
        done = await runtime.execute(
            "./run && git log --format=%s && git fsck && cat build/out node_modules/* && rm run"
        )
    assert done.output.split() == ["ran", "first", "made", "again"]
    del there["node_modules/y"]
    assert here.keys() - there.keys() == {"node_modules/x", "pipe"}
    assert {path for path in there if there[path] != here[path]} == set()
    async with fabric.start_runtime(config, name="n") as runtime:  # Its copy still has its dependencies.
        assert (await runtime.execute("cat a.log node_modules/*")).output.split() == ["noise", "x"]
    third = elsewhere("c")
    assert await fabric.list_files(third, name="n", folder="build") == ["forced", "out"]
    assert await fabric.read_file(third, name="n", path="a.log") == b"noise\n"
    assert {"large", "empty/"} <= set(
        names := await fabric.list_files(third, name="n")
    ) and "run" not in names
    assert len(await fabric.read_file(third, name="n", path="large")) == 9_000_000
    for path in ("outside/passwd", "outside", "../lock", "node_modules/x", "build", "", "a\0b", "\ud800"):
        assert (await error_of(fabric.read_file(third, name="n", path=path))).code == "file_not_found"


async def test_a_rebuildable_folder_is_synced_only_if_git_tracks_it(fabric, config, elsewhere):
    project = r"""
    git init -q . && mkdir -p env/bin target vendor/node_modules odd/.venv && touch vendor/node_modules/a odd/.venv/a
    touch env/pyvenv.cfg env/bin/python target/CACHEDIR.TAG && git add vendor
    mkdir odd/.git && echo damaged > odd/.git/index
    """
    async with fabric.start_runtime(config, name="n") as runtime:
        assert (await runtime.execute(project)).exit_code == 0
    async with fabric.start_runtime(elsewhere("b"), name="n") as runtime:
        found = (await runtime.execute("ls; ls vendor/node_modules/* odd/.venv/*")).output.split()
    assert found == ["odd", "vendor", "odd/.venv/a", "vendor/node_modules/a"]
    async with fabric.start_runtime(config, name="n") as runtime:
        assert (await runtime.execute("ls env/bin/python target/CACHEDIR.TAG")).exit_code == 0


async def test_an_upload_into_a_rebuildable_folder_is_synced(fabric, config, elsewhere):
    async with fabric.start_runtime(config, name="n") as runtime:
        await runtime.execute("mkdir env .next && touch env/pyvenv.cfg .next/cache")
        await runtime.write_files({"node_modules/mine/a.js": b"one ", "env/lib/b.py": b"two"})
    for machine in ("b", "c"):
        async with fabric.start_runtime(elsewhere(machine), name="n") as runtime:
            found = await runtime.execute("cat node_modules/mine/a.js env/lib/b.py; test ! -e .next")
        assert (found.output.strip(), found.exit_code) == ("one two", 0)


async def test_an_ignored_file_that_the_agent_writes_is_served(fabric, config, elsewhere, model):
    model.will(
        call("execute", command="git init -q . && echo '*.csv' > .gitignore && echo 1,2 > results.csv")
    )
    await fabric.run(config, name="n", input="Go.")
    assert await fabric.read_file(elsewhere("b"), name="n", path="results.csv") == b"1,2\n"


async def test_an_env_files_secret_is_hidden_on_the_next_machine_too(fabric, config, elsewhere, model):
    model.will(call("execute", command="echo API_KEY=q8Zr2LmX$((6*7))vB7nT4kWc9Y > .env"), "Done.")
    await fabric.run(config, name="n", input="Go.")
    model.will(call("execute", command="cut -d= -f2 .env"), "Done.")
    await fabric.run(elsewhere("b"), name="n", input="Go.")
    assert model.requests[-1].last.startswith("[redacted]")
    assert await fabric.read_file(elsewhere("c"), name="n", path=".env") == b"API_KEY=[redacted]\n"
    assert "q8Zr2LmX42" not in str(await fabric.read_runtime(elsewhere("c"), name="n"))


async def test_ignored_files_in_a_copy_of_the_last_release_are_sent_and_not_deleted(
    fabric, config, elsewhere, tmp_path
):
    async with fabric.start_runtime(config, name="n") as runtime:
        await runtime.execute("echo .env > .gitignore; touch gone")
    folder = folder_of(tmp_path, runtime.runtime_id)
    label = json.loads((folder / "copy.json").read_text())
    del label["has_sent_ignored_files"]
    (folder / "copy.json").write_text(json.dumps(label))
    (folder / "workspace/.env").write_text("A=1")
    async with fabric.start_runtime(elsewhere("b"), name="n") as runtime:
        await runtime.execute("rm gone")
    async with fabric.start_runtime(config, name="n"):
        pass
    assert await fabric.list_files(elsewhere("b"), name="n") == [".env", ".gitignore"]


async def test_past_the_file_limit_the_largest_folder_is_skipped_with_a_warning(
    fabric, config, elsewhere, model, monkeypatch
):
    monkeypatch.setattr(trees, "MAX_ENTRIES", 50)
    model.will(call("execute", command="mkdir data src; touch src/a b; cd data; touch $(seq 60)"))
    result = await fabric.run(config, name="n", input="Go.")
    assert "'workspace/data' (with it, there are over 50 files)" in " ".join(result.warnings)
    assert await fabric.list_files(elsewhere("b"), name="n") == ["b", "src/"]
    async with fabric.start_runtime(config, name="n") as runtime:
        assert (await runtime.execute("rm data/??")).exit_code == 0
    assert len(await fabric.list_files(elsewhere("b"), name="n", folder="data")) == 9


def test_files_kept_by_a_rewind_are_synced(fabric, config, elsewhere):
    here, there = (store_for(fabric.plan(each)) for each in (config, elsewhere("b")))
    runtime = here.create(NewRuntime("agent"))
    (runtime.folder / "kept/node_modules").mkdir(parents=True)
    (runtime.folder / "kept/node_modules/a").write_text("1")
    runtime.lease.mark_workspace_changed()
    runtime.lease.save()
    with there.view(runtime.runtime_id, ["kept/node_modules/a"]) as folder:
        assert (folder / "kept/node_modules/a").read_text() == "1"
    (runtime.folder / "kept/b").write_text("2")
    runtime.release()
    moved = there.own(runtime.runtime_id)
    assert tree(moved.folder / "kept") == tree(runtime.folder / "kept")
    moved.release()


async def test_a_deletion_on_another_machine_is_synced(fabric, config, elsewhere):
    async def run(where, command):
        async with fabric.start_runtime(where, name="n") as runtime:
            done = await runtime.execute(command)
        assert done.exit_code == 0, done.output
        return done.output.split()

    await run(config, "git init -q . && touch local && mkdir .next node_modules")
    await run(config, "touch .next/app && git add .next/app")
    await run(elsewhere("b"), "git rm -qrf .next && rm local")
    assert await run(config, "ls -A") == [".git", "node_modules"]


async def test_a_conversation_resumes_on_any_machine(fabric, config, elsewhere, model):
    config["environment"], config["harness"] = {}, deepagents(interrupt_on={"ls": True})
    model.will(call("write_file", file_path="/a.txt", content="42\n"), "Written.", call("dump"), "Dumped.")

    def dump() -> str:
        """Gives much."""
        return "a long line\n" * 30_000

    async with fabric.start_runtime(config, name="n", tools=[dump]) as runtime:
        await runtime.invoke(input="one", attachments=[{"name": "a.txt", "data": b"attached words"}])
        offloaded = (await runtime.invoke(input="two")).output.messages[-2]["content"]
        model.will(call("ls", path="/"))
        (approval,) = (await runtime.invoke(input="three")).approvals
    path = next(word for word in offloaded.split() if word.startswith("/") and len(word) > 10)
    assert b"+42" in (await fabric.read_patch(elsewhere("b"), name="n")).data
    async with fabric.start_runtime(elsewhere("b"), name="n") as runtime:
        model.will(call("read_file", file_path=path, limit=2))
        result = await runtime.decide({approval.id: {"type": "approve"}})
        assert "a long line" in result.output.response and "attached words" in str(
            model.requests[-1].messages
        )
    async with fabric.start_runtime(elsewhere("c"), fork=runtime.runtime_id, at_turn=1) as fork:
        assert (await fork.rewind(to_turn=0)).restored == ["a.txt"]
    assert await fabric.list_files(config, fork.runtime_id) == []
    assert await fabric.list_files(config, name="n") == ["a.txt"]


async def test_a_copy_of_undone_turns_is_not_built_on(fabric, config, elsewhere, model):
    """The two branches have the same row ids and channel versions."""

    async def say(where, *inputs, rewind_to=None):
        async with fabric.start_runtime(where, name="n") as runtime:
            if rewind_to is not None:
                await runtime.rewind(to_turn=rewind_to)
            for text in inputs:
                await runtime.invoke(input=text)
        return model.requests[-1].inputs

    await say(config, "one", "left")
    assert await say(elsewhere("b"), "right", "more", rewind_to=1) == ["one", "right", "more"]
    assert await say(config, "back") == ["one", "right", "more", "back"]
    assert await say(elsewhere("b"), "last") == ["one", "right", "more", "back", "last"]


@pytest.mark.parametrize("seed", range(3))
def test_random_changes_on_three_machines_agree(fabric, config, elsewhere, seed):
    rng, stores = random.Random(seed), [store_for(fabric.plan(elsewhere(name))) for name in "abc"]
    runtime, expected = stores[0].create(NewRuntime("agent")), {}
    for _ in range(25):
        (root := runtime.folder / "workspace").mkdir(exist_ok=True)
        assert tree(root) == expected
        for _ in range(rng.randrange(5)):
            folders = [root, *(root / path for path, (mode, _) in tree(root).items() if stat.S_ISDIR(mode))]
            path = rng.choice(sorted(folders)) / rng.choice(["a", "a.b", "b"])
            shutil.rmtree(path) if path in folders else path.unlink(missing_ok=True)
            if (kind := rng.randrange(5)) < 2:
                path.write_bytes(rng.randbytes(1))
                os.utime(path, ns=(0, 0))  # Neither size nor time tells the versions apart.
            elif kind < 4:
                path.mkdir() if kind == 2 else path.symlink_to("..")
            runtime.lease.mark_workspace_changed()
            runtime.lease.save()
        expected = tree(root)
        runtime.release()
        runtime = rng.choice(stores).own(runtime.runtime_id)
    runtime.release()


@pytest.mark.parametrize("harm", ["a file", "the checkpoints", "all"])
async def test_a_damaged_copy_is_repaired_from_the_database(fabric, config, model, tmp_path, harm):
    async with fabric.start_runtime(config, name="n") as runtime:
        await runtime.execute("echo 1 > a")
        await runtime.invoke(input="one")
    folder = folder_of(tmp_path, runtime.runtime_id)
    if harm == "a file":
        (folder / "workspace/a").unlink()
    elif harm == "the checkpoints":
        (folder / "checkpoints.sqlite").write_bytes(b"garbage" * 999)
    else:
        shutil.rmtree(tmp_path / "artifacts")
    async with fabric.start_runtime(config, name="n") as runtime:
        await runtime.invoke(input="two")
        assert (model.requests[-1].inputs, (await runtime.execute("cat a")).output) == (["one", "two"], "1\n")
        shutil.rmtree(tmp_path / "artifacts")
        assert (await runtime.invoke(input="three")).error.code == "storage_failed"
    assert await fabric.read_file(config, name="n", path="a") == b"1\n"


async def test_a_file_that_cannot_be_synced_is_reported_once(fabric, config, model):
    model.will(call("execute", command="truncate -s 2G huge; truncate -s 17M big"))
    async with fabric.start_runtime(config, name="n") as runtime:
        told = [(await runtime.invoke(input=text)).warnings for text in ("one", "two")]
    assert [sum("'workspace/huge' (it is over 1 GiB)" in text for text in each) for each in told] == [1, 0]
    assert len(await fabric.read_file(config, name="n", path="big")) == 17 << 20
    async with fabric.start_runtime(config, name="n") as runtime:
        assert (await runtime.execute("ls")).output.split() == ["big", "huge"]


async def test_blobs_are_deduplicated_and_deleted_with_their_last_runtime(
    fabric, config, elsewhere, tmp_path, sql
):
    (seed := tmp_path / "seed").mkdir()
    (seed / "a").write_text("the same")
    for name in "xy":
        async with fabric.start_runtime(config, name=name, seed_workspace=seed) as runtime:
            assert texts(runtime.messages) == []
    await fabric.remove_runtime(config, name="x")
    assert sql("SELECT data FROM deephost_contents") == [(b"the same",)]
    await fabric.remove_runtime(elsewhere("b"), name="y")
    assert sql("SELECT data FROM deephost_contents") == []
    assert [path.name for path in (tmp_path / "artifacts").rglob("runtime-*")] == [runtime.runtime_id]
    async with fabric.start_runtime(config, name="y") as runtime:  # Another of that name, in the same place.
        assert (await runtime.execute("ls -A")).output.strip() in ("", "<no output>")


def test_a_sweep_takes_old_and_removed_copies_but_none_in_use(fabric, config, elsewhere):
    store = store_for(fabric.plan(config))
    old, removed, recent, in_use = runtimes = [store.create(NewRuntime("agent")) for _ in range(4)]
    for runtime in (old, removed, recent):
        runtime.release()
    store_for(fabric.plan(elsewhere("b"))).remove(removed.runtime_id)
    for runtime in (old, in_use):
        os.utime(runtime.folder, (0, runtime.folder.stat().st_mtime - KEPT_SECONDS - 1))
    store.copies.sweep()
    assert [runtime.folder.exists() for runtime in runtimes] == [False, False, True, True]
    in_use.release()


def test_the_columns_are_those_that_langgraph_makes():
    from langgraph.checkpoint.sqlite import SqliteSaver

    def shape(connection, table):
        return {row[1]: (row[2], row[5]) for row in connection.execute(f"PRAGMA table_info({table})")}

    with closing(sqlite3.connect(":memory:")) as theirs, closing(sqlite3.connect(":memory:")) as ours:
        SqliteSaver(theirs).setup()
        names = theirs.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        assert names == [(table.name,) for table in checkpoints.TABLES]
        for table in checkpoints.TABLES:
            ours.execute(table.in_sqlite)
            assert shape(ours, table.name) == shape(theirs, table.name)


SUBMODULE = r"""
alias git='git -c user.name=a -c user.email=a@b.c -c protocol.file.allow=always'; shopt -s expand_aliases
git init -q library && cd library && mkdir node_modules && echo 1 > node_modules/a.js
git add -f . && git commit -qm first && cd .. && git init -q .
git submodule -q add ./library inner && mkdir -p inner/.venv odd/.venv && printf 'gitdir: a\0b' > odd/.git
"""


async def test_files_tracked_by_a_submodule_are_synced(fabric, config, elsewhere):
    async with fabric.start_runtime(config, name="n") as runtime:
        assert (await runtime.execute(SUBMODULE)).exit_code == 0
    async with fabric.start_runtime(elsewhere("b"), name="n") as runtime:
        assert (
            await runtime.execute("cd inner; git status --short; ls -d .venv */* 2>/dev/null")
        ).output == "node_modules/a.js\n"


async def test_a_new_workspace_is_stored_before_any_turn(fabric, config, elsewhere, tmp_path):
    (seed := tmp_path / "seed").mkdir()
    (seed / "a").write_text("1")
    for given, names in ((seed, ["a"]), (None, [])):
        async with fabric.start_runtime(config, seed_workspace=given) as runtime:
            assert await fabric.list_files(elsewhere("b"), runtime.runtime_id) == names


def test_an_unsynced_file_is_kept_until_another_machine_writes_it(fabric, config, elsewhere, monkeypatch):
    def open_file(root, path):  # The tests may run as root, who can read all.
        if path.endswith("closed\udce9"):
            raise PermissionError
        return really_open(root, path)

    def visit(store, **contents):
        root = (runtime := store.own(runtime_id)).folder / "workspace"
        root.mkdir(exist_ok=True)
        found = {path.name.removesuffix("\udce9"): path.read_text() for path in root.iterdir()}
        for name, text in contents.items():
            (root / name.replace("closed", "closed\udce9")).write_text(text)
        runtime.release()
        return found

    really_open = files.open_file
    monkeypatch.setattr(files, "open_file", open_file)
    monkeypatch.setattr(scanner, "MAX_FILE_BYTES", 5)
    here, there = (store_for(fabric.plan(each)) for each in (config, elsewhere("b")))
    (created := here.create(NewRuntime("agent"))).release()
    runtime_id = created.runtime_id
    visit(here, a="old", b="old")
    visit(here, a="too large", b="too large", closed="new")
    assert visit(here) == {"a": "too large", "b": "too large", "closed": "new"}
    assert visit(there, b="later") == {"a": "old", "b": "old"}
    assert visit(here, a="small") == {"a": "too large", "b": "later", "closed": "new"}
    assert visit(there) == {"a": "small", "b": "later"}


async def test_rows_that_a_copy_got_after_its_release_are_not_built_on(
    fabric, config, elsewhere, model, tmp_path
):
    runtime_id = (await fabric.run(config, name="n", input="one")).runtime_id
    async with fabric.start_runtime(elsewhere("c"), fork=runtime_id) as stray:
        await stray.invoke(input="stray")
    with closing(sqlite3.connect(folder_of(tmp_path, runtime_id) / "checkpoints.sqlite")) as file, file:
        file.execute("ATTACH ? AS c", [str(next((tmp_path / "c").rglob(f"{stray.runtime_id}/*.sqlite")))])
        [(thread_id,)] = file.execute("SELECT DISTINCT thread_id FROM main.checkpoints")
        for table in checkpoints.TABLES:
            columns = f"rowid, {table.names}"
            query = f"INTO main.{table.name} (thread_id, {columns}) SELECT ?, {columns} FROM c.{table.name}"
            file.execute(f"INSERT OR IGNORE {query}", [thread_id])
    await fabric.run(elsewhere("b"), name="n", input="two")
    await fabric.run(config, name="n", input="three")
    assert model.requests[-1].inputs == ["one", "two", "three"]
