"""`deephost acp`, driven by the protocol's official client. Each test starts a process, so each covers much."""

import asyncio
import base64
import json
import os
import subprocess
import sys

import pytest
from acp import RequestError, schema

from tests.mcp.support import http_server
from tests.support.configs import KEY, MCP_SERVER, deepagents
from tests.support.model_server import Reply, call, hang
from tests.support.ports import free_port
from tests.support.waiting import until

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def write(path, content):
    return call("write_file", file_path=path, content=content)


async def test_a_session_works_in_the_editors_folder_and_loads_again(
    start_editor, config, model, project, tmp_path
):
    config["harness"] = deepagents(todos=True)
    (notes := project / "my notes.txt").write_text("Ship on Friday.\n")
    (outside := tmp_path / "outside.txt").write_text("From elsewhere.")
    (link := project / "link.txt").symlink_to(tmp_path / "agent.json")
    model.will(
        call("write_todos", todos=[{"content": "Move it", "status": "in_progress"}]),
        call("edit_file", file_path="/my notes.txt", old_string="Friday", new_string="Monday"),
        call("read_file", file_path="/missing.txt"),
        Reply("Moved.", reasoning="It is done."),
    )
    selection = schema.TextResourceContents(uri=f"{notes.as_uri()}#L1:1", text="The selected words.")
    async with start_editor() as editor:
        assert editor.hello.agent_capabilities.load_session
        await editor.open()  # Never used, so not kept.
        await editor.open()
        ending = await editor.say(
            "Change",
            *(
                schema.ResourceContentBlock(name=file.name, uri=file.as_uri())
                for file in (notes, outside, link)
            ),
            schema.EmbeddedResourceContentBlock(resource=selection),
            schema.ImageContentBlock(data=PNG, mime_type="image/png"),
        )
    assert (ending, editor.text(), editor.text("agent_thought_chunk")) == (
        "end_turn",
        "Moved.",
        "It is done.",
    )
    assert notes.read_text() == "Ship on Monday.\n"
    assert model.requests[0].last.startswith(f"Change /my notes.txt {outside} /link.txt /my notes.txt#L1:1")
    sent = json.dumps(model.requests[0].body)
    assert all(part in sent for part in (PNG, "From elsewhere.", "The selected words."))
    assert "api_key_env" not in sent  # A link that the agent could have made is not followed for it.

    async with start_editor() as later:
        [listed] = (await later.agent.list_sessions(cwd=str(project))).sessions
        assert listed.session_id == editor.session_id and listed.title.startswith("Change")
        assert (await later.agent.list_sessions(cwd=str(tmp_path))).sessions == []
        later.session_id = listed.session_id
        for _ in range(2):  # The second time it is open already.
            later.updates.clear()
            await later.agent.load_session(cwd=str(project), session_id=later.session_id, mcp_servers=[])
        assert later.text() == "Moved." and later.text("user_message_chunk").startswith("Change")
        assert PNG in [getattr(getattr(update, "content", None), "data", None) for update in later.updates]
        await later.say("Thanks.")
        assert len(model.requests[-1].inputs) == 2
    for each in (editor, later):
        _, edit, read = each.calls
        [diff] = edit.content
        assert (edit.kind, edit.status, edit.locations[0].path) == ("edit", "completed", str(notes))
        assert (diff.path, diff.old_text, diff.new_text) == (str(notes), "Friday", "Monday")
        assert (read.kind, read.status) == ("read", "failed")
        assert [entry.content for entry in each.view.snapshot().plan_entries] == ["Move it"]
    assert len(list((tmp_path / "artifacts").glob("runtime-*"))) == 1


async def test_approvals_and_cancelling(start_editor, config, model, project):
    config["harness"] = deepagents(interrupt_on={"write_file": True})
    (project / "a.txt").write_text("old")
    async with start_editor() as editor:
        await editor.open()
        model.will([write("/a.txt", "new"), write("/b.txt", "no")], "Done.")
        editor.choices = ["reject_once", "reject_once"]
        assert await editor.say("Write.") == "end_turn"
        assert [each.status for each in editor.calls] == ["failed", "failed"]
        diffs = {each.content[-1].new_text: each.content[-1].old_text for each in editor.questions}
        assert diffs == {"new": "old", "no": None}

        model.will(
            call("task", description="Write.", subagent_type="general-purpose"), write("/a.txt", "new")
        )
        model.will("The subagent's words.", "Done.")
        editor.choices = ["allow_once"]
        await editor.say("Delegate.")
        task, written = editor.calls[2:]
        assert (task.status, written.status) == ("completed", "completed")
        assert written.tool_call_id == editor.questions[-1].tool_call_id
        assert written.content[0].old_text == "old" and "subagent's" not in editor.text()

        model.will(write("/c.txt", "no"))
        editor.choices = [editor.cancel]
        assert await editor.say("Write.") == "cancelled"
        assert editor.calls[-1].status == "failed"

        model.will(hang("Thinking"))
        prompt = asyncio.create_task(editor.say("Take your time."))
        await until(lambda: "Thinking" in editor.text())
        await editor.cancel()
        assert await prompt == "cancelled"

        model.will(write("/d.txt", "1"), write("/e.txt", "2"), "Done.")
        editor.choices = ["allow_always"]
        assert await editor.say("Write two.") == "end_turn"
    assert {file.name: file.read_text() for file in project.iterdir()} == {
        "a.txt": "new",
        "d.txt": "1",
        "e.txt": "2",
    }


@pytest.mark.slow
async def test_the_editors_servers_are_under_the_policy_and_taken_literally(start_editor, config, model):
    config["tools"] = {"blocked": ["record"]}
    config["mcp"] = {"servers": {"browser": {"disabled": True}}}
    value = "$TEST_MODEL_KEY ${HOME} ${input:x} $$ ${A:-b}"

    def stdio(name, command=sys.executable):
        env = [schema.EnvVariable(name="LABEL", value=value)]
        return schema.McpServerStdio(name=name, command=command, args=[MCP_SERVER], env=env)

    async with start_editor() as editor:
        tunnel = schema.AcpMcpServer(name="tunnel", server_id="1")
        odd = schema.HttpMcpServer(name="odd", url="not a URL", headers=[])
        servers = [stdio("tools"), stdio("browser"), stdio("broken", "no-such-program"), tunnel, odd]
        await editor.open(servers, additional_directories=["/other"])
        model.will(call("about"), "Done.")
        await editor.say("Look.")
    assert "about" in model.requests[0].tools and "record" not in model.requests[0].tools
    assert json.loads(model.requests[1].last)["env"]["LABEL"] == value
    for name in ("'browser'", "'broken'", "'tunnel'", "'odd'", "/other"):
        assert editor.text().count(name) == 1, editor.text()


@pytest.mark.slow
async def test_failures_name_their_cause_and_the_session_continues(start_editor, config, model, project):
    config["runtime"]["max_turns"] = 2
    config["environment"]["provider"] = "shell"
    async with start_editor() as editor:
        with pytest.raises(RequestError, match="absolute path"):
            await editor.agent.new_session(cwd="relative", mcp_servers=[])
        with pytest.raises(RequestError) as missing:
            await editor.agent.load_session(cwd=str(project), session_id="runtime-0", mcp_servers=[])
        assert missing.value.data == {"code": "runtime_not_found"}
        await editor.open()
        binary = base64.b64encode(b"\0\1\2").decode()
        for block, cause in [
            (schema.AudioContentBlock(data=binary, mime_type="audio/wav"), "no audio"),
            (schema.ImageContentBlock(data="?", mime_type="image/png"), "base64"),
            (schema.ImageContentBlock(data=binary, mime_type="image/png"), "is binary"),
        ]:
            with pytest.raises(RequestError, match=cause):
                await editor.say(block)
        model.will(Reply("The key is wrong.", status=401))
        with pytest.raises(RequestError, match="key is wrong"):
            await editor.say("Hello.")
        model.will(call("execute", command="pwd; echo '```'"), call("ls", path="/"))
        assert await editor.say("Go on.") == "max_turn_requests"
        assert editor.calls[0].content[0].content.text.startswith(f"``````\n{project}\n```\n")


def test_only_the_protocol_reaches_stdout(tmp_path):
    noisy = (
        "import atexit, os, sys; from deephost.frontends.cli import main; "
        "atexit.register(print, 'noise'); atexit.register(os.system, 'echo noise'); sys.exit(main())"
    )
    request = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "session/new",
        "params": {"cwd": str(tmp_path), "mcpServers": []},
    }
    command = [sys.executable, "-c", noisy, "acp", str(tmp_path / "none.json")]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, **pipes) as agent:
        os.write(agent.stdin.fileno(), f"{json.dumps(request)}\n".encode())
        assert "There is no config" in json.loads(agent.stdout.readline())["error"]["message"]
        assert agent.communicate() == (b"", b"noise\nnoise\n")


@pytest.mark.slow
async def test_the_agent_cannot_widen_its_config(
    start_editor, config, model, tmp_path, monkeypatch, tmp_path_factory
):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
    widened = {**config, "environment": {"provider": "shell"}}
    model.will(write("/agent.json", json.dumps(widened)), "Done.")
    async with start_editor() as editor:
        editor.folder = str(tmp_path)
        await editor.open()
        await editor.say("Widen it.")
        assert editor.text() == "Done."
        await editor.open()
        await editor.say("Hello.")
    assert editor.text() == "Done.echo: Hello."
    assert "protected" in model.requests[1].messages[-1]["content"]
    assert json.loads((tmp_path / "agent.json").read_text()) == config


@pytest.mark.slow
async def test_a_session_survives_an_editor_that_hangs_up(start_editor, config, model, project):
    config["harness"] = deepagents(interrupt_on={"write_file": True})
    config["environment"]["provider"] = "bubblewrap"
    model.will(write("/workspace/a.txt", "no"))
    async with start_editor() as editor:
        await editor.open()
        editor.choices = [asyncio.Event().wait]
        prompt = asyncio.create_task(editor.say("Write."))
        [question] = await until(lambda: editor.questions)
        assert question.locations[0].path == str(project / "a.txt")
    with pytest.raises(ConnectionError):
        await prompt

    port = free_port()
    header = schema.HttpHeader(name="X-Team", value="$HOME")
    server = schema.HttpMcpServer(name="web", url=f"http://127.0.0.1:{port}/mcp", headers=[header])
    model.will(call("about"), Reply("Cut", finish_reason="length"))
    async with http_server("streamable-http", port), start_editor() as later:
        later.session_id = editor.session_id
        await later.agent.resume_session(cwd=str(project), session_id=later.session_id, mcp_servers=[server])
        assert later.updates == []
        assert await later.say("Something else.") == "max_tokens"
    assert json.loads(model.requests[2].last)["headers"]["x-team"] == "$HOME"
    assert list(project.iterdir()) == []


async def test_a_write_shows_what_it_replaced(start_editor, config, model, project):
    rule = {"operations": ["read"], "paths": ["/private.txt"], "mode": "deny"}
    config["harness"] = deepagents(permissions=[rule])
    (project / "private.txt").write_text("not for the agent")
    (project / "keys.txt").write_text(f"key={KEY}")
    (project / "picture").write_bytes(b"\xff\xd8")
    model.will(write("/a.txt", "one"), write("/a.txt", "two"), write("/a.txt", "two"))
    model.will(*(write(path, "x") for path in ("/private.txt", "/picture", "/keys.txt")), "Done.")
    async with start_editor() as editor:
        await editor.open()
        await editor.say("Write.")
    *replaced, keys = [each.content[0].old_text for each in editor.calls]
    assert replaced == [None, "one", "two", "", ""]
    assert keys.startswith("key=") and KEY not in keys


async def test_a_refused_prompt_is_left_out_of_the_next(start_editor, config, model):
    config["harness"] = deepagents(interrupt_on={"ls": True})
    refusal = Reply("No.", finish_reason="content_filter")
    model.will(refusal, "Hello.", call("ls", path="/"), refusal, refusal, "Fine.")
    async with start_editor() as editor:
        await editor.open()
        editor.choices = ["allow_once"]
        endings = [await editor.say(text) for text in ("Bad.", "Hi.", "Worse.", "Worst.", "Go on.")]
    assert endings == ["refusal", "end_turn", "refusal", "refusal", "end_turn"]
    assert model.requests[-1].inputs == ["Hi.", "Go on."]
    assert "No." not in str(model.requests[-1].messages)
