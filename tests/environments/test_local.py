"""The `local` provider's file tools stay inside the workspace."""

import pytest

from deephost_adapter.environments import open_environment
from tests.environments.support import STATE, spec_for, write


@pytest.fixture
def spec(tmp_path):
    spec = spec_for(tmp_path)
    write(
        tmp_path, {"outside/secret.txt": STATE, "work/src/a.py": "x = 1\n", "work/old/.deephost/r/log": STATE}
    )
    links = {"out": tmp_path / "outside", "leak.txt": "../outside/secret.txt", "state": "var/state"}
    for name, target in {**links, "loop": "loop", "sly": "loop/../out"}.items():
        (spec.workspace / name).symlink_to(target)
    return spec


@pytest.fixture
async def files(spec):
    async with open_environment(spec) as environment:
        yield environment.backend


def paths(entries):
    return sorted(entry["path"] for entry in entries)


async def test_files_are_written_edited_found_and_deleted(files, spec):
    name = "/app/[...slug] $(x).tsx"
    assert files.write(name, "one\ntwo\n").path == name
    assert files.edit(name, "two", "three").occurrences == 1
    assert (spec.workspace / name[1:]).read_text() == "one\nthree\n"
    assert "three" in files.read(name).file_data["content"]
    assert files.grep("three").matches == [{"path": name, "line": 2, "text": "three"}]
    assert paths(files.glob("*.tsx").matches) == paths(files.ls("/app").entries) == [name]
    assert files.delete("/app").error is None
    assert files.read(name).error == f"File '{name}' not found"


@pytest.mark.parametrize(
    "path",
    [
        "/../outside/secret.txt",
        "/out/secret.txt",
        "/sly/secret.txt",
        "/loop/../out/secret.txt",
        "/var/state/runtime-1/record.json",
        "/state/runtime-1/record.json",
        "/old/.deephost/r/log",
        "/.offload/../record.json",
        "/skills/greet/../outside/secret.txt",
        "/nul\0",
    ],
)
async def test_no_path_escapes_the_workspace(files, tmp_path, path):
    folder = path.rpartition("/")[0] or path
    results = [
        files.read(path),
        files.write(path, "x"),
        files.edit(path, STATE, "x"),
        files.delete(path),
        files.ls(folder),
        files.glob("*", folder),
        files.grep(STATE, folder),
        *files.download_files([path]),
        *files.upload_files([(path, b"x")]),
    ]
    assert all(result.error for result in results)
    assert str(tmp_path) not in str(results)
    for kept in ("outside/secret.txt", "work/var/state/runtime-1/record.json", "work/old/.deephost/r/log"):
        assert (tmp_path / kept).read_text() == STATE


async def test_listings_and_searches_show_nothing_hidden(files):
    assert paths(files.ls("/").entries) == ["/loop", "/old/", "/skills/", "/src/", "/var/"]
    assert files.ls("/var").entries == files.ls("/old").entries == []
    assert paths(files.glob("*").matches) == ["/src/a.py"]
    found = files.grep(STATE, max_count=1)
    assert (found.matches, found.truncated) == ([], False)


@pytest.mark.parametrize("folder", ["/", "/var", "/old", "/src/.."])
async def test_a_folder_that_holds_state_cannot_be_deleted(files, spec, folder):
    assert "Cannot delete" in files.delete(folder).error
    assert (spec.plan.artifacts / "runtime-1/record.json").exists()
    assert (spec.workspace / "old/.deephost/r/log").exists()


async def test_deleting_a_symlink_leaves_its_target(files, spec):
    (spec.workspace / "alias").symlink_to("src")
    assert files.delete("/alias").error is files.delete("/leak.txt").error is None
    assert not (spec.workspace / "alias").is_symlink()
    assert (spec.workspace / "src/a.py").exists()


async def test_text_that_cannot_be_stored_leaves_the_file_as_it_was(files, spec):
    assert files.write("/src/a.py", "\ud800").error
    assert files.edit("/src/a.py", "1", "\ud800").error
    assert (spec.workspace / "src/a.py").read_text() == "x = 1\n"


async def test_grep_takes_one_file_a_pattern_and_a_cap(files, spec):
    write(spec.workspace, {"src/b.txt": "x\nx\nx\n"})
    assert (
        paths(files.grep("x", "/src/a.py").matches)
        == paths(files.grep("x", glob="*.py").matches)
        == ["/src/a.py"]
    )
    assert files.grep("x", max_count=3).truncated
    assert not files.grep("x", max_count=4).truncated


async def test_skills_are_read_only_beside_the_workspaces_own_folder(files, spec):
    assert files.write("/skills/notes.md", "mine").error is None
    assert (spec.workspace / "skills/notes.md").read_text() == "mine"
    assert paths(files.ls("/skills").entries) == ["/skills/greet/", "/skills/notes.md"]
    assert paths(files.glob("*.md", "/skills").matches) == ["/skills/greet/SKILL.md", "/skills/notes.md"]
    assert "Say hello" in files.read("/skills/greet/SKILL.md").file_data["content"]
    assert "read-only" in files.write("/skills/greet/SKILL.md", "x").error
    assert "read-only" in files.edit("/skills/greet/SKILL.md", "hello", "x").error
    assert "read-only" in files.delete("/skills/greet").error


async def test_a_skill_never_covers_a_workspace_folder_of_the_same_name(spec):
    write(spec.workspace, {"skills/greet/SKILL.md": "the workspace's"})
    async with open_environment(spec) as environment:
        own, skill = environment.backend.download_files(
            ["/skills/greet/SKILL.md", environment.skill_path("greet") + "/SKILL.md"]
        )
    assert (own.content, skill.content) == (b"the workspace's", b"Say hello.\n")


async def test_offloaded_results_stay_out_of_the_workspace(files, spec):
    path = f"{files.artifacts_root}/large_tool_results/1"
    assert files.write(path, "long result").error is None
    assert (spec.offload / "large_tool_results/1").read_text() == "long result"
    assert paths(files.grep("long", files.artifacts_root).matches) == [path]
    assert files.grep("long result").matches == []


async def test_a_runtimes_own_workspace_is_usable(tmp_path):
    spec = spec_for(tmp_path, workspace=None, artifacts=".deephost")
    async with open_environment(spec) as environment:
        assert environment.backend.write("/a.txt", "a").error is None
        assert environment.backend.read("/../record.json").error
    assert (spec.workspace / "a.txt").read_text() == "a"
