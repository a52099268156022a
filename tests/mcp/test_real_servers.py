"""Every tool of three servers that others wrote, through a real host. None is sent off this machine."""

import base64
import gzip
import json
import sys

import pytest

from deephost.resolve.checks.tools import BUILT_IN_TOOLS
from tests.mcp.support import text_of
from tests.support.model_server import call
from tests.support.node import node_program
from tests.support.programs import git

pytestmark = pytest.mark.slow

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


async def play(fabric, config, model, steps):
    """Makes each call in a turn of its own, and checks that the model saw the text that is due. Returns the events."""
    events = []
    async with fabric.start_runtime(config) as runtime:
        assert runtime.warnings == []
        for tool, arguments, due in steps:
            model.will(call(tool, **arguments))
            stream = runtime.stream(input="go")
            events += [event async for event in stream]
            result = await stream.result()
            assert result.status == "succeeded", (tool, result.error)
            assert [made.status for made in result.output.calls if made.kind == "tool"] == ["succeeded"], tool
            answers = [message for message in model.requests[-1].messages if message["role"] == "tool"]
            assert due in text_of(answers[-1]), tool
    assert model.requests[-1].tools - set(BUILT_IN_TOOLS) == {tool for tool, _, _ in steps}
    async with fabric.start_runtime(config, resume=runtime.runtime_id) as resumed:
        assert (await resumed.invoke(input="Still there?")).status == "succeeded"
    return events


def shown_images(model):
    lists = [
        message["content"] for message in model.requests[-1].messages if isinstance(message["content"], list)
    ]
    return [block["image_url"]["url"] for blocks in lists for block in blocks if block["type"] == "image_url"]


async def test_the_everything_server(fabric, config, model):
    entry = {"command": node_program("mcp-server-everything"), "env": {"MARK": "blue"}, "resources": True}
    config["mcp"] = {"servers": {"all": entry}}
    # Left out, `data` is a URL that the server would fetch.
    zipping = {"name": "hi.gz", "data": "data:text/plain,hi"}
    steps = [
        ("echo", {"message": "hé"}, "Echo: hé"),
        ("get-sum", {"a": 2, "b": 3.5}, "5.5"),
        ("get-env", {}, '"MARK": "blue"'),
        ("get-tiny-image", {}, "MCP logo"),
        ("get-annotated-message", {"messageType": "success", "includeImage": True}, "successfully"),
        ("get-resource-links", {"count": 2}, "[Link to a resource: demo://resource/dynamic/text/2"),
        ("get-resource-reference", {"resourceType": "Text", "resourceId": 1}, "plaintext resource"),
        ("get-resource-reference", {"resourceType": "Blob", "resourceId": 2}, "base64 blob"),
        ("get-structured-content", {"location": "Chicago"}, '"temperature"'),
        ("gzip-file-as-resource", {**zipping, "outputType": "resourceLink"}, "session/hi.gz"),
        ("read_mcp_resource", {"uri": "demo://resource/session/hi.gz"}, "application/gzip"),
        ("list_mcp_resources", {}, "architecture.md"),
        ("list_mcp_resources", {"templates": True}, "{resourceId}"),
        ("get-roots-list", {}, "workspace"),
        ("toggle-simulated-logging", {}, "Started"),
        ("toggle-subscriber-updates", {}, "Started"),
        ("trigger-long-running-operation", {"duration": 0.3, "steps": 3}, "completed"),
        ("simulate-research-query", {"topic": "otters"}, "Research Report: otters"),
    ]
    events = await play(fabric, config, model, steps)
    progress = [event for event in events if event.type == "tool_progress"]
    assert [(event.progress, event.total) for event in progress[:3]] == [(1, 3), (2, 3), (3, 3)]
    assert progress[-1].tool == "simulate-research-query"
    assert "Instructions of the MCP server 'all'" in model.requests[0].system
    assert len(shown_images(model)) == 2


async def test_the_filesystem_server(fabric, config, model, workspace):
    (workspace / "dot.png").write_bytes(PNG)
    (workspace / "data.gz").write_bytes(gzip.compress(b"hi"))
    entry = {"command": node_program("mcp-server-filesystem"), "args": ["${workspaceFolder}"]}
    config["mcp"] = {"servers": {"fs": entry}}
    root, draft, note = str(workspace), f"{workspace}/draft.txt", f"{workspace}/notes/a.txt"
    steps = [
        ("list_allowed_directories", {}, root),
        ("create_directory", {"path": f"{root}/notes"}, "Successfully"),
        ("fs_write_file", {"path": draft, "content": "one\ntwo\n"}, "Successfully"),
        ("fs_edit_file", {"path": draft, "edits": [{"oldText": "two", "newText": "twö"}]}, "+twö"),
        ("move_file", {"source": draft, "destination": note}, "Successfully"),
        ("fs_read_file", {"path": note}, "one\ntwö"),
        ("read_text_file", {"path": note, "head": 1}, "one"),
        ("read_multiple_files", {"paths": [note]}, "twö"),
        ("read_media_file", {"path": f"{root}/dot.png"}, ""),
        ("read_media_file", {"path": f"{root}/data.gz"}, "application/octet-stream"),
        ("list_directory", {"path": root}, "[DIR] notes"),
        ("list_directory_with_sizes", {"path": root}, "Total: 2 files"),
        ("directory_tree", {"path": root}, '"a.txt"'),
        ("search_files", {"path": root, "pattern": "**/*.txt"}, note),
        ("get_file_info", {"path": note}, "size: 9"),
    ]
    await play(fabric, config, model, steps)
    assert (workspace / "notes/a.txt").read_text() == "one\ntwö\n"
    assert shown_images(model) == [f"data:image/png;base64,{base64.b64encode(PNG).decode()}"]
    assert json.dumps(model.requests[-1].messages).count(base64.b64encode(PNG).decode()) == 1


async def test_the_git_server(fabric, config, model, workspace):
    (workspace / "a.txt").write_text("one\n")
    git(workspace, "init", "-b", "main")
    git(workspace, "add", ".")
    git(workspace, "commit", "-m", "First")
    (workspace / "a.txt").write_text("two\n")
    entry = {"command": sys.executable, "args": ["-m", "mcp_server_git", "-r", "${workspaceFolder}"]}
    config["mcp"] = {"servers": {"git": entry}}
    steps = [
        ("git_status", {}, "modified:"),
        ("git_diff_unstaged", {}, "+two"),
        ("git_add", {"files": ["a.txt"]}, "staged"),
        ("git_reset", {}, "reset"),
        ("git_create_branch", {"branch_name": "work", "base_branch": None}, "work"),
        ("git_checkout", {"branch_name": "work"}, "work"),
        ("git_add", {"files": ["a.txt"]}, "staged"),
        ("git_diff_staged", {}, "+two"),
        ("git_commit", {"message": "Second"}, "committed"),
        ("git_diff", {"target": "main"}, "-one"),
        ("git_log", {"max_count": 1}, "Second"),
        ("git_show", {"revision": "HEAD"}, "+two"),
        ("git_branch", {"branch_type": "local"}, "* work"),
    ]
    await play(
        fabric, config, model, [(tool, {"repo_path": str(workspace), **a}, due) for tool, a, due in steps]
    )
    assert git(workspace, "log", "--format=%s").split() == ["Second", "First"]
