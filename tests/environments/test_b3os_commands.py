"""`B3OSSandbox` by itself, and how it takes each of the service's errors."""

import json

import pytest
from deepagents import create_deep_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

from deephost_adapter import B3OSSandbox
from deephost_adapter.agent.failures import TurnFailure
from deephost_adapter.environments.remote import machine


@pytest.fixture
def handle(standin):
    from b3os import B3OS, B3OSError

    created = B3OS().sandboxes.create({"template": "base"})
    yield created
    try:
        created.kill()
    except B3OSError as error:
        assert error.code == "sandbox_not_running"


@pytest.fixture
def sandbox(handle):
    return B3OSSandbox(sandbox=handle)


class Replay(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def test_the_stand_in_gives_the_documented_result(handle):
    assert vars(handle.exec(["python3", "-c", "print(2 + 2)"])) == {"stdout": "4\n"}
    assert handle.exec(["echo", "long"], max_output_bytes=2).stdout == "lo"


def test_it_serves_create_deep_agent(sandbox, handle, standin):
    calls = [
        ("write_file", {"file_path": "note.txt", "content": "hi"}),
        ("execute", {"command": "cat note.txt"}),
    ]
    steps = [AIMessage("", tool_calls=[{"name": name, "args": args, "id": name}]) for name, args in calls]
    agent = create_deep_agent(model=Replay(messages=iter([*steps, "done"])), backend=sandbox)
    assert agent.invoke({"messages": "go"})["messages"][-2].text.startswith("hi\n")
    assert sandbox.id == handle.id
    assert {call["user"] for call in standin.calls("exec")} == {"root"}
    assert standin.calls("kill") == []


@pytest.mark.parametrize("code", ["stream_interrupted", "timeout", "connection_error"])
def test_a_lost_answer_is_recovered_without_running_the_command_again(sandbox, standin, code):
    standin.fail("exec", code, acts=True)
    standin.fail("read", code)
    result = sandbox.execute("echo once >> /tmp/runs; sleep 0.2; cat /tmp/runs; exit 4")
    assert (result.output, result.exit_code) == ("once\n", 4)
    assert len(standin.calls("exec")) == 1


def test_an_answer_that_cannot_be_recovered_is_one_line_of_json(sandbox, standin, monkeypatch):
    monkeypatch.setattr(machine, "SILENCE_SECONDS", 0.1)
    standin.fail("exec", "connection_error", detail="reset\nby peer", times=2)
    result = sandbox.execute("true")
    [line] = result.output.splitlines()
    assert result.exit_code is None
    assert json.loads(line)["error"].startswith("connection_error: reset\nby peer (request req_")
    assert "connection_error" in sandbox.read("/etc/passwd").error


@pytest.mark.parametrize("code", ["sandbox_not_found", "sandbox_not_running"])
def test_no_call_is_made_after_the_sandbox_is_lost(sandbox, standin, code):
    standin.fail("write", code, detail="gone", path="/b")
    results = sandbox.upload_files([("/a", b""), ("/b", b""), ("/c", b"")])
    assert [result.error for result in results] == [None, f"{code}: gone", f"{code}: gone"]
    with pytest.raises(TurnFailure, match=code):
        sandbox.execute("true")
    assert [call["call"] for call in standin.calls()] == ["create", "write", "write"]


def test_file_errors_are_mapped(sandbox, standin):
    expected = {
        ("file_not_found", "no such file"): "file_not_found",
        ("path_invalid", "/a is a directory"): "is_directory",
        ("path_invalid", "Permission denied"): "permission_denied",
        ("path_invalid", "odd"): "path_invalid: odd",
        ("file_too_large", "65 MiB"): "file_too_large: 65 MiB",
        ("timeout", "slow"): "timeout: slow",
    }
    for code, detail in expected:
        standin.fail("read", code, detail=detail)
    results = sandbox.download_files(["relative", *["/a"] * len(expected)])
    assert [result.error for result in results] == ["invalid_path", *expected.values()]
    assert len(standin.calls("read")) == len(expected)


def test_timeouts_are_capped_at_an_hour(handle, standin):
    sandbox = B3OSSandbox(handle, timeout=7)
    for timeout in (None, 0, 9999):
        assert sandbox.execute("true", timeout=timeout).exit_code == 0
    assert [call["timeout_ms"] for call in standin.calls("exec")] == [17_000, 3_600_000, 3_600_000]


def test_fetched_replies_do_not_pile_up(sandbox):
    for _ in range(3):
        left = sandbox.execute("ls -A /tmp").output.split()
    assert len(left) == 1
