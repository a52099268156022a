"""A remote subagent without a `url` runs on the server that serves its agent."""

import subprocess
import sys

import pytest

from deephost import FabricConfigError
from tests.server.support import Server, new_thread, says, scripted, texts, write_configs
from tests.support.configs import deepagents
from tests.support.waiting import until

SERVER_KEY = "key-of-the-server-0123456789"
CODE = '''
import os
import time
from pathlib import Path

from langchain.tools import ToolRuntime


def user(request):
    name = request.headers.get("x-user")
    cap = request.headers.get("x-cap")
    return name and {"id": name, "context": {"plan": f"plan of {name}"}, "max_cost_usd_per_day": cap}


def plan(runtime: ToolRuntime) -> str:
    """Name the user's plan."""
    return runtime.context["plan"]


def token() -> str:
    """Show the host's token, once the test has tried a copy."""
    Path(__file__).with_name("token").write_text(os.environ["DEEPHOST_TURN_TOKEN"])
    while not Path(__file__).with_name("tried").exists():
        time.sleep(0.02)
    return os.environ["DEEPHOST_TURN_TOKEN"]
'''
START = {"name": "start_async_task", "args": {"description": "Look.", "subagent_type": "far"}}
BOSS = scripted(
    "boss",
    [{"tool_calls": [START]}, {"tool_calls": [{"name": "token", "args": {}}]}, "Started."],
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


async def try_token(server, token, thread):
    """Use a token during its turn, after its user has been given a cap of 0."""
    async with server.http(**{"x-deephost-turn-token": token}) as http:
        assert (await http.get(f"/threads/{thread}")).status_code == 200
        refused = await http.post(
            f"/threads/{thread}/runs", json={"assistant_id": "boss", "input": says("Hi.")}
        )
        assert refused.status_code == 402
        for method, path in (
            ("POST", "/assistants"),
            ("PUT", "/store/items"),
            ("POST", "/v1/responses"),
            ("POST", "/threads/search"),
            ("POST", "/threads/prune"),
            ("POST", f"/threads/{thread}/runs/crons"),
            ("GET", f"/threads/{thread}/files"),
            ("DELETE", f"/threads/{thread}"),
        ):
            assert (await http.request(method, path, json={})).status_code == 401, path


@pytest.mark.slow
async def test_it_runs_as_the_same_user_with_a_narrow_token_that_ends_with_the_turn(folder):
    headers = {"x-user": "ann", "authorization": f"Bearer {SERVER_KEY}"}
    copy = folder / "token"
    with Server(folder, [BOSS, WORKER], "--auth", "own:user", env={"DEEPHOST_API_KEY": SERVER_KEY}) as server:
        async with server.client(**headers) as ann:
            thread = await new_thread(ann)
            boss = await ann.runs.create(thread, "boss", input=says("Go."))
            await until(lambda: copy.exists() and copy.read_text(), 60)
            [task] = await ann.threads.search(metadata={"parent_thread_id": thread})
            [run] = await ann.runs.list(task["thread_id"])
            assert "plan of ann" in texts(await ann.runs.join(task["thread_id"], run["run_id"]))
            token = copy.read_text()
            await ann.threads.get(thread, headers={"x-cap": "0"})
            await try_token(server, token, thread)
            (folder / "tried").touch()
            values = await ann.runs.join(thread, boss["run_id"])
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
