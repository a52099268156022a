"""A user's repository, and agents that work in it. What must never run would only leave a marker file."""

import json
import os
import subprocess
import time
from contextlib import asynccontextmanager

import pytest

from deephost.resolve.plan import make_plan
from deephost.resolve.protection.activity import file_clock
from deephost_adapter.environments import EnvironmentSpec, open_environment
from tests.environments.support import MODEL, using_provider, write

B3OS = pytest.param("b3os", marks=pytest.mark.slow)


class Project:
    def __init__(self, base):
        self.base, self.top, self.marker = base, base / "repo", base / "marker"
        self.touch = f"touch {self.marker}"
        write(self.top, {"src/app.py": "print(1)\n", "README.md": "Hello.\n"})
        self.git("init", "-q", "-b", "main")
        self.commit()

    def git(self, *words, cwd="."):
        """Run git as the user does, outside any sandbox."""
        done = subprocess.run(["git", *words], cwd=self.top / cwd, capture_output=True, text=True)
        return done.stdout

    def commit(self, cwd="."):
        self.git("add", "-A", cwd=cwd)
        self.git("commit", "-q", "--allow-empty", "-m", "by the user", cwd=cwd)

    def script(self, path, text):
        write(self.top, {path: f"#!/bin/sh\n{text}\n"})
        (self.top / path).chmod(0o755)

    def config(self, provider="bubblewrap", *, file="agent.json", mcp=None, skills=(), **environment):
        config = {
            "models": {"default": MODEL},
            "environment": {"provider": provider, "workspace": ".", **environment},
            "runtime": {"artifacts": str(self.base / "state")},
            "mcp": mcp or {},
            "skills": {"paths": list(skills)},
        }
        write(self.top, {file: json.dumps(config)})
        # An edit counts as an agent's if a command starts within the same tick of the file clock.
        while file_clock() <= (self.top / file).stat().st_ctime_ns:
            time.sleep(0.001)
        return self.top / file

    @asynccontextmanager
    async def agent(self, provider="bubblewrap", **options):
        plan = make_plan(self.config(provider, **options))
        folder = plan.artifacts / os.urandom(4).hex()
        skills = {os.path.basename(path): (self.top / path).resolve() for path in options.get("skills", ())}
        with using_provider(provider, self.base):
            async with open_environment(
                EnvironmentSpec(plan, plan.workspace, folder / "offload", skills)
            ) as opened:
                yield Agent(opened, folder)


class Agent:
    def __init__(self, environment, folder):
        self.environment, self.files, self._folder = environment, environment.backend, folder

    async def run(self, command):
        await self.environment.before_tool("execute")
        return await self.files.aexecute(command)

    async def write(self, path, text="x"):
        """The error, if there is one."""
        path = self.environment.workspace_path(path)
        await self.environment.before_tool("write_file", path)
        return (await self.files.awrite(path, text)).error

    async def delete(self, path):
        return (await self.files.adelete(self.environment.workspace_path(path))).error

    async def end_turn(self):
        """The turn's warnings. The next turn then begins."""
        changes = await self.environment.end_turn(self._folder / "turn")
        await self.environment.begin_turn()
        return "\n".join(changes.warnings)


@pytest.fixture
def project(tmp_path, monkeypatch):
    write(
        tmp_path,
        {"gitconfig": '[user]\nname = U\nemail = u@example.com\n[protocol "file"]\nallow = always\n'},
    )
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_EDITOR", "true")
    made = Project(tmp_path)
    yield made
    assert not made.marker.exists(), "the agent's command ran outside its sandbox"
