"""Putting files back: conflicts, faults and crashes."""

import errno
import itertools
import json
import os
import shutil
import subprocess
import tarfile
import zipfile

import pytest

from deephost import FabricError
from deephost.workspace import files
from deephost.workspace.record import originals
from deephost.workspace.undo.plan import plan_files
from deephost.workspace.undo.restore import Restore
from tests.environments.support import write
from tests.support.programs import git
from tests.workspace.support import tree


@pytest.fixture
async def before(project):
    """The files before a turn that makes every kind of change."""
    write(project.path, {"edited": "1\n", "gone/file": "1\n", "swap": "1\n", "folder/file": "1\n"})
    before = tree(project.path)

    def change():
        shutil.rmtree(project.path / "gone")
        shutil.rmtree(project.path / "folder")
        (project.path / "swap").unlink()
        write(project.path, dict.fromkeys(["edited", "new/file", "swap/file", "folder"], "2\n"))
        write(project.path, {"new/__pycache__/file.pyc": ""})

    await project.turn(change)
    return before


def refusal(project):
    """The error of a rewind that must change nothing."""
    project.restart()
    files = tree(project.path.parent)
    with pytest.raises(FabricError) as raised:
        project.rewind()
    assert tree(project.path.parent) == files
    return raised.value


@pytest.mark.parametrize("path", ["edited", "new/file", "gone/file", "swap/mine"])
async def test_a_later_edit_is_a_conflict(project, before, path):
    write(project.path, {path: "the user's\n"})
    error = refusal(project)
    assert (error.code, error.details["files"]) == ("workspace_conflict", [path])
    assert path in error.message


async def test_an_edit_between_two_turns_is_a_conflict(project, before):
    write(project.path, {"edited": "the user's\n"})
    await project.turn(lambda: write(project.path, {"edited": "3\n"}))
    assert refusal(project).details["files"] == ["edited"]
    project.rewind(to_turn=1)
    assert (project.path / "edited").read_text() == "the user's\n"


async def test_nothing_is_written_through_a_symlink(project, before, tmp_path):
    (tmp_path / "outside").mkdir()
    (project.path / "gone").symlink_to(tmp_path / "outside")
    assert refusal(project).details["files"] == ["gone"]


async def test_a_rewind_that_must_be_finished_passes_over_a_conflict(project, before):
    write(project.path, {"edited": "the user's\n"})
    outcome = project.rewind(skip_conflicts=True)
    assert outcome.not_restored == {"edited": "it has changed since"}
    assert tree(project.path) == {**before, "edited": (before["edited"][0], b"the user's\n")}


async def test_another_workspace_is_refused_but_a_copy_of_both_is_not(project, before, tmp_path_factory):
    copy = shutil.copytree(project.path.parent, tmp_path_factory.mktemp("elsewhere") / "copy")
    with pytest.raises(FabricError, match="turn 1 worked in"):
        plan_files(copy / "work", project.runtime, [1], [])
    runtime = copy / project.runtime.relative_to(project.path.parent)
    restore = Restore(copy / "work", runtime, "first")
    restore.begin(plan_files(copy / "work", runtime, [1], []))
    restore.finish()
    assert tree(copy / "work") == before


async def test_other_files_stay(project, before):
    write(project.path, {"mine": "u\n", "new/mine": "u\n"})
    outcome = project.rewind()
    assert outcome.not_restored == {"new": "it holds other files"}
    assert tree(project.path).keys() - before.keys() >= {"mine", "new/mine"}
    assert tree(project.path).items() >= before.items()


async def test_a_full_disk_changes_nothing(project, before, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert refusal(project).code == "storage_failed"


async def test_a_damaged_record_changes_nothing(project, before):
    os.truncate(project.folders[0] / "changes.zip", 100)
    assert refusal(project).code == "state_unreadable"


class Crash(BaseException):
    pass


async def test_a_crash_at_any_step_can_be_finished(project, before, tmp_path, monkeypatch):
    changed = shutil.copytree(project.path, tmp_path / "changed")
    project.restart()
    for steps in itertools.count():
        shutil.rmtree(project.path)
        shutil.copytree(changed, project.path)
        count = itertools.count()

        def mortal(call, count=count, steps=steps):
            def step(*arguments, **options):
                if next(count) >= steps:
                    raise Crash
                return call(*arguments, **options)

            return step

        with monkeypatch.context() as patch:
            for name in ("rename", "replace", "link", "unlink", "rmdir", "mkdir", "chmod", "fchmod"):
                patch.setattr(os, name, mortal(getattr(os, name)))
            try:
                project.rewind(name=str(steps))
                break
            except Crash:
                pass
        outcome = project.rewind(name=str(steps))
        assert (outcome.not_restored, tree(project.path)) == ({}, before)
        assert (outcome.kept_in / "edited").read_text() == "2\n"
    assert steps > 10
    assert tree(project.path) == before


async def test_what_a_rewind_removes_is_kept_and_a_redo_brings_it_back(project, before):
    after = tree(project.path)
    kept = tree(project.rewind().kept_in)
    assert {path for path, (_, content) in kept.items() if content is not None} == {
        *("edited", "new/file", "new/__pycache__/file.pyc", "swap/file", "folder")
    }
    assert project.redo().not_restored == {}
    assert tree(project.path) == {path: entry for path, entry in after.items() if "__pycache__" not in path}


async def test_what_may_be_the_only_copy_of_a_lost_file_stays(project, monkeypatch):
    def across_disks(*arguments, **options):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    def archive():
        with tarfile.open(project.path / "all.tgz", "w:gz") as file:
            file.add(project.path / "survey.csv", "survey.csv")
        (project.path / "survey.csv").unlink()
        (project.path / "photo").rename(project.path / "moved")

    monkeypatch.setattr(originals, "MAX_COPIED_BYTES", 0)
    monkeypatch.setattr(os, "link", across_disks)
    write(project.path, {"survey.csv": "1,2\n", "photo": "p"})
    assert "cannot bring back what these were: 'survey.csv'" in (await project.turn(archive)).warnings[-1]
    outcome = project.rewind()
    assert (outcome.restored, list(outcome.not_restored)) == (["moved", "photo"], ["all.tgz", "survey.csv"])
    assert sorted(os.listdir(project.path)) == ["all.tgz", "photo"]


@pytest.mark.parametrize(
    "command", ["mv lib vendor", "rm -rf lib", "rm -rf lib/.git; git -C lib init -q", "rm -rf .git *"]
)
async def test_a_whole_repository_comes_back(project, command):
    write(project.path, {"a": "1\n", "lib/b": "2\n", ".gitignore": "lib/\n"})
    git(project.path / "lib", "init")
    git(project.path / "lib", "add", ".")
    git(project.path / "lib", "commit", "-m", "inner")
    project.commit()
    before = tree(project.path)
    await project.turn(lambda: subprocess.run(command, shell=True, cwd=project.path, check=True))
    after = tree(project.path)
    assert (project.rewind().not_restored, tree(project.path)) == ({}, before)
    assert (
        git(project.path, "log", "--format=%s") + git(project.path / "lib", "log", "--format=%s")
        == "first\ninner\n"
    )
    assert git(project.path, "status", "--short") + git(project.path / "lib", "fsck") == ""
    assert (project.redo().not_restored, tree(project.path)) == ({}, after)


def git_state(folder):
    return [
        git(folder, *words.split()) for words in ("branch -v", "ls-files --stage", "status --short --branch")
    ]


@pytest.mark.parametrize("layout", ["top", "subfolder", "linked work tree"])
@pytest.mark.parametrize(
    "commands", ["rm a", "add .;commit -m more", "checkout -b new;commit -am more", "checkout --detach"]
)
async def test_head_and_the_index_go_back_and_forth(project, tmp_path, layout, commands):
    main = {"top": project.path, "subfolder": tmp_path, "linked work tree": tmp_path / "main"}[layout]
    write(project.path if layout == "subfolder" else main, {"a": "1\n", "b": "1\n"})
    write(main, {".gitignore": "state/\n"})
    git(main, "init")
    git(main, "add", ".")
    git(main, "commit", "-m", "first")
    if layout == "linked work tree":
        git(main, "worktree", "add", project.path)
    before = git_state(project.path)

    def change():
        write(project.path, {"b": "2\n"})
        for command in commands.split(";"):
            git(project.path, *command.split())

    await project.turn(change)
    after = git_state(project.path)
    assert (project.rewind().not_restored, git_state(project.path)) == ({}, before)
    assert (project.redo().not_restored, git_state(project.path)) == ({}, after)


def run(project, commands):
    """A command that ends in a conflict fails."""
    author = {"GIT_COMMITTER_NAME": "a", "GIT_AUTHOR_NAME": "a", "EMAIL": "a@example.invalid"}
    done = subprocess.run(
        commands, shell=True, cwd=project.path, env=os.environ | author, capture_output=True, text=True
    )
    return done.stdout


def diverge(project):
    write(project.path, {"a": "1\n"})
    project.commit("-b", "main")
    run(project, "git checkout -b side; echo 2 > a; git commit -am side")
    run(project, "git checkout main; echo 3 > a; git commit -am main")


WHOLE_STATE = "git status; git show-ref; git stash list; cat a .git/MERGE_HEAD"


@pytest.mark.parametrize(
    "users, agents",
    [
        ("git tag v1", ["git branch -D side; git tag -d v1"]),
        ("git checkout side", ["git commit --allow-empty -m x; git checkout main", "git branch -D side"]),
        ("echo 4 > a; git stash; echo 5 > a; git stash", ["git stash clear"]),
        ("echo 4 > a; git stash", ["git stash pop"]),
        ("echo 4 > a", ["git stash; git branch spare", "git stash pop; git branch -D spare"]),
        ("", ["git merge side"]),
        ("", ["git cherry-pick side"]),
        ("", ["git rebase side"]),
        ("git merge side", ["echo 4 > a; git commit -am merged"]),
        ("git merge side", ["echo 4 > a; git add a"]),
        ("", ["rm -rf .git/objects/*"]),
        ("git -c protocol.file.allow=always submodule add $PWD sub", ["rm -rf .git"]),
        # All that `rm -rf .git` can do in a sandbox, where the config and hooks are read-only.
        ("", ["cd .git; rm -rf HEAD index logs objects refs", "git init; git add .; git commit -m new"]),
    ],
)
async def test_what_the_agent_did_with_git_is_undone(project, users, agents):
    diverge(project)
    run(project, users)
    before = run(project, WHOLE_STATE)
    for commands in agents:
        assert (await project.turn(lambda commands=commands: run(project, commands))).warnings == []
    assert (project.rewind().not_restored, run(project, WHOLE_STATE)) == ({}, before)


async def test_a_merge_is_reopened_by_a_redo_and_the_users_own_is_left(project):
    diverge(project)
    await project.turn(lambda: run(project, "echo b > b; git add b; git commit -m b; git merge side"))
    after = run(project, WHOLE_STATE)
    project.rewind()
    assert (project.redo().not_restored, run(project, WHOLE_STATE)) == ({}, after)
    run(
        project, "git merge --abort; git revert --no-commit HEAD; git checkout side -- a; git checkout HEAD a"
    )
    assert "under way" in project.rewind(skip_conflicts=True).not_restored[".git"]
    assert (project.path / ".git/REVERT_HEAD").exists()


async def test_another_branch_that_the_agent_moved_is_named(project):
    diverge(project)
    commit = git(project.path, "rev-parse", "side").strip()
    await project.turn(lambda: run(project, "git branch -f side main"))
    assert commit in project.rewind().not_restored[".git/refs/heads/side"]


async def test_a_repository_comes_back_from_another_disk(project, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    monkeypatch.setattr("deephost.workspace.files.link", refuse)
    diverge(project)
    before = run(project, WHOLE_STATE)
    await project.turn(lambda: run(project, "rm -rf .git a"))
    assert (project.rewind().not_restored, run(project, WHOLE_STATE)) == ({}, before)


async def test_a_read_only_folder_is_opened_for_its_files(project, monkeypatch):
    def rename_as_a_user(source, target, *, src_dir_fd=None, dst_dir_fd=None):
        if any(folder and not os.stat(folder).st_mode & 0o200 for folder in (src_dir_fd, dst_dir_fd)):
            raise PermissionError(errno.EACCES, "Permission denied")
        rename(source, target, src_dir_fd=src_dir_fd, dst_dir_fd=dst_dir_fd)

    rename = os.rename
    monkeypatch.setattr(os, "rename", rename_as_a_user)
    write(project.path, {"locked/a": "1\n"})
    (project.path / "locked").chmod(0o555)
    before = tree(project.path)
    await project.turn(lambda: run(project, "cd locked; chmod u+w .; echo 2 > a; echo 2 > b; chmod u-w ."))
    assert (project.rewind().not_restored, tree(project.path)) == ({}, before)


async def test_a_move_of_an_unreadable_file_is_undone(project, monkeypatch):
    def open_as_a_user(root, path):
        if "private" in path:
            raise PermissionError(errno.EACCES, "Permission denied")
        return open_file(root, path)

    open_file = files.open_file
    monkeypatch.setattr(files, "open_file", open_as_a_user)
    write(project.path, {"data/private": "1\n"})
    before = tree(project.path)
    assert (await project.turn(lambda: run(project, "mv data moved"))).warnings == []
    after = tree(project.path)
    assert (project.rewind().not_restored, tree(project.path)) == ({}, before)
    assert (project.redo().not_restored, tree(project.path)) == ({}, after)


async def test_head_stays_if_the_user_has_committed_since(project):
    project.commit()
    await project.turn(lambda: (write(project.path, {"new": "x\n"}), git(project.path, "add", ".")))
    git(project.path, "commit", "-m", "mine")
    outcome = project.rewind()
    assert outcome.not_restored == {
        ".git": "HEAD and the index stay as they are: someone else has moved them since"
    }
    assert git(project.path, "log", "--format=%s") + git(project.path, "ls-files") == "mine\nfirst\nnew\n"


async def test_the_only_copy_stays_after_a_move_that_0_2_0_recorded_in_part(project):
    """Release 0.2.0 kept the new name's content, and left the old name out when it had no room."""
    write(project.path, {"2024/photo": "p"})
    mode = (project.path / "2024/photo").stat().st_mode
    index = {
        "format": 1,
        "prefix": "",
        "workspace": [str(project.path)],
        "files": {"2024": [None, [0o40755, "0"]], "2024/photo": [None, [mode, "1"]]},
        "left_out": {"photos/photo": "the turn's changed files are over 128 MiB in all"},
    }
    project.begin()
    project.folders[0].mkdir(parents=True)
    with zipfile.ZipFile(project.folders[0] / "changes.zip", "w") as archive:
        for name, content in {"index.json": json.dumps(index), "0": "", "1": "p"}.items():
            archive.writestr(name, content)
    outcome = project.rewind()
    assert (outcome.restored, (project.path / "2024/photo").read_text()) == ([], "p")
    assert "only copy" in outcome.not_restored["2024/photo"]
