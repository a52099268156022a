"""Keys, users, limits, and what a server refuses to start with."""

import re
import uuid

import pytest

from deephost.frontends.cli import main
from tests.server.support import Server, agent_on, new_thread, says, scripted, texts, write_configs
from tests.support.configs import KEY, deepagents
from tests.support.model_server import ModelServer, call, hang
from tests.support.waiting import until

SERVER_KEY = "server-key-0123456789"
HOOK = """
def who(request):
    name = request.headers.get("x-user")
    if name == "broken":
        raise ValueError(request.headers["x-api-key"])
    return name and {"id": name, "env": {"TEST_MODEL_KEY": f"sk-of-{name}-0123456789"}, "context": {"name": name}}
"""
TOOL = '''
from langchain.tools import ToolRuntime

def whoami(runtime: ToolRuntime) -> str:
    """Say who asks."""
    return runtime.context["name"]
'''


@pytest.fixture(scope="module")
def own_model():
    with ModelServer() as model:
        yield model


@pytest.fixture(scope="module")
def guarded(own_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("guarded")
    (folder / "hook.py").write_text(HOOK)
    (folder / "own_tools.py").write_text(TOOL)
    hidden = [{"operations": ["read"], "paths": ["/private/**"], "mode": "deny"}]
    agents = [
        agent_on(own_model, extensions={"tools": ["own_tools:whoami"]}),
        {**agent_on(own_model, harness=deepagents(user_memory=True)), "metadata": {"name": "mindful"}},
        scripted("discreet", harness=deepagents(permissions=hidden)),
    ]
    flags = ("--auth", "hook:who", "--max-queued", "2")
    with Server(folder, agents, *flags, env={"DEEPHOST_API_KEY": SERVER_KEY}) as server:
        yield server
    assert SERVER_KEY not in server.log.read_text() + server.banner


def as_user(name):
    return {"authorization": f"Bearer {SERVER_KEY}", "x-user": name}


async def routes_of(server):
    async with server.http(**as_user("ada")) as http:
        paths = (await http.get("/openapi.json")).json()["paths"]
    return [(method, path) for path, methods in paths.items() for method in methods]


async def test_every_route_but_the_health_checks_needs_the_key_and_a_user(guarded):
    async with guarded.http() as http:
        for method, path in [*await routes_of(guarded), ("get", "/openapi.json"), ("get", "/unknown")]:
            for headers in (
                {"x-user": "ada"},
                {"x-user": "ada", "x-api-key": "wrong"},
                {"x-api-key": SERVER_KEY},
            ):
                status = (await http.request(method, path, headers=headers)).status_code
                assert status == (200 if path in ("/ok", "/ready") else 401), path
        for headers in ({"x-api-key": SERVER_KEY}, {"x-api-key": "langsmith's", **as_user("ada")}):
            assert (await http.get("/info", headers={"x-user": "ada", **headers})).status_code == 200
        assert (
            await http.get("/info", headers={"x-user": "broken", "x-api-key": SERVER_KEY})
        ).status_code == 503


async def test_a_user_has_their_own_key_context_and_threads(guarded, own_model):
    own_model.will(call("whoami"), "Done.")
    async with guarded.client(**as_user("ada")) as client, guarded.http(**as_user("bob")) as bob:
        thread = await new_thread(client)
        assert texts(await client.runs.wait(thread, "agent", input=says("Who am I?")))[2] == "ada"
        assert "sk-of-ada" in str(own_model.requests[-1].headers) and KEY not in str(
            own_model.requests[-1].headers
        )
        run = (await client.runs.list(thread))[0]["run_id"]
        new_run = {"assistant_id": "agent", "input": says("Hi."), "if_not_exists": "create"}
        for method, path in await routes_of(guarded):
            if "{thread_id}" in path:
                url = re.sub(r"\{\w+\}", run, path.replace("{thread_id}", thread))
                body = new_run if re.search("runs(/wait|/stream)?$", path) else {}
                if path.endswith("/commands"):
                    body = {
                        "id": 1,
                        "method": "run.start",
                        "params": {"assistant_id": "agent", "input": says("Hi.")},
                    }
                elif path.endswith("/crons"):
                    body = {"assistant_id": "agent", "input": says("Hi."), "schedule": "0 0 * * *"}
                elif path.endswith("/stream/events"):
                    body = {"channels": ["values"]}
                response = await bob.request(method, url, json=body)
                assert (response.status_code, response.json()["code"]) == (404, "not_found"), path
        assert (
            await bob.post("/threads", json={"thread_id": thread, "if_exists": "do_nothing"})
        ).status_code == 404
        assert (await bob.post("/threads/search", json={"ids": [thread]})).json() == []
        own = (await bob.post("/threads", json={})).json()["thread_id"]
        assert (await bob.get(f"/threads/{own}/runs/{run}/stream")).status_code == 404
        assert len((await client.threads.get(thread))["values"]["messages"]) == 4
    stored = (path.read_bytes() for path in (guarded.folder / ".deephost").rglob("*") if path.is_file())
    assert not any(b"sk-of-ada" in data for data in stored)


async def test_a_user_has_their_own_memory_across_threads(guarded, own_model):
    own_model.will(call("write_file", file_path="/memories/AGENTS.md", content="Likes oolong."), "Noted.")
    remembered = []
    for name in ("ada", "ada", "bob"):
        async with guarded.client(**as_user(name)) as client:
            await client.runs.wait(None, "mindful", input=says("Hi."))
        remembered.append("Likes oolong." in own_model.requests[-1].system)
    assert remembered == [True, True, False]


async def test_files_that_the_agent_may_not_read_are_not_served(guarded):
    async with guarded.http(**as_user("ada")) as http:
        path = f"/threads/{uuid.uuid4()}"
        body = {"assistant_id": "discreet", "input": says("Hi."), "if_not_exists": "create"}
        await http.post(f"{path}/runs/wait", json=body)
        assert (await http.get(f"{path}/files")).status_code == 403


async def test_a_full_queue_says_so(guarded, own_model):
    own_model.will(hang())
    async with guarded.client(**as_user("ada")) as client, guarded.http(**as_user("ada")) as http:
        thread, asked = await new_thread(client), len(own_model.requests)
        body = {"assistant_id": "agent", "input": says("Hi.")}
        responses = [await http.post(f"/threads/{thread}/runs", json=body) for _ in range(3)]
        assert [response.status_code for response in responses] == [200, 200, 503]
        assert responses[-1].headers["retry-after"] == "1"
        await until(lambda: len(own_model.requests) > asked)
        await client.threads.delete(thread)


@pytest.mark.parametrize(
    ("configs", "flags", "named"),
    [
        ([scripted("a")], ["--host", "0.0.0.0"], "DEEPHOST_API_KEY"),
        ([scripted("a")], ["--cors", "*"], "DEEPHOST_API_KEY"),
        ([scripted("a")], ["--cors", "localhost:3000"], "an origin such as"),
        ([scripted("a")], ["--auth", "missing:who"], "cannot be loaded"),
        ([scripted("a"), scripted("a")], [], "Two agents"),
        ([scripted("a", environment={"provider": "shell"})], [], "--allow-unconfined-shell"),
        ([scripted("a", environment={"workspace": "gone"})], [], "does not exist"),
        (
            [scripted("a", environment={"workspace": "."}), scripted("b", runtime={"artifacts": "kept"})],
            [],
            "holds other threads",
        ),
    ],
)
def test_an_unsafe_server_does_not_start(tmp_path, capsys, monkeypatch, configs, flags, named):
    monkeypatch.delenv("DEEPHOST_API_KEY", raising=False)
    assert main(["serve", *write_configs(tmp_path, configs), "--port", "0", *flags]) == 2
    assert named in " ".join(capsys.readouterr().err.split())
