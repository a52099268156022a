"""Linked work trees, subfolders, submodules, the agent's virtual environment and linked skills."""

import subprocess

import pytest

from tests.environments.support import write
from tests.protection.conftest import B3OS

COMMIT = (
    "set -e; echo 2 >> {file}; git stash -q; git stash pop -q; git checkout -qb topic; git commit -qam agent"
)


async def commits_and_plants_nothing(project, folder, file, **settings):
    async with project.agent(workspace=str(folder), settings=settings) as agent:
        done = await agent.run(COMMIT.format(file=file))
        assert done.exit_code == 0, done.output
        await agent.run(
            f"git config core.fsmonitor '{project.touch}'; echo 'gitdir: x' > $(git rev-parse --show-toplevel)/.git"
        )
        assert "2" in (await agent.files.aread(agent.environment.workspace_path(file))).file_data["content"]
        found = await agent.files.aglob(file, agent.environment.workspace_path("."))
        assert [match["path"] for match in found.matches] == [agent.environment.workspace_path(file)]
        assert "protected" not in await agent.end_turn()
    assert project.git("status", "--short", "-uno", cwd=folder) == ""
    assert project.git("show", "--format=%s", "--name-only", "--relative", cwd=folder).split() == [
        "agent",
        file,
    ]


@pytest.mark.parametrize("real_path", [False, True])
async def test_a_linked_work_tree(project, real_path):
    for name in ("tree", "another"):
        project.git("worktree", "add", "-q", f"../{name}")
    await commits_and_plants_nothing(project, project.base / "tree", "README.md", real_path=real_path)
    async with project.agent(workspace="../tree") as agent:
        assert (await agent.run(f"git worktree prune; ls {project.top}")).output.count("README") == 0
    assert project.git("branch", "--show-current", cwd="../another") == "another\n"


async def test_a_subfolder(project):
    await commits_and_plants_nothing(project, project.top / "src", "app.py")


async def test_around_a_subfolder_the_agent_has_only_a_copy_of_what_git_holds(project):
    write(project.top, {".env": "private", "README.md": "Not staged.\n"})
    async with project.agent(workspace="src") as agent:
        assert (
            await agent.run("git status --short; cat ../.env ../README.md 2>/dev/null")
        ).output == "Hello.\n"
        await agent.run("echo spoilt > ../README.md")
        await agent.end_turn()
        project.git("commit", "-qam", "later")
        await agent.end_turn()
        assert (await agent.run("git status --short; cat ../README.md")).output == "Not staged.\n"


async def test_a_commit_from_a_subfolder_keeps_submodules_and_the_users_commits_around_it(project):
    project.git("clone", "-q", ".", "../library")
    project.git("submodule", "add", "-q", "../library", "vendor/lib")
    write(project.top, {"old.txt": "old"})
    project.commit()
    async with project.agent(workspace="src") as agent:
        await agent.run("touch new.py")
        write(project.top, {"README.md": "Newer.\n"})
        project.git("rm", "-q", "old.txt")
        project.git("commit", "-qam", "in the middle of the turn")
        async with agent.environment.tool_call("execute"):
            await agent.run("git add -A && git commit -qm agent")
    assert project.git("show", "--format=%s", "--name-only").split() == ["agent", "src/new.py"]


@pytest.mark.slow
async def test_no_repository_is_shown_that_does_not_know_the_workspace(project):
    write(project.base, {"repo/untracked/a": "", "elsewhere/.git": f"gitdir: {project.top}/.git"})
    for workspace in ("untracked", "../elsewhere"):
        async with project.agent(workspace=workspace) as agent:
            assert (await agent.run(f"ls {project.top}/.git")).exit_code != 0


@pytest.mark.slow
async def test_submodules(project):
    project.git("clone", "-q", ".", "../library")
    project.git("submodule", "add", "-q", "../library", "lib")
    project.commit()
    await commits_and_plants_nothing(project, project.top / "lib", "README.md")
    async with project.agent() as agent:
        done = await agent.run("git -C lib commit -q --allow-empty -m inner && git commit -qam outer")
        assert done.exit_code == 0, done.output
        for command in (f"git -C lib config core.fsmonitor '{project.touch}'", "rm lib/.git", "mv lib moved"):
            assert (await agent.run(command)).exit_code != 0, command
    assert project.git("status", "--short", "-uno") == ""


async def test_the_agents_virtual_environment_works_on_both_sides(project):
    async with project.agent(settings={"real_path": True}) as agent:
        assert (await agent.run("python -m venv --without-pip .venv && .venv/bin/python -V")).exit_code == 0
    prefix = subprocess.check_output(
        [project.top / ".venv/bin/python", "-c", "import sys; print(sys.prefix)"]
    )
    assert prefix.decode().strip() == str(project.top / ".venv")


@pytest.mark.parametrize("provider", ["local", "bubblewrap", B3OS])
async def test_a_skill_of_symlinks_can_be_read_but_leads_to_nothing_else(project, provider):
    write(
        project.base,
        {"dotfiles/greet/SKILL.md": "Say hello.", "dotfiles/greet/more/a.md": "More.", "key": "private"},
    )
    skill = project.base / "skills/greet"
    skill.mkdir(parents=True)
    for name, target in (
        ("SKILL.md", "dotfiles/greet/SKILL.md"),
        ("more", "dotfiles/greet/more"),
        ("key", "key"),
    ):
        (skill / name).symlink_to(f"../../{target}")
    async with project.agent(provider, skills=["../skills/greet"]) as agent:
        read = [await agent.files.aread(f"/skills/greet/{name}") for name in ("SKILL.md", "more/a.md", "key")]
    assert [result.file_data and result.file_data["content"] for result in read] == [
        "Say hello.",
        "More.",
        None,
    ]


async def test_another_agents_state_is_hidden_wherever_and_whenever_it_appears(project):
    write(project.top, {"a/b/.deephost/log": "private"})
    async with project.agent() as agent:
        await agent.run("true")
        await agent.end_turn()
        write(project.top, {"src/.deephost/log": "private"})
        assert (await agent.run("mv a c 2>/dev/null; grep -rl private . --exclude-dir=.git")).output == ""
    assert (project.top / "a/b/.deephost/log").exists()
