"""Seeded random changes, judged by git and by the bytes."""

import os
import random
import shutil

import pytest

from deephost.workspace.diff import hunks
from deephost.workspace.ignores import Ignores
from tests.environments.support import write
from tests.support.programs import git
from tests.workspace.support import tree

NAMES = ["a", "b c", "é", ':(odd) "q"\n*\\', os.fsdecode(b"\xff"), "-d "]
LINES = [b"one\n", b"two\r\n", b"\n", b"--- a\n", b"\\ x\n", b"caf\xe9\n", b"10%\r90%\n", b"no end"]


def some_lines(rng, count):
    return [rng.choice([*LINES, *[b"%d\n" % rng.randrange(500)] * 8]) for _ in range(count)]


def change_something(rng, root):
    path = root
    for name in rng.choices(NAMES, k=rng.randint(1, 2)):
        if path.is_symlink() or path.is_file():
            path.unlink()
        path.mkdir(exist_ok=True)
        path /= name
    action = rng.choice(["edit", "edit", "edit", "mode", "binary", "link", "delete", "folder", "empty"])
    if action in ("edit", "mode") and path.is_file() and not path.is_symlink():
        lines = path.read_bytes().splitlines(keepends=True)
        for _ in range(rng.randint(1, 5) * (action == "edit")):
            at = rng.randint(0, len(lines))
            lines[at : at + rng.randint(0, 3)] = some_lines(rng, rng.randint(0, 3))
        path.write_bytes(b"".join(lines))
        path.chmod(rng.choice([0o600, 0o644, 0o755]))
        return
    shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)
    if action == "link":
        path.symlink_to(rng.choice(["no where", "/nowhere"]))
    elif action == "folder":
        path.mkdir(mode=rng.choice([0o700, 0o755]))
    elif action != "delete":
        contents = {"binary": b"\0" + rng.randbytes(rng.choice([rng.randrange(300), 30_000])), "empty": b""}
        path.write_bytes(contents.get(action, b"".join(some_lines(rng, 40))))


@pytest.mark.parametrize("seed", range(16))
async def test_patches_apply_and_rewinds_give_back_every_byte(project, tmp_path, seed):
    rng = random.Random(seed)

    def change():
        for _ in range(12):
            change_something(rng, project.path)

    change()
    if seed % 2:
        project.commit()
    stepwise, at_once = (shutil.copytree(project.path, tmp_path / name, symlinks=True) for name in "12")
    for folder in (*stepwise.glob("*/*"), *at_once.glob("*/*")):
        if folder.is_dir() and ".git" not in folder.parts:
            folder.rmdir()  # A patch knows no empty folder, so git would not clear it out of a file's way.
    states = [tree(project.path)]
    for _ in range(4):
        changes = await project.turn(change)
        assert changes.warnings == []
        git(stepwise, "apply", changes.artifacts[0].path)
        assert tree(stepwise, as_git_sees=True) == tree(project.path, as_git_sees=True)
        states.append(tree(project.path))
        if rng.random() < 0.3:
            project.restart()
    git(at_once, "apply", input=project.patch().data)
    assert tree(at_once, as_git_sees=True) == tree(project.path, as_git_sees=True)
    for to_turn in (rng.randint(1, 3), 0):
        assert project.rewind(to_turn).not_restored == {}
        assert tree(project.path) == states[to_turn]
        del project.folders[to_turn:]


def test_a_long_file_with_many_edits_gets_a_small_diff():
    old = [b"line %d\n" % number for number in range(60_000)]
    new = [b"new " + line if number % 2 else line for number, line in enumerate(old)]
    assert sum(line.startswith(b"-") for line in hunks(b"".join(old), b"".join(new))) == 30_000


@pytest.mark.parametrize("seed", range(12))
def test_ignore_rules_mean_what_they_mean_to_git(tmp_path, seed):
    rng = random.Random(seed)
    patterns = [
        *(
            "*",
            "*/",
            "*.py",
            "/a",
            "a/",
            "a/*",
            "a/**",
            "**/b",
            "a/**/x.py",
            "b/x.py",
            "?.py",
            "[a-b]",
            "[!a]",
        ),
        *("[[:digit:]]*", "\\#n", "#n", "x.py  ", "[a", "[z-a]", ".*", "", "/", "{a,b}", "b/*/"),
    ]
    names = ["x.py", "1.txt", "#n", ".env"]
    paths = [folder + name for folder in ("", "a/", "b/", "a/b/", "b/a/") for name in names]
    text = "".join(
        rng.choice(["", "", "!"]) + line + rng.choice(["\n", "\r\n"]) for line in rng.sample(patterns, 5)
    )
    write(tmp_path, {**dict.fromkeys(paths, ""), ".git/info/exclude": text})
    git(tmp_path, "init")
    git(tmp_path, "add", ".")
    ignores = Ignores().then("", text.encode())

    def is_kept(path, is_folder=False):
        return not path or (is_kept(path.rpartition("/")[0], True) and not ignores.cover(path, is_folder))

    git(tmp_path, "checkout-index", "--all", "--prefix=.git/kept/")
    assert set(filter(is_kept, paths)) == tree(tmp_path / ".git/kept", as_git_sees=True).keys()
