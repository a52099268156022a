"""Patches and rewinds as a user meets them: a real host, real tools and real commands."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from deephost import FabricError
from tests.environments.support import Sleeper, need_bubblewrap, using_provider, write
from tests.support.configs import KEY, tool_results
from tests.support.model_server import call
from tests.support.programs import git
from tests.workspace.support import tree

PROJECT = {
    ".gitignore": ".venv/\n__pycache__/\n",
    "shop/__init__.py": "",
    "shop/prices.py": "def total(prices):\n    return max(prices)\n",
    "tests/test_prices.py": "from shop.prices import total\n\n\ndef test_total():\n    assert total([1, 2]) == 3\n",
    "pyproject.toml": '[tool.pytest.ini_options]\npythonpath = ["."]\naddopts = "-p no:cacheprovider"\n',
}


@pytest.mark.parametrize("provider", ["local", "shell", "bubblewrap", "b3os"])
async def test_every_provider_has_patches_and_rewinds(fabric, config, model, workspace, tmp_path, provider):
    config["environment"]["provider"] = provider
    write(workspace, {"notes": "one\n", "old": "x\n"})
    before, copy = tree(workspace), shutil.copytree(workspace, tmp_path / "copy")
    root = "/" if provider == "local" else ""
    removal = call("delete", file_path="/old") if provider == "local" else call("execute", command="rm old")
    model.will(call("edit_file", file_path=f"{root}notes", old_string="one", new_string="two"), "Edited.")
    model.will("Only talk.", removal, call("write_file", file_path=f"{root}new/file", content="y\n"), "Done.")
    with using_provider(provider, tmp_path):
        async with fabric.start_runtime(config) as runtime:
            for text in ("edit", "talk", "tidy"):
                await runtime.invoke(input=text)
            whole = await runtime.patch()
            assert whole.files == {"new/file": "A", "notes": "M", "old": "D"}
            assert (await runtime.patch(turn=2)).data == b""
        git(copy, "apply", input=whole.data)
        assert tree(copy, as_git_sees=True) == tree(workspace, as_git_sees=True)
        assert await fabric.read_patch(config, runtime.runtime_id) == whole

        async with fabric.start_runtime(config, resume=runtime.runtime_id) as runtime:
            assert (await runtime.rewind(to_turn=0)).restored == ["new/file", "notes", "old"]
            assert tree(workspace) == before
            assert (await runtime.patch()).data == b""
            assert (await runtime.patch(turn=1)).files == {"notes": "M"}
            with pytest.raises(FabricError, match="has no turn 9"):
                await runtime.patch(turn=9)
            model.will(call("read_file", file_path=f"{root}notes"), "Read.")
            assert "one" in tool_results(await runtime.invoke(input="read"))[-1]


async def test_a_cancel_after_a_huge_file_keeps_the_host_and_names_the_file(fabric, config, model, workspace):
    config["environment"]["provider"] = "shell"
    git(workspace, "init")
    sleeper = Sleeper()
    model.will(call("execute", command=f"truncate -s 400M huge; echo x > small; {sleeper}"))
    async with fabric.start_runtime(config) as runtime:
        stream = runtime.stream(input="go")
        await sleeper.reaches(1)
        await runtime.cancel()
        cancelled, following = await stream.result(), await runtime.invoke(input="again")
        patch = await runtime.patch()
    assert cancelled.status == "cancelled"
    assert cancelled.metadata["host_pid"] == following.metadata["host_pid"]
    assert (patch.files, patch.left_out) == ({"small": "A"}, {"huge": "it is over 16 MiB"})
    assert (await fabric.list_runtimes(config))[0].size_bytes < 5 << 20


async def test_the_model_key_in_a_file_reaches_no_patch(fabric, config, model, workspace):
    write(workspace, {"settings": f"key={KEY}\ndebug=0\n"})
    before = tree(workspace)
    model.will(call("edit_file", file_path="/settings", old_string="debug=0", new_string="debug=1"), "Done.")
    async with fabric.start_runtime(config) as runtime:
        assert "would show a secret" in (await runtime.invoke(input="go")).warnings[-1]
        assert (await runtime.patch()).data == b""
        assert (await runtime.rewind(to_turn=0)).restored == ["settings"]
    assert tree(workspace) == before


def make_environment(folder):
    """A real virtual environment. Its pytest is copied from ours, as tests fetch nothing."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    ours = Path(pytest.__file__).parent.parent
    for name in ("pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments"):
        shutil.copytree(ours / name, packages / name)
    shutil.copy(ours / "py.py", packages)
    script = f"#!{folder}/bin/python\nimport sys, pytest\nsys.exit(pytest.main())\n"
    write(folder, {"bin/pytest": script})
    (folder / "bin/pytest").chmod(0o755)


async def test_a_real_project_goes_through_edit_test_diff_and_rewind(
    fabric, config, model, workspace, tmp_path
):
    need_bubblewrap()
    write(workspace, PROJECT)
    make_environment(workspace / ".venv")
    git(workspace, "init")
    git(workspace, "add", ".")
    git(workspace, "commit", "-m", "first")
    git(tmp_path, "clone", workspace, "clone")
    settings = {"real_path": True, "read_only_paths": [sys.base_prefix]}
    config["environment"] |= {"provider": "bubblewrap", "settings": settings}
    test = call("execute", command=".venv/bin/pytest -q")
    model.will(test, "It fails.")
    model.will(
        call("edit_file", file_path="shop/prices.py", old_string="max(prices)", new_string="sum(prices, 0)")
    )
    model.will(
        test, call("execute", command="echo Mended > CHANGES && git add . && git commit -m Mend"), "Done."
    )

    async with fabric.start_runtime(config) as runtime:
        assert "1 failed" in tool_results(await runtime.invoke(input="Run the tests."))[-1]
        assert "1 passed" in tool_results(await runtime.invoke(input="Mend it."))[-2]
    assert git(workspace, "log", "--format=%s") == "Mend\nfirst\n"

    patch = await fabric.read_patch(config, runtime.runtime_id)
    assert (patch.files, patch.left_out) == ({"CHANGES": "A", "shop/prices.py": "M"}, {})
    git(tmp_path / "clone", "apply", "--index", input=patch.data)
    assert git(tmp_path / "clone", "write-tree") == git(workspace, "rev-parse", "HEAD^{tree}")

    async with fabric.start_runtime(config, resume=runtime.runtime_id) as runtime:
        rewound = await runtime.rewind(to_turn=1)
        assert (rewound.restored, rewound.not_restored) == (["CHANGES", "shop/prices.py"], {})
        assert runtime.messages[-1]["content"] == "It fails."
        assert "1 failed" in (await runtime.execute(".venv/bin/pytest -q")).output
    assert git(workspace, "log", "--format=%s") + git(workspace, "status", "--short") == "first\n"
