"""Assistants, threads and their files, and what any request must pass."""

import uuid

import pytest
from langgraph_sdk.errors import ConflictError, NotFoundError

from tests.server.support import ON_BOTH_STATES, new_thread, says, texts
from tests.support.configs import KEY
from tests.support.model_server import Reply, call, hang
from tests.support.waiting import until


async def test_each_agent_is_an_assistant(client):
    (found,) = await client.assistants.search(graph_id="echo", metadata={"created_by": "system"})
    assert found == await client.assistants.get("echo")
    assert await client.assistants.count() == 2
    with pytest.raises(NotFoundError, match="agent, echo"):
        await client.assistants.get("other")


@ON_BOTH_STATES
async def test_threads_are_found_by_metadata_and_status(client):
    mark = {"test": {"id": uuid.uuid4().hex}}
    old, new = [await new_thread(client, metadata={"test": {**mark["test"], "n": n}}) for n in (1, 2)]
    await client.runs.wait(old, "echo", input=says("Hi."))
    await client.threads.update(old, metadata={"title": "Greeting"})

    async def ids(**arguments):
        return [each["thread_id"] for each in await client.threads.search(**{"metadata": mark, **arguments})]

    assert await ids() == [new, old]
    assert await ids(sort_by="updated_at", limit=1) == await ids(offset=1) == await ids(ids=[old]) == [old]
    assert await ids(status="busy") == []
    (found,) = await client.threads.search(metadata={**mark, "graph_id": "echo", "title": "Greeting"})
    assert texts(found["values"]) == ["Hi.", "You said: Hi."]
    assert await client.threads.count(metadata=mark) == 2
    with pytest.raises(ConflictError):
        await client.threads.create(thread_id=old)
    with pytest.raises(ConflictError, match="belongs to the agent 'echo'"):
        await client.runs.create(old, "agent", input=says("Hi."))


async def test_a_thread_is_a_stored_runtime_until_it_is_deleted(client, thread, served, server, fabric):
    served.will(hang(), "New.")
    await client.runs.create(thread, "agent", input=says("Old."))
    await until(lambda: len(served._queue) == 1)  # A request is listed before it takes its reply.
    assert len(await fabric.list_runtimes(server.configs[0], labels={"thread_id": thread})) == 1
    await client.threads.delete(thread)
    assert await fabric.list_runtimes(server.configs[0], labels={"thread_id": thread}) == []
    with pytest.raises(NotFoundError):
        await client.threads.get(thread)
    assert texts(await client.runs.wait(thread, "agent", input=says("Hi."), if_not_exists="create")) == [
        "Hi.",
        "New.",
    ]


async def test_a_thread_works_in_its_own_copy_and_serves_only_that(client, thread, served, server, http):
    served.will(Reply(calls=[call("write_file", file_path="/out/a b.txt", content="made\n")]), "Done.")
    await client.runs.wait(thread, "agent", input=says("Write."))
    files = f"/threads/{thread}/files"
    assert not (server.folder / "workspace" / "out").exists()
    assert (await http.get(files)).json() == ["keys.env", "out/", "seed.txt"]
    assert (await http.get(files, params={"folder": "out"})).json() == ["a b.txt"]
    assert (await http.get(f"{files}/out/a b.txt")).text == "made\n"
    assert "+made" in (await http.get(f"/threads/{thread}/patch")).text
    hidden = (await http.get(f"{files}/keys.env")).text
    assert hidden.startswith("KEY=") and KEY not in hidden
    for path in ("%2E%2E/runtime.json", "outside/server.log", "outside", f"{server.log}", "out", "a%00", ""):
        assert (await http.get(f"{files}/{path}")).status_code == 404, path
    assert (await http.get(files, params={"folder": ".."})).status_code == 404


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"host": "localhost:2024"}, 200),
        ({"host": "[::1]:2024"}, 200),
        ({"origin": "http://localhost:3000"}, 200),
        ({"host": "rebound.example"}, 403),
        ({"origin": "http://page.example"}, 403),
        ({"origin": "null"}, 403),
        ({"sec-fetch-site": "cross-site"}, 403),
    ],
)
async def test_a_web_page_cannot_drive_a_server_without_a_key(http, headers, status):
    response = await http.post("/threads/count", json={}, headers=headers)
    assert response.status_code == status
    assert ("access-control-allow-origin" in response.headers) == (
        headers.get("origin") == "http://localhost:3000"
    )


async def test_a_bad_request_gets_an_error_that_names_the_cause(http, thread):
    async def endless():
        for _ in range(33):
            yield b" " * 2**20

    json = {"content-type": "application/json"}
    for body in (b"{", b'{"metadata": {"a": NaN}}', b'{"metadata": {"a": "\\ud800"}}', b"[" * 5000, b"[]"):
        assert (await http.post("/threads", content=body, headers=json)).status_code == 422
    assert (await http.post("/threads", content=endless(), headers=json)).status_code == 413
    assert (await http.post("/threads", json={"metadata": {"a": "x" * 70_000}})).status_code == 413
    assert (await http.get("/threads/not-a-uuid")).status_code == 422
    assert "'expand'" in (await http.get(f"/threads/{thread}?expand=all")).json()["detail"]
    assert "PUT /missing" in (await http.put("/missing", json={})).json()["detail"]


async def test_the_server_describes_itself(server, http):
    assert f"curl {server.url}/v1/chat/completions" in server.banner
    assert (await http.get("/ok")).json() == {"ok": True}
    assert (await http.get("/info")).json()["server"] == "deephost"
    assert "/threads/{thread_id}/runs/stream" in (await http.get("/openapi.json")).json()["paths"]
