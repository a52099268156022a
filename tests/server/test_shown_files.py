"""The `files` in a thread's values, which deep-agents-ui shows and edits."""

import pytest

from tests.server.support import ON_BOTH_STATES, Server, new_thread, says, scripted
from tests.support.configs import KEY, deepagents
from tests.support.model_server import call


def contents(values):
    return {path: file["content"] for path, file in values.get("files", {}).items()}


@ON_BOTH_STATES
async def test_values_have_what_runs_and_clients_wrote_on_this_branch(client, http, thread, served):
    served.will("Hello.", call("write_file", file_path="/out/report.md", content="Draft."), "Done.", "Again.")
    assert "files" not in await client.runs.wait(thread, "agent", input=says("Hi."))
    before = (await client.threads.get_state(thread))["checkpoint"]
    values = await client.runs.wait(thread, "agent", input=says("Write."))
    assert contents(values) == {"/out/report.md": "Draft."}
    assert (await client.threads.get_history(thread))[0]["values"] == values

    for name, data in {"a.txt": b"Mine.", "large.txt": b"x" * 200_000, "binary": b"\xff\0"}.items():
        await http.put(f"/threads/{thread}/files/{name}", content=data)
    assert contents((await client.threads.get(thread))["values"]) == {
        "/a.txt": "Mine.",
        "/out/report.md": "Draft.",
    }
    edited = await client.runs.wait(thread, "agent", input=says("No."), checkpoint=before)
    assert contents(edited) == {"/a.txt": "Mine."}


@ON_BOTH_STATES
async def test_a_panel_saves_one_file_and_the_secrets_of_the_others_stay(
    client, http, thread, served, reached
):
    served.will("Hello.")
    await client.runs.wait(thread, "agent", input=says("Hi."))
    await http.put(f"/threads/{thread}/files/notes.txt", content=f"The key is {KEY}.")
    shown = (await client.threads.get_state(thread))["values"]
    assert contents(shown) == {"/notes.txt": "The key is [redacted]."}
    await client.threads.update_state(thread, {"files": {**shown["files"], "/new.md": "Typed."}})
    assert contents((await client.threads.get_state(thread))["values"]) == {
        **contents(shown),
        "/new.md": "Typed.",
    }
    stored = [
        file for each in getattr(reached, "servers", [reached]) for file in each.folder.rglob("notes.txt")
    ]
    assert stored and all("[redacted]" not in file.read_text() for file in stored)


@pytest.mark.slow
async def test_an_agent_whose_permissions_hide_files_shows_none(tmp_path):
    rule = {"operations": ["read"], "paths": ["/private/**"], "mode": "deny"}
    write = {
        "tool_calls": [{"name": "write_file", "args": {"file_path": "/private/a.txt", "content": "Hidden."}}]
    }
    with Server(
        tmp_path, [scripted("agent", [write, "Done."], harness=deepagents(permissions=[rule]))]
    ) as server:
        async with server.client() as client:
            thread = await new_thread(client)
            values = await client.runs.wait(thread, "agent", input=says("Write."))
            assert values["messages"][2]["status"] == "success"
            assert contents(values) == contents((await client.threads.get_state(thread))["values"]) == {}


async def test_a_file_that_the_agent_deletes_leaves_the_values_of_that_run(client, thread, served):
    write = call("write_file", file_path="/a.md", content="Draft.")
    served.will(write, "Done.", call("delete", file_path="/a.md"), "Gone.")
    assert contents(await client.runs.wait(thread, "agent", input=says("Write."))) == {"/a.md": "Draft."}
    await client.runs.wait(thread, "agent", input=says("Delete it."))
    values = await client.runs.wait(thread, "agent", command={"resume": {"decisions": [{"type": "approve"}]}})
    assert (values["messages"][-2]["status"], contents(values)) == ("success", {})
