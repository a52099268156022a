"""A workspace's copy, and the patch of what changed in it."""

import os
import shlex

import pytest

from deephost.batch.tasks.inline_files import laid_over
from deephost.batch.worker.patches import apply_patch
from deephost.batch.worker.scratch import Scratch
from deephost.workspace.copies import list_folder, packed, write_folder
from tests.batch.support import by_id, patch_of
from tests.support.programs import git

ODD_NAME = ':(odd) "é"\n*.txt'


def contents(folder):
    return {entry.path: (entry.read(), entry.mode & 0o170100) for entry in list_folder(folder)}


async def test_the_patch_turns_the_original_into_the_copy(fabric, config, workspace, tmp_path):
    git(tmp_path, "init")  # Around the temporary folder, where it must change no path in the patch.
    for name in ("edited", "deleted", "run.sh", "becomes-folder", "same-size"):
        (workspace / name).write_bytes(b"one\r\ntwo")
    (workspace / ".gitignore").write_text("*.log\nbuild/\n")
    (workspace / "kept.log").write_text("tracked in spite of the rule\n")
    changes = f"""$ printf 'one\\r\\nthree' > edited; echo changed > kept.log; printf 'ONE\\r\\ntwo' > same-size
        rm deleted becomes-folder; chmod 755 run.sh; mkdir becomes-folder; printf '\\0\\377' > becomes-folder/binary
        echo odd > {shlex.quote(ODD_NAME)}; ln -s /nowhere link; cp -a . {tmp_path}/expected"""
    litter = (
        "$ mkfifo pipe; mkdir build __pycache__ .git; touch new.log build/out __pycache__/x.pyc .git/config"
    )
    results = await by_id(fabric.batch(config, [{"id": 0, "input": [changes, litter]}]))
    apply_patch(patch_of(results[0]), workspace)
    assert contents(workspace) == contents(tmp_path / "expected")


def test_inline_files_never_follow_a_symlink(workspace, tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/file").write_text("mine")
    (workspace / "folder").symlink_to(tmp_path / "outside")
    (workspace / "file").symlink_to(tmp_path / "outside/file")
    (workspace / "kept/replaced").mkdir(parents=True)
    (workspace / "kept/replaced/inner").write_text("old")
    (workspace / "kept/other").write_text("old")
    files = {"folder/file": "a", "file": "#!b", "kept/replaced": "c"}
    write_folder(laid_over(list_folder(workspace), files), tmp_path / "copy")
    assert (tmp_path / "outside/file").read_text() == "mine"
    assert {path: data for path, (data, _) in contents(tmp_path / "copy").items() if data} == {
        "folder/file": b"a",
        "file": b"#!b",
        "kept/replaced": b"c",
        "kept/other": b"old",
    }
    assert os.access(tmp_path / "copy/file", os.X_OK)


@pytest.mark.parametrize("travel", [list, packed])
def test_a_copy_cannot_reach_the_original(workspace, tmp_path, travel):
    (workspace / "file").write_text("original")
    (workspace / "absolute").symlink_to(workspace / "file")
    (workspace / ".git").write_text(f"gitdir: {tmp_path}/main/.git/worktrees/x\n")
    (workspace / "module").mkdir()
    (workspace / "module/.git").write_text("gitdir: ../modules/module\n")
    write_folder(travel(list_folder(workspace)), tmp_path / "copy")
    (tmp_path / "copy/absolute").write_text("changed")
    assert (workspace / "file").read_text() == "original"
    assert sorted(contents(tmp_path / "copy")) == ["absolute", "file", "module", "module/.git"]


def test_cleanup_skips_a_running_batch(temporary):
    first, second = Scratch(), Scratch()
    assert set(temporary.iterdir()) == {first.path, second.path}
    first.close()
    second.close()
    assert not list(temporary.iterdir())
