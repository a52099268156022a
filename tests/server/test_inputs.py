"""What happens to an input before it runs."""

import base64

import pytest

from tests.server.support import says, texts
from tests.support.configs import KEY
from tests.support.model_server import call, hang
from tests.support.waiting import until


def file(data, name="notes.txt"):
    return {
        "type": "file",
        "base64": base64.b64encode(data).decode(),
        "mime_type": "text/plain",
        "name": name,
    }


async def test_a_queued_input_is_stored_without_secrets(server, client, thread, served):
    served.will(reply := hang("One."), "Two.")
    await client.runs.create(thread, "agent", input=says("First."))
    await until(lambda: served.requests, 120)
    attached = file(f"It is {KEY}, in a file.".encode(), name=f"{KEY}.txt")
    run = await client.runs.create(thread, "agent", input=says([f"The key is {KEY}.", attached]))
    stored = b"".join(path.read_bytes() for path in server.folder.rglob("state.sqlite*"))
    reply.gate.set()
    await client.runs.join(thread, run["run_id"])
    assert b"The key is [redacted]." in stored
    assert KEY.encode() not in stored
    assert attached["base64"].encode() not in stored
    assert "It is [redacted], in a file." in served.requests[-1].last


@pytest.mark.parametrize(
    "messages",
    [
        [("user", [file(b"PK\x03\x04\0\0")])],
        [("user", [file(b"Fine.")] * 101)],
        [{"type": "remove", "id": "unknown"}, ("user", "Edited.")],
        [{"role": "tool", "tool_call_id": "unknown", "content": ""}],
    ],
    ids=["binary", "too many files", "unknown id", "unknown call"],
)
async def test_a_refused_input_neither_rewinds_nor_drops_an_approval(client, http, thread, served, messages):
    served.will("One.", call("delete", file_path="/seed.txt"))
    await client.runs.wait(thread, "agent", input=says("1", id="first"))
    checkpoint = (await client.threads.get_state(thread))["checkpoint"]
    await client.runs.wait(thread, "agent", input=says("2"))
    before = await client.threads.get_state(thread)
    for more in ({"checkpoint": checkpoint}, {}):
        body = {"assistant_id": "agent", "input": {"messages": messages}, **more}
        response = await http.post(f"/threads/{thread}/runs/wait", json=body)
        assert response.status_code in (400, 413) or "__error__" in response.json()
        assert await client.threads.get_state(thread) == before


async def test_an_edit_may_keep_the_id_of_the_message_that_it_replaces(client, thread):
    await client.runs.wait(thread, "echo", input=says("1", id="mine"))
    start = (await client.threads.get_history(thread))[-1]["checkpoint"]
    edited = await client.runs.wait(thread, "echo", input=says("One.", id="mine"), checkpoint=start)
    assert texts(edited) == ["One.", "You said: One."]
