"""The streams and the commands of a user's graph, whose nodes, subgraphs and state only its host knows."""

import pytest

from tests.server.support import Server, says, texts
from tests.server.test_stream_modes import data_of, stream

pytestmark = pytest.mark.slow

GRAPH = """
import os
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langgraph.config import get_stream_writer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

class State(MessagesState):
    stage: str

async def reply(text):
    return {"messages": [await GenericFakeChatModel(messages=iter([text])).ainvoke("Go.")]}

async def research(state):
    get_stream_writer()({"found": 1})
    return await reply("Inner words.")

def plan(state):
    return {"stage": "planned " + os.environ["TEST_MODEL_KEY"]}

async def answer(state):
    if state["messages"][0].content == "Ask." and state["stage"] != "sure":
        return {**await reply(str(interrupt("Sure?"))), "stage": "answered"}
    return {**await reply("Outer words."), "stage": "answered"}

inner = StateGraph(State).add_node(research).add_edge(START, "research").compile()
graph = StateGraph(State).add_sequence([plan, ("team", inner), answer]).add_edge(START, "plan").compile()
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graph")
    (folder / "staged.py").write_text(GRAPH)
    config = {"metadata": {"name": "agent"}, "extensions": {"graph": "staged:graph"}}
    with Server(folder, [config]) as server:
        yield server


async def test_each_step_has_its_nodes_name_and_its_state(client, thread):
    parts = await stream(client, thread, ["values", "updates", "messages-tuple", "custom"])
    assert [node for update in data_of(parts, "updates") for node in update] == ["plan", "team", "answer"]
    steps = [(len(values["messages"]), values.get("stage")) for values in data_of(parts, "values")]
    assert steps == [(1, None), (1, "planned [redacted]"), (2, "planned [redacted]"), (3, "answered")]
    said = {}
    for chunk, about in data_of(parts, "messages"):
        said[about["langgraph_node"]] = said.get(about["langgraph_node"], "") + chunk["content"]
    assert said == {"team": "Inner words.", "answer": "Outer words."}
    assert not [part for part in parts if "|" in part.event or part.event == "custom"]


async def test_a_subgraphs_parts_come_under_its_task(client, thread):
    modes = ["values", "updates", "messages-tuple", "custom", "tasks"]
    parts = await stream(client, thread, modes, stream_subgraphs=True)
    team = next(f"|team:{task['id']}" for task in data_of(parts, "tasks") if task["name"] == "team")
    assert data_of(parts, f"custom{team}") == [{"found": 1}]
    assert [list(update) for update in data_of(parts, f"updates{team}")] == [["research"]]
    assert texts(data_of(parts, f"values{team}")[-1]) == ["Go.", "Inner words."]
    chunks = data_of(parts, f"messages{team}")
    assert [chunk["content"] for chunk, _ in chunks] == ["Inner", " ", "words.", ""]
    assert {about["langgraph_node"] for _, about in chunks} == {"research"}
    assert "".join(chunk["content"] for chunk, _ in data_of(parts, "messages")) == "Outer words."


async def test_an_interrupt_is_answered_by_the_id_in_its_task(client, thread):
    parts = await stream(client, thread, ["tasks", "events"], text="Ask.")
    (interrupt,) = data_of(parts, "tasks")[-1]["interrupts"]
    values = await client.runs.wait(thread, "agent", command={"resume": {interrupt["id"]: True}})
    assert (interrupt["value"], values["stage"]) == ("Sure?", "answered")


@pytest.mark.parametrize(
    ("stage", "command", "reply"), [("sure", None, "Outer words."), ("unsure", {"resume": "Yes."}, "Yes.")]
)
async def test_an_update_at_a_question_runs_no_node(client, thread, stage, command, reply):
    await client.runs.wait(thread, "agent", input=says("Ask."))
    assert (await client.threads.get_state(thread))["next"] == ["answer"]
    await client.threads.update_state(thread, {"stage": stage})
    state = await client.threads.get_state(thread)
    assert (state["values"]["stage"], state["next"]) == (stage, ["answer"])
    assert texts(await client.runs.wait(thread, "agent", command=command))[2:] == [reply]


async def test_an_answered_question_is_asked_again_from_its_checkpoint(client, thread):
    await client.runs.wait(thread, "agent", input=says("Ask."))
    asked = (await client.threads.get_state(thread))["checkpoint"]
    await client.runs.wait(thread, "agent", command={"resume": "Yes."})
    assert "__interrupt__" in await client.runs.wait(thread, "agent", checkpoint=asked)
    assert texts(await client.runs.wait(thread, "agent", command={"resume": "No."}))[2:] == ["No."]


async def test_a_command_goes_to_any_node(client, thread):
    await client.runs.wait(thread, "agent", input=says("Go."))
    values = await client.runs.wait(thread, "agent", command={"goto": "answer", "update": says("Again.")})
    assert texts(values)[3:] == ["Again.", "Outer words."]
    values = await client.runs.wait(thread, "agent", command={"goto": {"node": "plan", "input": {}}})
    assert texts(values)[5:] == ["Inner words.", "Outer words."]
    with pytest.raises(Exception, match="no node 'nowhere'"):
        await client.runs.wait(thread, "agent", command={"goto": "nowhere"})
    await client.threads.update_state(thread, {"stage": "mine"}, as_node="plan")
    assert (await client.threads.get_state(thread))["next"] == ["team"]
