"""A remote subagent without a `url` runs on the server that serves its agent."""

import subprocess
import sys

import pytest

from deephost import FabricConfigError
from tests.server.support import Server, new_thread, says, scripted, texts, write_configs
from tests.support.configs import deepagents

SERVER_KEY = "key-of-the-server-0123456789"
CODE = '''
import os
from pathlib import Path

from langchain.tools import ToolRuntime


def user(request):
    name = request.headers.get("x-user")
    return name and {"id": name, "context": {"plan": f"plan of {name}"}}


def plan(runtime: ToolRuntime) -> str:
    """Name the user's plan."""
    return runtime.context["plan"]


def token() -> str:
    """Show the host's token, and leave a copy for the test."""
    Path(__file__).with_name("token").write_text(os.environ["DEEPHOST_TURN_TOKEN"])
    return os.environ["DEEPHOST_TURN_TOKEN"]
'''
CALLS = [
    {"name": "start_async_task", "args": {"description": "Look.", "subagent_type": "far"}},
    {"name": "token", "args": {}},
]
BOSS = scripted(
    "boss",
    [{"tool_calls": CALLS}, "Started."],
    harness=deepagents(subagents=[{"name": "far", "description": "Looks.", "graph_id": "worker"}]),
    extensions={"tools": ["own:token"]},
)
WORKER = scripted(
    "worker", [{"tool_calls": [{"name": "plan", "args": {}}]}, "Done."], extensions={"tools": ["own:plan"]}
)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "own.py").write_text(CODE)
    return tmp_path


@pytest.mark.slow
async def test_it_runs_as_the_same_user_with_a_token_that_ends_with_the_turn(folder):
    with Server(folder, [BOSS, WORKER], "--auth", "own:user", env={"DEEPHOST_API_KEY": SERVER_KEY}) as server:
        async with server.client(**{"x-user": "ann", "authorization": f"Bearer {SERVER_KEY}"}) as ann:
            thread = await new_thread(ann)
            values = await ann.runs.wait(thread, "boss", input=says("Go."))
            [task] = await ann.threads.search(metadata={"parent_thread_id": thread})
            [run] = await ann.runs.list(task["thread_id"])
            assert "plan of ann" in texts(await ann.runs.join(task["thread_id"], run["run_id"]))
        token = (folder / "token").read_text()
        assert "[redacted]" in texts(values)
        async with server.http(**{"x-deephost-turn-token": token}) as http:
            assert (await http.get(f"/threads/{thread}")).status_code == 401
    holders = [
        path.name for path in folder.rglob("*") if path.is_file() and token.encode() in path.read_bytes()
    ]
    assert holders == ["token"]


async def test_it_is_refused_by_name_where_its_graph_is_not_served(fabric, folder):
    [config] = write_configs(folder, [BOSS])
    with pytest.raises(FabricConfigError, match=r"subagents\.far\.url"):
        await fabric.run(config, input="Go.")
    command = [sys.executable, "-m", "deephost", "serve", config, "--port", "0"]
    assert (
        "'worker', which is not served"
        in subprocess.run(command, capture_output=True, text=True, timeout=60).stderr
    )
