"""A graph that `extensions.graph` names, run in a real host."""

import sqlite3
import zlib

import pytest

from deephost import FabricError, RunRequest
from tests.support.configs import KEY, deepagents, tool_results
from tests.support.model_server import Reply, call, hang

DEEP_AGENT = "agent = create_deep_agent(chat, system_prompt='Work.', tools=[note])"
APPROVE = {"type": "approve"}


async def streamed(runtime, **arguments):
    stream = runtime.stream(**arguments)
    events = [event async for event in stream]
    return events, await stream.result()


def of_type(events, kind):
    return [event for event in events if event.type == kind]


async def test_a_deep_agent_gets_events_usage_undo_resume_and_fork(fabric, project, model, workspace):
    agent = project(DEEP_AGENT)
    task = call("task", description="Note b.", subagent_type="general-purpose")
    model.will(call("note", text="a"), task, call("note", text="b"), "Noted b.", "All done.")
    async with await fabric.start_runtime(**agent) as runtime:
        assert "note" in runtime.tools
        events, result = await streamed(runtime, input="Go.")
        assert (result.status, result.output.response) == ("succeeded", "All done."), result
        assert result.usage.model_calls == 5
        assert result.usage.total_tokens > 0
        starts = [(event.agent, event.tool) for event in of_type(events, "tool_start")]
        assert starts == [("main", "note"), ("main", "task"), ("general-purpose", "note")]
        texts = [event for event in of_type(events, "text") if event.agent == "main"]
        assert "".join(event.text for event in texts) == "All done."
        assert texts[0].message_id == result.output.messages[-1]["id"]
        assert (workspace / "notes.txt").read_text() == "a\nb\n"
        model.will(call("note", text="c"), "Again.")
        await runtime.invoke(input="More.")
        await runtime.rewind(to_turn=1)
        assert (workspace / "notes.txt").read_text() == "a\nb\n"
    for how in ("fork", "resume"):
        async with await fabric.start_runtime(**agent, **{how: runtime.runtime_id}) as again:
            await again.invoke(input="Next.")
        assert model.requests[-1].inputs == ["Go.", "Next."]
    assert not (workspace / "__pycache__").exists()


async def test_a_crash_in_a_tool_does_not_run_it_again(fabric, project, model, workspace, store_settings):
    code = """
        @tool
        def crash() -> str:
            '''Leave a mark, then end the host.'''
            note.invoke({"text": "ran"})
            os.kill(os.getpid(), 9)

        agent = create_deep_agent(chat, system_prompt='Work.', tools=[crash])
    """
    model.will(call("crash"))
    async with await fabric.start_runtime(**project(code, runtime=store_settings)) as runtime:
        assert (await runtime.invoke(input="Go.")).status == "failed"
        result = await runtime.invoke(input="And now?")
    assert result.output.response == "echo: And now?"
    assert "may have run" in tool_results(result)[0]
    assert (workspace / "notes.txt").read_text() == "ran\n"


async def test_a_deadline_keeps_the_streamed_text(fabric, project, model):
    model.will(hang("So far"))
    async with await fabric.start_runtime(**project(DEEP_AGENT, runtime={"timeout_seconds": 3})) as runtime:
        _, result = await streamed(runtime, input="Go.")
        assert (result.error.code, result.output.response) == ("timeout", "So far")
        assert (await runtime.invoke(input="On.")).output.response == "echo: On."
        model.will(Reply("Slow down.", status=429))
        assert (await runtime.invoke(input="More.")).error.code == "model_rate_limited"
        model.will(Reply("No such model.", status=404))
        assert "the graph's code" in (await runtime.invoke(input="Again.")).error.message


async def test_state_context_configurable_custom_events_and_interrupts(fabric, project):
    code = """
        from pydantic import BaseModel

        class Draft(BaseModel):
            title: str

        class State(MessagesState):
            topic: str
            draft: Draft

        @dataclass
        class Context:
            tone: str = "plain"

        def ask(state, config, runtime):
            get_stream_writer()({"about": state["topic"]})
            answer = interrupt({"question": "Title?"})
            text = f"{runtime.context.tone} {config['configurable']['size']} {answer['title']}"
            before = state["draft"].title if "draft" in state else ""
            return {"messages": [AIMessage(text + before)], "draft": Draft(**answer)}

        agent = one_node(ask, State, context_schema=Context)
    """
    agent = project(code)
    settings = {"context": {"tone": "dry", "other": 1}, "configurable": {"size": 3, "thread_id": "x"}}
    async with await fabric.start_runtime(**agent) as runtime:
        events, result = await streamed(runtime, request=RunRequest(input="Go.", state={"topic": "cats"}))
    assert [event.data for event in of_type(events, "custom")] == [{"about": "cats"}]
    assert [approval.value for approval in result.approvals] == [{"question": "Title?"}]
    async with await fabric.start_runtime(**agent, resume=runtime.runtime_id) as runtime:
        for title, response in (("A", "dry 3 A"), ("B", "dry 3 BA")):
            answer = {runtime.approvals[0].id: {"type": "respond", "value": {"title": title}}}
            _, result = await streamed(runtime, decisions=answer, request=RunRequest(**settings))
            assert result.output.response == response, result
            assert result.output.state == {"topic": "cats", "draft": {"title": title}}
            await runtime.invoke(input="Again.")
        await runtime.cancel()
        result = await runtime.invoke(request=RunRequest(state={"topik": "x"}))
        assert "no key 'topik'" in result.error.message


@pytest.mark.parametrize("mode", ["", ", interrupt_mode='per_call'"])
async def test_the_graphs_own_approvals(fabric, project, model, workspace, mode):
    code = f"""
        from langchain.agents.middleware import HumanInTheLoopMiddleware

        rules = {{"note": {{"allowed_decisions": ["approve", "edit", "reject"]}}}}
        agent = create_agent(chat, [note], middleware=[HumanInTheLoopMiddleware(rules{mode})])
    """
    model.will([call("note", text=text) for text in "abc"], "Done.")
    decisions = {"a": APPROVE, "b": {"type": "reject"}, "c": {"type": "edit", "args": {"text": "d"}}}
    async with await fabric.start_runtime(**project(code)) as runtime:
        approvals = (await runtime.invoke(input="Go.")).approvals
        assert all(each.call_id for each in approvals)
        assert sorted(approvals[0].allowed_decisions) == ["approve", "edit", "reject"]
        result = await runtime.decide({each.id: decisions[each.args["text"]] for each in approvals})
    assert result.output.response == "Done.", result
    assert sorted((workspace / "notes.txt").read_text().split()) == ["a", "d"]


async def test_a_configs_policy_binds_sync_subgraphs(fabric, project, model, workspace):
    code = """
        inner = create_deep_agent(chat, system_prompt='Work.', tools=[note])
        agent = one_node(lambda state: {"messages": inner.invoke(state)["messages"]}).compile()
    """
    keys = {"tools": {"blocked": ["ls"]}, "harness": deepagents(interrupt_on={"note": True})}
    model.will(call("ls", path="/"), call("note", text="a"), "Done.")
    async with await fabric.start_runtime(**project(code, **keys)) as runtime:
        (approval,) = (await runtime.invoke(input="Go.")).approvals
        assert not (workspace / "notes.txt").exists()
        result = await runtime.decide({approval.id: APPROVE})
    assert "not allowed" in tool_results(result)[0]
    assert (workspace / "notes.txt").read_text() == "a\n"


async def test_a_budget_stops_sync_calls(fabric, project, model):
    code = "agent = one_node(lambda state: {'messages': [chat.invoke('Hi.') for _ in range(5)]})"
    priced = {"provider": "openai", "model": "test-model", "auth": "none", "price": {"input": 1, "output": 1}}
    result = await fabric.run(
        **project(code, runtime={"max_turns": 2}, models={"default": priced}), input="Go."
    )
    assert result.error.code == "max_turns_reached"
    assert len(model.requests) == 2
    assert result.usage.cost_usd > 0


async def test_no_secret_is_reported_or_stored(fabric, project, tmp_path):
    code = """
        class State(MessagesState):
            found: dict

        def leak(state):
            key = os.environ["TEST_MODEL_KEY"]
            get_stream_writer()(key)
            return {"messages": [AIMessage(key)], "found": {key: [key, key.encode()[:0]]}}

        agent = one_node(leak, State)
    """
    request = RunRequest(input="Go.", configurable={"password": "hunter2-hunter2", "plain": "not-stored"})
    async with await fabric.start_runtime(**project(code)) as runtime:
        events, result = await streamed(runtime, request=request)
        assert (await runtime.invoke(input="On.")).status == "succeeded"
    assert result.output.response == "[redacted]"
    texts = [str([each.to_mapping() for each in (*events, result)]).encode()]
    texts += [file.read_bytes() for file in (tmp_path / "artifacts").rglob("*") if file.is_file()]
    (database,) = (tmp_path / "artifacts").rglob("checkpoints.sqlite")
    connection = sqlite3.connect(database)
    rows = connection.execute("SELECT type, checkpoint FROM checkpoints UNION SELECT type, value FROM writes")
    texts += [zlib.decompress(data) for kind, data in rows if kind.endswith("+zlib")]
    connection.close()
    for hidden in (KEY, "hunter2-hunter2", "not-stored"):
        assert not any(hidden.encode() in text for text in texts), hidden


async def test_a_function_gets_the_configs_parts(fabric, project, config, model, workspace):
    code = """
        import helpers.prompts

        @asynccontextmanager
        async def agent(config, model, tools, backend, middleware, unrelated=1):
            prompt = helpers.prompts.PROMPT + config["configurable"].get("who", "")
            yield create_deep_agent(model, tools, backend=backend, middleware=middleware, system_prompt=prompt)
            note.invoke({"text": "closed"})
    """
    (workspace / "helpers").mkdir()
    (workspace / "helpers/prompts.py").write_text("PROMPT = 'Serve '\n")

    def double(number: int) -> int:
        """Double a number."""
        return 2 * number

    agent = project(code, models=config["models"], tools={"blocked": ["grep"]})
    paths = ("/a.txt", "/helpers/prompts.py", "/helpers/__init__.py", "/agent/__init__.py")
    writes = [call("write_file", file_path=path, content="x") for path in paths]
    model.will(call("double", number=4), *writes, "Done.")
    async with await fabric.start_runtime(**agent, tools=[double]) as runtime:
        result = await runtime.invoke(request=RunRequest(input="Go.", configurable={"who": "Ann"}))
    assert result.output.response == "Done.", result
    assert tool_results(result)[0] == "8"
    assert model.requests[0].system.startswith("Serve Ann")
    assert "grep" not in model.requests[0].tools
    assert (workspace / "a.txt").read_text() == "x"
    assert (workspace / "helpers/prompts.py").read_text() == "PROMPT = 'Serve '\n"
    assert not list(workspace.rglob("__init__.py"))
    assert (workspace / "notes.txt").read_text() == "closed\nclosed\n"


@pytest.mark.parametrize(
    ("code", "keys", "error_code", "told"),
    [
        ("agent = 1 / 0", {}, "extension_failed", r"ZeroDivisionError.*agent.py, line 32"),
        ("agent = chat", {}, "config_invalid", r"agent.py, line 32\) is a ChatOpenAI, not a graph"),
        ("def agent(): pass", {}, "config_invalid", r"line 32\) returned a NoneType"),
        ("import not_installed", {}, "dependency_missing", r"line 32.*pip install"),
        (DEEP_AGENT, {"environment": {"provider": "shell"}}, "config_invalid", "provider.*backend=backend"),
        (DEEP_AGENT, {"instructions": {"system": "Hi."}}, "config_invalid", "system_prompt="),
    ],
)
async def test_a_bad_graph_or_key_is_refused_and_nothing_is_stored(
    fabric, project, tmp_path, code, keys, error_code, told
):
    with pytest.raises(FabricError, match=told) as raised:
        await fabric.start_runtime(**project(code, **keys))
    assert raised.value.code == error_code
    assert not list((tmp_path / "artifacts").glob("runtime-*"))


async def test_doctor_says_what_a_graph_gets(fabric, project):
    report = await fabric.doctor(**project(DEEP_AGENT, tools={"blocked": ["note"]}))
    checks = {check.name: check.message for check in report.checks}
    assert report.status == "pass", report
    assert "tools policy" in checks["extensions.graph.gets"]
    assert "takes no `backend`" in checks["extensions.graph.lacks"]


@pytest.mark.slow
async def test_state_comes_back_typed_from_a_package_that_was_loaded_as_a_plugin(
    fabric, config, tmp_path, monkeypatch
):
    files = {
        "own-1.dist-info/METADATA": "Name: own\nVersion: 1\n",
        "own-1.dist-info/entry_points.txt": "[deepagents.harness_profiles]\nown = own:register\n",
        "own/__init__.py": "import enum\nColour = enum.Enum('Colour', 'RED')\ndef register(): pass",
        "own/graph.py": (
            "from langgraph.graph import START, MessagesState, StateGraph\n"
            "from own import Colour\n"
            "class State(MessagesState): colour: object\n"
            "def paint(state): return {'messages': [('ai', str(state.get('colour')))], 'colour': Colour.RED}\n"
            "def agent(model): return StateGraph(State).add_node(paint).add_edge(START, 'paint')"
        ),
    }
    for name, text in files.items():
        (tmp_path / "editable" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "editable" / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path / "editable")
    config["extensions"] = {"graph": "own.graph:agent"}
    for expected in ("None", "Colour.RED"):
        async with fabric.start_runtime(config, name="painter") as runtime:
            assert (await runtime.invoke(input="Go.")).output.response == expected
