"""What holds for a user's graph though it has none of deephost's middleware."""

import json

import pytest

from deephost import FabricError, RunRequest
from tests.graphs.test_user_graph import of_type, streamed
from tests.support.model_server import JsonHandler, LoopbackServer, call

pytestmark = pytest.mark.slow


@pytest.fixture
def traces(monkeypatch):
    """The bodies that a collector on loopback has received."""
    bodies = []

    class Handler(JsonHandler):
        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send(200, {})

    with LoopbackServer(Handler) as server:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.origin)
        yield bodies


async def test_a_graph_file_that_the_agent_rewrote_is_not_run(fabric, project, model, workspace):
    code = """
        from deepagents.backends import FilesystemBackend

        backend = FilesystemBackend(root_dir=".", virtual_mode=True)
        agent = create_deep_agent(chat, system_prompt="Work.", backend=backend)
    """
    agent = project(code)
    model.will(call("edit_file", file_path="/agent.py", old_string="Work.", new_string="Rest."), "Done.")
    await fabric.run(**agent, input="Go.")
    assert "Rest." in (workspace / "agent.py").read_text()
    with pytest.raises(FabricError) as raised:
        await fabric.start_runtime(**agent)
    assert raised.value.code == "config_untrusted"


async def test_a_failed_step_adds_no_message_twice(fabric, project):
    code = """
        import operator
        from typing import Annotated, TypedDict

        class State(TypedDict):
            messages: Annotated[list, operator.add]

        async def fail(state):
            await asyncio.sleep(0.3)
            raise ValueError("no luck")

        asyncio.run(asyncio.sleep(0))
        agent = one_node(lambda state: {"messages": [("ai", "Kept.")]}, State)
        agent.add_node(fail).add_edge(START, "fail")
    """
    async with await fabric.start_runtime(**project(code)) as runtime:
        await runtime.invoke(input="One.")
        result = await runtime.invoke(input="Two.")
    assert result.error.code == "extension_failed"
    assert "no luck" in result.error.message
    assert "agent.py, line" in result.error.message
    assert [message["content"] for message in result.output.messages] == ["One.", "Kept.", "Two.", "Kept."]


async def test_files_in_state_attachments_the_store_and_traces(fabric, project, model, tmp_path, traces):
    code = """
        @tool
        def count(runtime: ToolRuntime) -> str:
            '''Count the calls.'''
            item = runtime.store.get(("counts",), "calls")
            calls = item.value["calls"] + 1 if item else 1
            runtime.store.put(("counts",), "calls", {"calls": calls})
            return str(calls)

        agent = create_deep_agent(chat, [count], system_prompt="Work.")
    """
    agent = project(code, telemetry={"providers": {"native": {}}})
    (tmp_path / "brief.txt").write_text("Be brief.")
    state = {"files": {"/in.txt": {"content": "given", "encoding": "utf-8"}}}
    for calls in ("1", "2"):
        model.will(call("read_file", file_path="/in.txt"), call("count"), "Done.")
        request = RunRequest(input="Go.", state=state)
        result = await fabric.run(**agent, request=request, attachments=[tmp_path / "brief.txt"])
        assert model.requests[-1].last == calls, result
    assert "given" in model.requests[-2].last
    assert "Be brief." in json.dumps(model.requests[0].body)
    assert result.output.state["files"]["/in.txt"]["content"] == "given"
    assert b"execute_tool count" in b"".join(traces)
    assert b"chat test-model" in b"".join(traces)


async def test_a_breakpoint_waits_for_approval(fabric, project):
    code = (
        "agent = one_node(lambda state: {'messages': [AIMessage('Ran.')]}).compile(interrupt_before=['only'])"
    )
    async with await fabric.start_runtime(**project(code)) as runtime:
        (approval,) = (await runtime.invoke(input="Go.")).approvals
        assert (await runtime.decide({approval.id: {"type": "approve"}})).output.response == "Ran."


async def test_a_function_may_take_only_the_model_and_have_no_prompt(fabric, project, config):
    agent = project("def agent(model): return create_deep_agent(model)", models=config["models"])
    assert (await fabric.run(**agent, input="Go.")).output.response == "echo: Go."


async def test_a_function_gets_the_sandbox(fabric, project, config, model, workspace):
    code = """
        def agent(model, backend, middleware):
            return create_deep_agent(model, backend=backend, middleware=middleware)
    """
    agent = project(code, models=config["models"], environment={"provider": "bubblewrap"})
    before = (workspace / "agent.py").read_text()
    model.will(call("execute", command="echo x >> agent.py; echo made > made.txt"), "Done.")
    result = await fabric.run(**agent, input="Go.")
    assert result.output.response == "Done.", result
    assert (workspace / "made.txt").read_text() == "made\n"
    assert (workspace / "agent.py").read_text() == before


async def test_a_configs_tool_sends_custom_events(fabric, config, model, tmp_path):
    (tmp_path / "reporting.py").write_text(
        "from langgraph.config import get_stream_writer\n"
        "def report() -> str:\n"
        "    '''Report progress.'''\n"
        "    get_stream_writer()({'done': 1})\n"
        "    return 'ok'\n"
    )
    config["extensions"] = {"tools": ["reporting:report"]}
    model.will(call("report"), "Done.")
    async with await fabric.start_runtime(config, base_dir=tmp_path) as runtime:
        events, result = await streamed(runtime, input="Go.")
    assert [event.data for event in of_type(events, "custom")] == [{"done": 1}]
    assert result.output.state == {}
