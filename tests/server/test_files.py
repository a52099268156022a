"""PUT and DELETE on a thread's files."""

import asyncio
import json
import random
import shutil
from pathlib import Path

import httpx
import pytest

from tests.server.support import ON_BOTH_STATES, Server, agent_on, new_thread, says, texts
from tests.support.configs import deepagents
from tests.support.model_server import ModelServer, call, hang


@ON_BOTH_STATES
async def test_files_are_put_before_the_first_run_and_between_runs(reached, client, http, served):
    thread = await new_thread(client, metadata={"graph_id": "agent"})
    files = f"/threads/{thread}/files"
    assert (await http.put(f"{files}/in/a.txt", content=b"one")).status_code == 204
    assert (await http.get(files)).json() == ["in/", "keys.env", "seed.txt"]
    assert (await client.threads.get(thread))["status"] == "idle"

    served.will(call("read_file", file_path="/in/a.txt"), "Read.")
    earlier = [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."}]
    values = await client.runs.wait(thread, "agent", input={"messages": earlier + says("Read.")["messages"]})
    assert texts(values)[:2] == ["Hi.", "Hello."] and "one" in texts(values)[-2]

    for text in ("two", "three"):  # Once on each replica, of which one has the runtime open.
        assert (await http.put(f"{files}/in/a.txt", content=text)).status_code == 204
    assert (await http.delete(f"{files}/seed.txt")).status_code == 204
    assert (await http.delete(f"{files}/seed.txt")).status_code == 404
    served.will(call("read_file", file_path="/in/a.txt"), "Read.")
    assert "three" in texts(await client.runs.wait(thread, "agent", input=says("Again.")))[-2]
    assert (await http.get(files)).json() == ["in/", "keys.env"]
    assert (await http.get(f"/threads/{thread}/patch")).content == b""


@ON_BOTH_STATES
async def test_a_file_larger_than_any_other_body_goes_in_and_out(reached, client, http):
    path = f"/threads/{await new_thread(client, metadata={'graph_id': 'echo'})}/files/large.bin"
    data = random.Random(0).randbytes(33 << 20)
    assert (await http.put(path, content=data)).status_code == 204
    assert (await http.get(path)).content == data


async def test_what_cannot_be_put_is_refused(server, client, http, thread):
    files = f"/threads/{thread}/files"
    assert "metadata.graph_id" in (await http.put(f"{files}/a", content=b"")).json()["detail"]
    await client.threads.update(thread, metadata={"graph_id": "agent"})
    for path in ("%2E%2E/runtime.json", "outside/new", "outside", ".git/config", ".deephost/a", "a%00", ""):
        assert (await http.put(f"{files}/{path}", content=b"x")).status_code == 400, path
    assert (await http.put(f"{files}/a", files={"file": b"x"})).status_code == 422
    assert not (server.folder / "new").exists()

    url = httpx.URL(server.url)
    reader, writer = await asyncio.open_connection(url.host, url.port)
    writer.write(
        f"PUT {files}/a HTTP/1.1\r\nHost: localhost\r\nContent-Length: {(1 << 30) + 1}\r\n\r\n".encode()
    )
    assert b" 413 " in await reader.readline()
    writer.close()


async def test_a_busy_thread_takes_no_file_and_a_rollback_keeps_the_earlier_ones(client, http, served):
    thread = await new_thread(client, metadata={"graph_id": "agent"})
    path = f"/threads/{thread}/files/a.txt"
    await http.put(path, content=b"mine")
    served.will(hang())
    run = await client.runs.create(thread, "agent", input=says("Wait."))
    while not served.requests:
        await asyncio.sleep(0.02)
    assert (await http.put(path, content=b"late")).status_code == 409
    await client.runs.cancel(thread, run["run_id"], wait=True, action="rollback")
    assert (await http.get(path)).text == "mine"


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["ws", "."])
async def test_a_threads_memory_file_is_its_own_copy(tmp_path, folder):
    (tmp_path / folder).mkdir(exist_ok=True)
    (tmp_path / folder / "AGENTS.md").write_text("Likes tea.\n")
    harness = deepagents(memory=[f"{folder}/AGENTS.md"])
    with ModelServer() as model:
        model.will(
            call("edit_file", file_path="/AGENTS.md", old_string="tea", new_string="milk"),
            "Ok.",
            "Ok.",
            "Ok.",
        )
        with Server(
            tmp_path, [agent_on(model, environment={"workspace": folder}, harness=harness)]
        ) as server:
            async with server.client() as client:
                first, second = await new_thread(client), await new_thread(client)
                for thread in (first, first, second):
                    await client.runs.wait(thread, "agent", input=says("Go."))
    again, other = (request.system for request in model.requests[-2:])
    assert "Likes milk." in again and str(tmp_path) not in again
    assert "Likes tea." in other


@pytest.mark.slow
async def test_a_host_tool_works_in_its_threads_workspace_and_knows_its_thread_and_run(tmp_path):
    shutil.copy(Path(__file__).parents[1] / "extensions/tool_patterns.py", tmp_path / "patterns.py")
    with ModelServer() as model:
        model.will(call("shout", source="a.md", target="b.md"), call("who"), "Done.")
        agent = agent_on(model, extensions={"tools": ["patterns:shout", "patterns:who"]})
        with Server(tmp_path, [agent]) as server:
            async with server.client() as client, server.http() as http:
                thread = await new_thread(client)
                await http.put(f"/threads/{thread}/files/a.md", content=b"quiet")
                who = json.loads(texts(await client.runs.wait(thread, "agent", input=says("Go.")))[-2])
                (run,) = await client.runs.list(thread)
                assert (await http.get(f"/threads/{thread}/files/b.md")).text == "QUIET"
    assert (who["thread_id"], who["run_id"]) == (thread, run["run_id"])
    assert not (tmp_path / "b.md").exists()
