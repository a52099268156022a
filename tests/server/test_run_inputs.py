"""The inputs of a run other than one message of the user's, and `RemoteGraph` as a node."""

import uuid

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.pregel.remote import RemoteGraph
from langgraph.types import Command

from tests.server.support import Server, new_thread, says, texts
from tests.server.test_branches import APPROVE, events_of, say, write, written
from tests.support.model_server import Reply, call


async def test_any_messages_can_follow_and_be_regenerated(client, thread, served):
    served.will("one", "two", "again", "three")
    await client.runs.wait(thread, "agent", input=says("1", id="first"))
    given = [("system", "Be brief."), ("ai", "Aside."), ("user", "2"), ("user", "3")]
    stream = client.runs.stream(thread, "agent", input={"messages": given}, stream_mode=["values", "updates"])
    events = await events_of(stream)
    before = ["1", "one", "Be brief.", "Aside.", "2", "3"]
    assert texts(events["values"][-1]) == [*before, "two"]
    assert [texts(update["model"]) for update in events["updates"] if "model" in update] == [["two"]]
    asked = (await client.threads.get_state(thread))["parent_checkpoint"]
    assert texts(await client.runs.wait(thread, "agent", checkpoint=asked)) == [*before, "again"]
    values = await client.runs.wait(thread, "agent", input=says("Uno", id="first"))
    assert texts(values) == ["Uno", *before[1:], "again", "three"]


async def test_a_run_with_no_input_tries_a_failed_step_again_and_else_does_nothing(client, thread, served):
    served.will(Reply("No such model.", status=404), "Now.")
    await say(client, thread, "1", raise_error=False)
    for _ in range(2):
        assert texts(await client.runs.wait(thread, "agent")) == ["1", "Now."]


async def test_a_command_updates_the_state_as_it_resumes_or_ends(client, thread, served):
    served.will(call("delete", file_path="/seed.txt"), "Gone.", call("delete", file_path="/keys.env"))
    await say(client, thread, "1")
    assert "__interrupt__" in await client.runs.wait(thread, "agent")
    todos = [{"content": "Tidy.", "status": "pending"}]
    values = await client.runs.wait(thread, "agent", command={**APPROVE, "update": {"todos": todos}})
    assert (texts(values)[-1], values["todos"]) == ("Gone.", todos)
    await say(client, thread, "2")
    values = await client.runs.wait(thread, "agent", command={"goto": "__end__", "update": says("Stop.")})
    assert "did not run" in texts(values)[-2]
    assert (texts(values)[-1], (await client.threads.get(thread))["status"]) == ("Stop.", "idle")


async def test_a_call_can_be_edited_or_answered_at_a_breakpoint(client, http, thread, served):
    served.will(write("a.md"), write("c.md"), "Done.")
    values = await client.runs.wait(thread, "agent", input=says("1"), interrupt_before=["tools"])
    assert (await client.threads.get_state(thread))["next"] == ["tools"]
    reply = values["messages"][-1]
    reply["tool_calls"][0]["args"]["file_path"] = "/b.md"
    await client.threads.update_state(thread, {"messages": [reply]})
    assert await written(http, thread) == []
    values = await client.runs.wait(thread, "agent", interrupt_after=["model"])
    result = {
        "role": "tool",
        "content": "Faked.",
        "tool_call_id": values["messages"][-1]["tool_calls"][0]["id"],
    }
    await client.threads.update_state(thread, {"messages": [result]}, as_node="tools")
    assert texts(await client.runs.wait(thread, "agent"))[-2:] == ["Faked.", "Done."]
    assert await written(http, thread) == ["b.md"]


async def test_an_edited_call_still_needs_its_approval(client, http, thread, served):
    served.will(call("delete", file_path="/other.txt"))
    reply = (await client.runs.wait(thread, "agent", input=says("1")))["messages"][-1]
    reply["tool_calls"][0]["args"]["file_path"] = "/seed.txt"
    await client.threads.update_state(thread, {"messages": [reply]})
    (asked,) = (await client.runs.wait(thread, "agent"))["__interrupt__"]
    assert asked["value"]["action_requests"][0]["args"] == {"file_path": "/seed.txt"}
    assert (await http.get(f"/threads/{thread}/files/seed.txt")).is_success


class Parent(MessagesState):
    topic: str


@pytest.fixture
def parent(server):
    graph = StateGraph(Parent)
    graph.add_node("planner", lambda state: {"messages": [AIMessage("Plan.", name="planner")]})
    graph.add_node("remote", RemoteGraph("agent", url=server.url, api_key=None))
    graph.add_edge(START, "planner").add_edge("planner", "remote")
    return graph.compile(InMemorySaver()).with_config(configurable={"thread_id": str(uuid.uuid4())})


async def test_a_remote_graph_follows_another_node_and_streams_through_its_parent(parent, served):
    served.will("One.", "Two.")
    state = await parent.ainvoke({**says("1"), "topic": "tea"})
    said = [(message.content, message.name) for message in state["messages"]]
    assert (said, state["topic"]) == ([("1", None), ("Plan.", "planner"), ("One.", None)], "tea")
    assert served.requests[-1].messages[-1]["role"] == "user"
    parts = [part async for _, part in parent.astream(says("2"), stream_mode="messages", subgraphs=True)]
    assert (
        "".join(
            piece["content"] for piece, _ in parts if isinstance(piece, dict) and "Chunk" in piece["type"]
        )
        == "Two."
    )
    assert served.requests[-1].inputs[:2] == ["1", "2"]


async def test_a_remote_graphs_interrupt_is_answered_through_its_parent(parent, served):
    served.will(call("delete", file_path="/seed.txt"), "Gone.")
    (asked,) = (await parent.ainvoke({**says("1"), "topic": "tea"}))["__interrupt__"]
    assert (await parent.ainvoke(None))["__interrupt__"] == [asked]
    state = await parent.ainvoke(Command(resume={asked.id: APPROVE["resume"]}))
    assert (state["messages"][-1].content, len(served.requests)) == ("Gone.", 2)


GRAPH = """
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

class State(MessagesState):
    topic: str

def ask(state):
    answer = interrupt("Sure?")
    return {"messages": [("ai", f"{answer} {state['topic']}")]}

graph = StateGraph(State).add_sequence([("plan", lambda state: {}), ask]).add_edge(START, "plan").compile()
"""


@pytest.mark.slow
async def test_a_users_graph_is_paused_updated_and_resumed(tmp_path):
    (tmp_path / "asking.py").write_text(GRAPH)
    with Server(
        tmp_path, [{"metadata": {"name": "own"}, "extensions": {"graph": "asking.py:graph"}}]
    ) as server:
        async with server.client() as client:
            thread = await new_thread(client)
            await client.runs.wait(
                thread, "own", input={"topic": "tea", "other": 1}, interrupt_after=["plan"]
            )
            await client.threads.update_state(thread, {"topic": "milk"})
            assert (await client.threads.get_state(thread))["next"] == ["ask"]
            (asked,) = (await client.runs.wait(thread, "own"))["__interrupt__"]
            await client.threads.update_state(thread, {"topic": "rum", **says("Note.")})
            assert (await client.threads.get_state(thread))["values"]["topic"] == "rum"
            values = await client.runs.wait(thread, "own", command={"resume": {asked["id"]: "Yes"}})
            assert texts(values) == ["Note.", "Yes rum"]
            await client.threads.update_state(thread, {"topic": "gin"}, as_node="plan")
            assert (await client.runs.wait(thread, "own"))["__interrupt__"][0]["value"] == "Sure?"
