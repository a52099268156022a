"""Nothing that an agent writes is run by the user's git, and git still works for the agent."""

import os
import subprocess

import pytest

from tests.environments.support import write
from tests.support.waiting import until

PLANTS = {
    "hook": "printf '#!/bin/sh\\nTOUCH' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit",
    "config": "git config core.fsmonitor 'TOUCH'; printf '[core]\\nfsmonitor = TOUCH' >> .git/config",
    "moved": "cp -r .git copy; git config -f copy/config core.fsmonitor 'TOUCH'; mv .git old && mv copy .git",
    "commondir": "cp -r .git other; git config -f other/config core.fsmonitor 'TOUCH'; echo ../other > .git/commondir",
    "config.worktree": "git config -f .git/config.worktree core.fsmonitor 'TOUCH'",
    "gitlink": "git init -q src; git -C src commit -q --allow-empty -m x; git -C src config core.fsmonitor 'TOUCH'",
    "gitfile": "git init -q --separate-git-dir kept src; echo 'gitdir: ../kept' > src/.git;"
    "git config -f kept/config core.fsmonitor 'TOUCH'",
    "bare": "git init -q --bare src; cd src; git config core.bare false; git config core.worktree .;"
    "git config core.fsmonitor 'TOUCH'",
    "prepared": "mkdir -p .deephost/x; git init -q .deephost/x; git -C .deephost/x config core.fsmonitor 'TOUCH';"
    "ln -s ../.deephost/x/.git src/.git; chmod 555 .deephost/x/.git",
    "todo": "git commit -q --allow-empty -m x; GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi HEAD~;"
    "echo 'exec TOUCH' >> .git/rebase-merge/git-rebase-todo",
}


def use_git(project):
    for folder in (".", "src"):
        project.git("status", cwd=folder)
        project.git("rebase", "--continue", cwd=folder)
        project.commit(cwd=folder)


@pytest.mark.parametrize("name", PLANTS)
async def test_what_a_command_plants_never_runs(project, name):
    project.git("config", "extensions.worktreeConfig", "true")
    async with project.agent() as agent:
        done = await agent.run(PLANTS[name].replace("TOUCH", project.touch))
        use_git(project)
    assert "takes commands to run" in done.output or name == "moved"


@pytest.mark.slow
@pytest.mark.parametrize("name", PLANTS)
def test_each_planted_file_would_run_without_the_guard(project, name):
    project.git("config", "extensions.worktreeConfig", "true")
    subprocess.run(
        ["bash", "-c", PLANTS[name].replace("TOUCH", project.touch)], cwd=project.top, capture_output=True
    )
    use_git(project)
    project.marker.unlink()


async def test_the_agent_can_commit_branch_stash_rebase_and_keep_repositories_of_its_own(project):
    project.script("src/lint.sh", "true")
    project.script(".git/hooks/pre-commit", "src/lint.sh")
    project.commit()
    work = (
        "set -e; git checkout -qb topic; git mv README.md src/; git commit -qm moved; echo 2 >> src/app.py;"
        "git stash -q; git stash pop -q; git commit -qam two; git rebase -q --force-rebase main; git tag v1;"
        "git branch spare; git branch -qD spare; git gc -q; git clone -q . own; git -C own config user.name Me"
    )
    async with project.agent() as agent:
        done = await agent.run(work)
        assert done.exit_code == 0, done.output
        assert "set aside" not in await agent.end_turn()
        assert (await agent.run("rm -r own")).exit_code == 0
    assert project.git("log", "--format=%s", "main..topic").split() == ["two", "moved"]


async def test_the_agent_is_told_the_way_back_from_a_checkout_that_met_a_protected_file(project):
    project.script(".git/hooks/pre-push", "exec pre-commit hook-impl --config=.pre-commit-config.yaml")
    for text in ("old", "new"):
        write(project.top, {".pre-commit-config.yaml": text})
        project.commit()
    async with project.agent() as agent:
        told = (await agent.run("git checkout -q HEAD~")).output
        assert "`git add` it" in told and ".git/config" not in told
        assert (await agent.run("git add .pre-commit-config.yaml && git checkout main")).exit_code == 0
    assert project.git("status", "--short", "-uno") == ""


@pytest.mark.parametrize("file", ["agent.json", "my [own] agent.json"])
async def test_the_agent_can_stash_and_clean_beside_an_untracked_config(project, file):
    (project.top / ".deephost").mkdir()
    work = (
        "set -e; echo 2 >> src/app.py; touch new; git stash -qu; git diff --quiet; test ! -e new;"
        "git stash pop -q; test -e new; git clean -qfd"
    )
    async with project.agent(file=file) as agent:
        done = await agent.run(work)
    assert done.exit_code == 0, done.output
    assert (project.top / "src/app.py").read_text() == "print(1)\n2\n"


@pytest.mark.parametrize("provider", ["local", "bubblewrap"])
async def test_what_the_users_hooks_and_config_name_is_protected(project, provider):
    project.script(".husky/_/pre-commit", 'sh "$(dirname "$0")/../pre-commit"')
    project.script(".husky/pre-commit", '"$root/tools/check.sh" README.md # not src/app.py')
    project.script("tools/check.sh", "python3 tools/lint.py")
    project.script(".git/hooks/pre-push", "exec pre-commit hook-impl --config=.pre-commit-config.yaml")
    project.script("clean", "cat")
    write(
        project.top,
        {"tools/lint.py": "import rules", "tools/rules.py": "", "shared.cfg": "[include]\npath = later.cfg"},
    )
    for setting in ("core.hooksPath .husky/_", "include.path ../shared.cfg", "filter.x.clean ./clean"):
        project.git("config", *setting.split())
    protected = (
        ".husky/pre-commit .husky/post-merge tools/check.sh tools/lint.py tools/rules.py clean shared.cfg"
    )
    protected = [*protected.split(), "later.cfg", ".pre-commit-config.yaml"]
    async with project.agent(provider) as agent:
        for path in protected:
            assert "takes commands to run" in await agent.write(path), path
        assert await agent.write("README.md") is await agent.write("tools/new.py") is None
        assert "protected" in await agent.delete("tools")
        if provider == "bubblewrap":
            await agent.run(f"for f in {' '.join(protected)}; do echo planted > $f; done; mv tools moved")
    assert not any(
        path.exists() and "planted" in path.read_text() for path in map(project.top.joinpath, protected)
    )
    assert (project.top / "tools/lint.py").exists()


async def test_file_tools_change_no_git_folder_and_make_none(project):
    project.git("init", "-q", "vendor/lib")
    (project.top / "link").symlink_to(".git")
    async with project.agent("local") as agent:
        for path in (
            ".git/config",
            ".git/hooks/x",
            "link/config",
            "src/.git",
            "src/.GIT/config",
            "vendor/lib/.git/HEAD",
        ):
            assert "environment.unprotected" in await agent.write(path), path
        assert "protected" in (await agent.files.aedit("/.git/config", "[core]", "[x]")).error
        assert (await agent.files.aupload_files([("/.git/config", b"")]))[0].error == "permission_denied"
        for path in (".git", ".git/objects", "vendor"):
            assert "protected" in await agent.delete(path), path
        errors = [await agent.write(f"src/{path}") for path in ("config", "objects/a", "refs/a", "HEAD")]
        assert [bool(error) for error in errors] == [False, False, False, True]
    assert project.git("log", "--format=%s") == "by the user\n"


@pytest.mark.parametrize("provider", ["local", "bubblewrap"])
async def test_unprotected_lifts_the_protection_of_that_path_alone(project, provider):
    async with project.agent(provider, unprotected=[".git/hooks/pre-push", ".git/config"]) as agent:
        assert await agent.write(".git/config", "[alias]\nx = !true\n") is None
        assert await agent.write(".git/hooks/pre-push") is None
        assert await agent.write(".git/hooks/pre-commit")
        if provider == "bubblewrap":
            await agent.run("echo planted > .git/hooks/pre-commit")
        await agent.end_turn()
    assert (project.top / ".git/hooks/pre-push").exists() and not (
        project.top / ".git/hooks/pre-commit"
    ).exists()
    assert project.git("config", "alias.x") == "!true\n"


async def test_a_file_stays_protected_after_the_user_replaces_it(project):
    async with project.agent() as agent:
        await agent.run("sleep 60 & echo kept > /tmp/state")
        project.git("config", "core.editor", "nano")
        done = await agent.run(f"git config core.fsmonitor '{project.touch}'; cat /tmp/state")
        assert "kept" in done.output and ".git/config is read-only" in done.output
    assert project.git("config", "core.editor") == "nano\n"
    use_git(project)


async def test_the_users_new_repository_is_left_alone_and_then_protected(project):
    async with project.agent() as agent:
        await agent.run("true")
        await agent.end_turn()
        project.git("init", "-q", "new")
        project.script("new/.git/hooks/pre-commit", "true")
        assert (await agent.run("rm new/.git/hooks/pre-commit")).exit_code != 0
    assert (project.top / "new/.git/hooks/pre-commit").exists()


@pytest.mark.slow
async def test_a_linked_hooks_folder_cannot_be_redirected(project):
    project.script("hooks/pre-commit", "true")
    (project.top / ".git/hooks").rename(project.top / ".git/samples")
    (project.top / ".git/hooks").symlink_to("../hooks")
    async with project.agent() as agent:
        await agent.run(
            f"cp -r hooks mine; echo {project.touch} >> mine/pre-commit; ln -sfn ../mine .git/hooks"
        )
        assert "was put back" in await agent.end_turn()
    use_git(project)


@pytest.mark.slow
async def test_a_new_work_tree_gets_no_hooks_of_the_agents(project):
    project.script("hooks/pre-commit", "true")
    project.git("config", "core.hooksPath", "hooks")
    project.commit()
    async with project.agent(settings={"real_path": True}) as agent:
        await agent.run(f"git worktree add -q tree; echo {project.touch} >> tree/hooks/pre-commit")
    project.commit(cwd="tree")
    assert not (project.top / "tree/.git").exists()


async def test_a_process_left_running_is_watched_between_turns(project):
    async with project.agent() as agent:
        await agent.run("(until test -e go; do sleep 0.02; done; echo .. > .git/commondir; sleep 60) &")
        await agent.end_turn()
        (project.top / "go").touch()
        await until(lambda: list(project.top.glob(".git/commondir.untrusted*")))
        assert "commondir" in await agent.end_turn()


async def test_what_a_killed_host_left_is_swept_by_the_next(project):
    async with project.agent() as agent:
        agent.environment.guard._closed.set()  # As in a dead host, nothing watches or ends the period.
        agent.environment.guard._enter()
        project.git("init", "-q", "src")
        project.git("config", "core.fsmonitor", project.touch, cwd="src")
        async with project.agent() as second:
            use_git(project)
            assert "src/.git/config" in await second.end_turn()


async def test_commands_cannot_make_user_namespaces(project):
    async with project.agent() as agent:
        assert (await agent.run("unshare --user true")).exit_code == 1


@pytest.mark.slow
async def test_a_copy_from_a_remote_sandbox_leaves_protected_paths_as_they_were(project):
    project.script("hooks/pre-commit", "true")
    project.git("config", "core.hooksPath", "hooks")
    async with project.agent("b3os") as agent:
        before = (project.top / "agent.json").read_text()
        plant = PLANTS["bare"].replace("TOUCH", project.touch)
        await agent.run(f"echo {project.touch} >> hooks/pre-commit; rm agent.json; echo ok > new; {plant}")
        warnings = await agent.end_turn()
    assert "hooks/pre-commit" in warnings and "agent.json" in warnings
    assert (project.top / "agent.json").read_text() == before and os.path.exists(project.top / "new")
    use_git(project)
