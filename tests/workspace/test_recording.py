"""What is recorded, what is left out, and what that costs."""

import asyncio
import itertools
import os
import random
import shutil
import threading
import time
import zipfile

import pytest

from deephost.workspace import files
from deephost.workspace.git import Checkout
from deephost.workspace.record import baseline, originals, repository, snapshot, steps
from deephost.workspace.record.jobs import JobSighting
from deephost.workspace.record.tracker import Secrets, settle
from tests.environments.support import write
from tests.support.programs import git
from tests.workspace.support import tree

SECRET = "sk-live-0123456789"


@pytest.mark.parametrize("in_git", [True, False])
async def test_the_record_grows_only_with_the_change(project, in_git):
    write(project.path, {f"data/{n}": random.Random(n).randbytes(50_000) for n in range(40)})
    if in_git:
        project.commit()
    repository = tree(project.path / ".git")
    await project.turn(lambda: None)
    assert not project.folders[0].exists()
    await project.turn(lambda: write(project.path, {"new": "x\n"}))
    project.restart()
    assert project.stored_bytes() < 2000
    project.rewind()
    assert tree(project.path / ".git") == repository


@pytest.mark.parametrize("most_hashed", [0, 9])
async def test_a_file_that_git_holds_needs_no_copy(project, monkeypatch, most_hashed):
    monkeypatch.setattr(baseline, "MAX_HASHED_FILES", most_hashed)
    write(project.path, {"tracked": "old\n", ".gitattributes": "dos eol=crlf\n", "dos": b"a\r\n"})
    for file in project.path.iterdir():
        os.utime(file, (1e9, 1e9))
    project.commit()
    write(project.path, {"untracked": "other\n"})
    monkeypatch.setattr(originals, "MAX_COPIED_BYTES", 3)
    changes = await project.turn(
        lambda: write(project.path, dict.fromkeys(["tracked", "dos", "untracked"], "n"))
    )
    assert changes.warnings[-1] == (
        "A rewind cannot bring back what these were: 'untracked' "
        "(there was no room for a copy of it, or no right to read it)."
    )
    assert project.rewind().restored == ["dos", "tracked"]
    assert (project.path / "dos").read_bytes() == b"a\r\n"


async def test_a_write_to_a_named_file_skips_the_walk(project, monkeypatch):
    write(project.path, {"old": "1\n", ".gitignore": "build/\n"})
    before = tree(project.path)
    with monkeypatch.context() as patch:
        patch.delattr(files, "list_folder")
        for name in ("old", "new/deep/file"):
            await project.turn(lambda name=name: write(project.path, {name: "2\n"}), named=name)
    assert project.patch().files == {"old": "M", "new/deep/file": "A"}
    project.rewind()
    assert tree(project.path) == before
    await project.turn(lambda: write(project.path, {"build/x": "2\n"}), named="build/x")
    assert project.patch().left_out == {"build": "it is ignored"}


async def test_a_write_through_a_symlink_is_seen_where_it_lands(project):
    write(project.path, {"real": "1\n"})
    os.symlink(project.path / "real", project.path / "link")
    await project.turn(lambda: write(project.path, {"link": "2\n"}), named="link")
    assert project.patch().files["real"] == "M"


async def test_a_large_file_is_moved_and_moved_back_without_a_copy(project):
    with (project.path / "large").open("wb") as file:
        file.truncate(400 << 20)
    inode = (project.path / "large").stat().st_ino
    changes = await project.turn(lambda: (project.path / "large").rename(project.path / "moved"))
    assert (changes.warnings, project.patch().files) == ([], {"large": "D", "moved": "A"})
    git(project.path, "apply", "--reverse", "--check", input=project.patch().data)
    outcome = project.rewind()
    assert (outcome.restored, outcome.not_restored, outcome.kept_in) == (["large", "moved"], {}, None)
    assert ((project.path / "large").stat().st_ino, os.listdir(project.path)) == (inode, ["large"])
    assert project.stored_bytes() < 5000


async def test_an_ignored_folder_over_the_copy_limit_is_not_copied_but_survives_deletion(
    project, monkeypatch
):
    monkeypatch.setattr(originals, "MAX_COPIED_BYTES", 1 << 20)
    data = {f"data/{n}": random.Random(n).randbytes(100_000) for n in range(20)}
    write(project.path, {".gitignore": "data/\n", "data/notes": "small\n", **data})
    before = tree(project.path)
    await project.turn(lambda: write(project.path, {"data/notes": "changed in place\n"}))
    assert project.stored_bytes() < 20_000
    assert (await project.turn(lambda: shutil.rmtree(project.path / "data"))).warnings == []
    assert (project.rewind().not_restored, tree(project.path)) == ({}, before)


async def test_past_the_limit_the_largest_files_are_left_out_of_the_patch_but_rewound(project, monkeypatch):
    monkeypatch.setattr(steps, "MAX_PATCH_BYTES", 100)
    await project.turn(lambda: write(project.path, {"a": "x" * 95, "b": "x" * 10, "c": "x" * 20}))
    assert (list(project.patch().files), list(project.patch().left_out)) == (["b", "c"], ["a"])
    assert project.rewind().restored == project.redo().restored == ["a", "b", "c"]
    assert (project.path / "a").read_text() == "x" * 95


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
@pytest.mark.parametrize(
    ("most_hashed", "removed"), [(9, "both"), (0, "neither"), (0, "attribute"), (0, "filter")]
)
async def test_what_comes_back_is_what_was_on_disk_whatever_git_holds(
    project, monkeypatch, object_format, most_hashed, removed
):
    monkeypatch.setattr(baseline, "MAX_HASHED_FILES", most_hashed)
    write(project.path, {"settings": "port=8123\n", "tracked.log": "1\n", ".gitignore": "*.log\n"})
    os.utime(project.path / "settings", (1e9, 1e9))
    git(project.path, "init", f"--object-format={object_format}")
    write(project.path, {".git/info/attributes": "settings filter=port\n"})
    git(project.path, "config", "filter.port.clean", "sed s/8123/0000/")
    git(project.path, "add", "--force", ".")
    git(project.path, "commit", "-m", "first")
    if removed in ("attribute", "both"):
        write(project.path, {".git/info/attributes": ""})
    if removed in ("filter", "both"):
        git(project.path, "config", "--remove-section", "filter.port")
    before = tree(project.path)
    await project.turn(lambda: write(project.path, {"settings": "port=1\n", "tracked.log": "2\n"}))
    assert project.patch().files == {"settings": "M", "tracked.log": "M"}
    assert (project.rewind().not_restored, tree(project.path)) == ({}, before)


async def test_a_git_failure_is_reported_and_the_files_are_still_restored(project):
    write(project.path, {"a": "1\n"})
    project.commit()
    write(project.path, {".git/index": "damaged"})
    changes = await project.turn(lambda: write(project.path, {"a": "2\n"}))
    assert "git ls-files failed" in changes.warnings[-1]
    outcome = project.rewind()
    assert (outcome.restored, list(outcome.not_restored)) == (["a"], [".git"])


async def test_the_users_edits_between_two_tools_are_in_no_patch(project, tmp_path):
    lines = [f"{n}\n" for n in range(20)]

    def edit(number, text):
        lines[number] = text
        write(project.path, {"shared": "".join(lines)})

    edit(0, "top\n")
    copy = shutil.copytree(project.path, tmp_path / "copy")
    project.begin()
    await project.tool(lambda: edit(2, "agent\n"))
    edit(10, "user\n")
    write(project.path, {"mine": "user\n"})
    await project.tool(lambda: edit(11, "agent\n"))
    await project.recorder.end_turn()
    git(copy, "apply", input=project.patch().data)
    assert os.listdir(copy) == ["shared"]
    assert (copy / "shared").read_text() == "".join(lines).replace("user", "10")


async def test_a_change_that_may_be_a_jobs_or_the_users_stays_and_is_named(project):
    writes = itertools.count()
    project.find_jobs = lambda: JobSighting({1: next(writes)}, {"open.log"}, {"python serve.py"})
    await project.turn(lambda: write(project.path, {"notes": "agent\n", "open.log": "1\n"}))
    write(project.path, {"notes": "whose?\n", "open.log": "1\n2\n"})
    await project.turn(lambda: None)
    outcome = project.rewind()
    assert (outcome.restored, list(outcome.not_restored)) == (["open.log"], ["notes"])
    assert (project.path / "notes").read_text() == "whose?\n"


async def test_a_new_rule_makes_no_file_look_new_or_deleted(project):
    write(project.path, {".gitignore": ".env\ndata/\n", ".env": "x\n", "data/d": "x\n", "notes": "1\n"})
    project.commit()
    git(project.path, "rm", "--cached", "notes")
    before = tree(project.path)
    await project.turn(lambda: write(project.path, {".gitignore": "notes\n", "notes": "2\n"}))
    assert project.patch().files == {".gitignore": "M", "notes": "M"}
    project.rewind()
    assert tree(project.path) == before


async def test_a_workspace_that_its_repository_ignores_is_recorded(project, tmp_path):
    git(tmp_path, "init")
    write(tmp_path, {".gitignore": "*\n"})
    await project.turn(lambda: write(project.path, {"new": "x\n"}))
    assert project.patch().files == {"work/new": "A"}


async def test_a_secret_is_stored_nowhere_and_still_comes_back(project, tmp_path):
    project.secrets = Secrets([SECRET])
    filler = "".join(f"{n}\n" for n in range(9))
    old = {"far": f"{SECRET}\n{filler}", "near": f"{SECRET}\n", "binary": f"\0{SECRET}"}
    write(project.path, old)
    write(tmp_path / "copy", old)
    before = tree(project.path)
    changes = await project.turn(
        lambda: write(project.path, {name: f"{text}more\n" for name, text in old.items()})
    )
    assert "'near' (its patch would show a secret)" in changes.warnings[0]
    assert list(project.patch().left_out) == ["binary", "near"]
    git(tmp_path / "copy", "apply", changes.artifacts[0].path)
    assert (tmp_path / "copy/far").read_text() == (project.path / "far").read_text()
    with zipfile.ZipFile(project.folders[0] / "changes.zip") as archive:
        kept = [*map(archive.read, archive.namelist()), changes.artifacts[0].path.read_bytes()]
    assert not any(SECRET.encode() in content for content in kept)

    project.secrets = Secrets(["another-secret"])
    assert project.rewind().not_restored.keys() == old.keys()
    project.secrets = Secrets([SECRET])
    kept = tree(project.rewind().kept_in)
    assert tree(project.path) == before
    assert kept.keys() == old.keys()
    assert not any(SECRET.encode() in content for _, content in kept.values())
    project.redo()
    assert (project.path / "near").read_text() == f"{SECRET}\nmore\n"


async def test_an_env_file_is_restored_even_if_it_held_the_only_copy_of_a_secret(project):
    write(project.path, {".env": f"KEY={SECRET}\n"})
    project.secrets = Secrets([SECRET], [SECRET])
    await project.turn((project.path / ".env").unlink)
    assert project.patch().left_out == {".env": "its patch would show a secret"}
    project.secrets = Secrets()
    project.rewind()
    assert (project.path / ".env").read_text() == f"KEY={SECRET}\n"


async def test_a_cancelled_turn_does_not_wait_for_a_slow_disk(project, monkeypatch):
    project.begin()
    await project.recorder.begin_tool()
    write(project.path, {"new": "x\n"})
    disk, read = threading.Event(), files.read
    monkeypatch.setattr(files, "read", lambda *arguments: disk.wait() and read(*arguments))
    project.halt.set_result("cancelled")
    try:
        changes = await project.recorder.end_turn()
    finally:
        disk.set()
    assert "before its workspace_patch was ready" in changes.warnings[0]
    await project.turn(lambda: write(project.path, {"next": "x\n"}))
    assert project.rewind().restored == ["new", "next"]


async def test_what_changed_long_after_a_killed_hosts_last_heartbeat_is_the_users(project):
    write(project.path, {"gone": "x\n"})
    project.begin()
    await project.recorder.begin_tool()
    (project.path / "gone").unlink()
    project.kill()
    os.utime(project.spec.scratch / "baseline/tool-at-work", (1e9, 1e9))
    write(project.path, {"mine": "x\n"})
    settle(project.spec.scratch, lambda changed: project.secrets, just_ended=False)
    assert (project.rewind().restored, sorted(os.listdir(project.path))) == (["gone"], ["gone", "mine"])


async def test_a_turn_whose_baseline_is_on_another_machine_is_named(project):
    project.begin()
    await project.tool(lambda: write(project.path, {"new": "x\n"}))
    await project.recorder.begin_tool()
    project.kill()
    shutil.rmtree(project.spec.scratch)
    outcome = project.rewind()
    assert outcome.restored == ["new"]
    assert "cut short" in outcome.not_restored["(turn 1)"]


async def test_a_large_workspace_is_walked_before_a_tool_only_if_something_changed(project, monkeypatch):
    monkeypatch.setattr(snapshot, "MIN_WATCHED_FILES", 1)
    write(project.path, {"deep/er/notes": "old\n"})
    await project.turn(lambda: write(project.path, {"a": "1\n"}))
    project.begin()
    with monkeypatch.context() as patch:
        patch.delattr(files, "list_folder")
        scope = await project.recorder.begin_tool()
    write(project.path, {"made/b": "2\n"})
    await project.recorder.end_tool(scope)
    for path in ("made/mine", "deep/er/notes"):
        write(project.path, {path: "mine\n"})
        await project.tool(lambda: None)
    assert (await project.recorder.end_turn()).warnings == []
    assert project.rewind().restored == ["a", "made/b"]


async def test_changes_in_folders_that_are_not_listed_again_are_seen(project, monkeypatch):
    monkeypatch.setattr(snapshot, "MIN_WATCHED_FILES", 1)
    monkeypatch.setattr(snapshot, "_SECOND_NS", 10**7)
    write(project.path, {f"{folder}/old": "old\n" for folder in ("edited", "grown", "shrunk", "moved/in")})
    await asyncio.sleep(0.05)
    await project.turn(lambda: None)

    def work():
        write(project.path, {"edited/old": "new\n", "grown/new": "new\n"})
        (project.path / "shrunk/old").unlink()
        (project.path / "moved").rename(project.path / "there")
        write(project.path, {"moved/in/other": "new\n"})

    await project.turn(work)
    changed = ["edited/old", "grown/new", "moved/in/old", "moved/in/other", "shrunk/old", "there/in/old"]
    assert project.rewind().restored == changed


def test_a_checkouts_signature_changes_with_a_nested_branch_but_not_with_a_status(tmp_path):
    write(tmp_path, {"a": "a\n"})
    os.utime(tmp_path / "a", (1, 1))  # Git rewrites an index that is as young as a file.
    for command in ("init", "add a", "commit -m first"):
        git(tmp_path, *command.split())
    seen = []
    for command in ("branch x/a", "status", "branch x/b", "branch -D x/a"):
        time.sleep(0.02)
        git(tmp_path, *command.split())
        seen.append(tuple(repository.signature(Checkout.at(tmp_path))))
    assert (seen[0], len(set(seen))) == (seen[1], 3)


def test_reading_a_folder_as_a_file_leaves_no_descriptor_open(tmp_path):
    (tmp_path / ".git").mkdir()
    with pytest.raises(IsADirectoryError):
        files.read(str(tmp_path), ".git", 0o100644)
    assert not any(os.path.realpath(entry) == str(tmp_path / ".git") for entry in os.scandir("/proc/self/fd"))
