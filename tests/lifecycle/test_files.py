"""Files that the caller writes into a workspace, and reads from it."""

import os
import random

import pytest

from deephost import FabricError
from tests.environments.support import using_provider
from tests.support.configs import KEY, tool_results
from tests.support.model_server import call
from tests.support.programs import git

BINARY = random.Random(0).randbytes(3_000_000)


@pytest.mark.parametrize(
    "provider",
    ["local", *(pytest.param(name, marks=pytest.mark.slow) for name in ("shell", "bubblewrap", "b3os"))],
)
async def test_files_go_in_and_out_and_stay_the_users(
    fabric, config, model, tmp_path, provider, store_settings
):
    config["environment"] = {"provider": provider}
    config["runtime"].update(store_settings)
    (tmp_path / "source.bin").write_bytes(BINARY)
    if provider == "local":
        model.will(call("write_file", file_path="/out.txt", content="one"), "Done.")
        model.will(call("read_file", file_path="/in/a.txt"), "Done.")
    else:
        model.will(call("execute", command="cp in/a.txt out.txt"), "Done.")
        model.will(call("execute", command="cat in/a.txt"), "Done.")
    with using_provider("shell" if provider == "local" else provider, tmp_path):
        async with fabric.start_runtime(config, name="n") as runtime:
            await runtime.invoke(input="Go.", files={"in/a.txt": b"one", "in/b.bin": tmp_path / "source.bin"})
            assert await runtime.read_file("out.txt") == b"one"
            second = await runtime.stream(input="Again.", files={"in/a.txt": b"two"}).result()
            assert "two" in tool_results(second)[-1]
            assert (await runtime.patch()).files == {"out.txt": "A"}
            assert (await runtime.rewind(to_turn=0)).restored == ["out.txt"]
            assert await runtime.read_file("in/b.bin") == BINARY
            await runtime.write_files({"in/b.bin": None})
    assert await fabric.list_files(config, name="n", folder="in") == ["a.txt"]
    assert await fabric.read_file(config, name="n", path="in/a.txt") == b"two"


async def test_no_path_leaves_the_workspace_or_reaches_a_protected_one(fabric, config, workspace, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "file").write_text("mine")
    (workspace / "folder").symlink_to(outside)
    (workspace / "link").symlink_to(outside / "file")
    os.link(outside / "file", workspace / "hard")
    git(workspace, "init")
    config["runtime"]["artifacts"] = str(workspace / "state")
    refused = [
        "../outside/file",
        str(outside / "file"),
        "folder/file",
        "folder/new/file",
        "link",
        "",
        "a\0",
        "\ud800",
    ]
    refused += [
        ".git/config",
        ".git/hooks/pre-commit",
        "sub/.git",
        "state/x",
        ".deephost/x",
        "hard/x",
        "x" * 300,
    ]
    async with fabric.start_runtime(config) as runtime:
        for path in refused:
            for content in (b"theirs", None):
                with pytest.raises(FabricError) as raised:
                    await runtime.write_files({"first.txt": b"", path: content})
                assert raised.value.code == "config_invalid", path
        for path in ("../outside/file", "folder/file", "link", "state", "missing", ""):
            with pytest.raises(FabricError) as raised:
                await runtime.read_file(path)
            assert raised.value.code == "file_not_found", path
        result = await runtime.invoke(input="Go.", files={".git/config": b""})
        assert "protected" in result.error.message and not runtime.messages
        await runtime.write_files({"hard": b"theirs"})
    assert sorted(os.listdir(workspace)) == [".git", "folder", "hard", "link", "state"]
    assert os.listdir(outside) == ["file"] and (outside / "file").read_text() == "mine"


async def test_bad_files_are_refused_before_a_host_starts(fabric, config, tmp_path):
    with open(tmp_path / "huge", "wb") as file:
        file.truncate((1 << 30) + 1)
    for files, expected in [
        ({"a": tmp_path / "huge"}, "over the limit of 1 GiB"),
        ({"a": "some text"}, "Give content as bytes"),
        ({"a": b"", "a/b": b""}, "gives as a file"),
        (["a"], "must map"),
    ]:
        with pytest.raises(FabricError, match=expected):
            await fabric.run(config, input="Go.", files=files)
    assert not (tmp_path / "artifacts").exists()


async def test_a_secret_is_hidden_across_the_pieces_of_a_read(fabric, config):
    start = "é".encode() * ((1 << 19) - 4)
    async with fabric.start_runtime(config) as runtime:
        await runtime.write_files({"log": start + KEY.encode() + b"\xe9"})
        assert await runtime.read_file("log") == start + b"[redacted]\xe9"
        with pytest.raises(FabricError, match="with files="):
            await runtime.invoke(input="Sum it.", attachments=[{"name": "a.xlsx", "data": b"PK\3\4\0\0"}])
