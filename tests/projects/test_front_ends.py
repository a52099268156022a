"""The example project through each front end, with real processes and clients."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import acp
import pytest
from httpx import HTTPStatusError

from tests.cli.support import COMMAND, terminal
from tests.editors.conftest import Editor
from tests.server.support import Server, new_thread, says, texts

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_agent"
PAIR = """
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

class State(MessagesState):
    topic: str
    left: object
    right: object

graph = StateGraph(State)
graph.add_node("ask_left", lambda state: {"left": interrupt({"side": "left"})})
graph.add_node("ask_right", lambda state, config: {"right": [interrupt("right"), config["configurable"]["unit"]]})
graph.add_edge(START, "ask_left")
graph.add_edge(START, "ask_right")
"""


@pytest.fixture
def shop(tmp_path):
    folder = shutil.copytree(EXAMPLE, tmp_path / "my shop", ignore=shutil.ignore_patterns(".deephost"))
    (folder / "pair.py").write_text(PAIR)
    change(folder, graphs={"agent": "./agent.py:agent", "pair": "./pair.py:graph"})
    return folder


def change(folder, **keys):
    file = folder / "langgraph.json"
    file.write_text(json.dumps({**json.loads(file.read_text()), **keys}))


def deephost(folder, *arguments):
    return subprocess.run(
        [*COMMAND, *arguments],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=120,
    )


def test_run_answers_a_question_and_the_stored_runtime_is_shown(shop):
    change(shop, image_distro="wolfi")
    asked = deephost(shop, "run", "--graph", "agent", "-i", "20 litres")
    assert "These keys are not applied: image_distro." in asked.stderr
    assert asked.returncode == 3 and "Which colour for the 20 litres?" in asked.stderr
    answered = deephost(shop, "run", "agent.py:agent", "--continue", "--answer", "teal")
    assert answered.stdout == "Ordered 20 l of teal for a guest.\n", answered.stderr
    [stored] = json.loads(deephost(shop, "list", "agent.py:agent", "--json").stdout)
    assert "20 l of teal" in deephost(shop, "show", "langgraph.json:agent", stored["runtime_id"]).stdout
    assert deephost(shop, "doctor", "agent.py:agent").returncode == 0


def test_chat_asks_the_question(shop):
    with terminal(shop, "chat", "agent.py:agent") as chat:
        chat.answer("20 litres\r")
        assert "Which colour" in chat.answer("teal\r")
        assert "Ordered 20 l of teal" in chat.answer("/model\r")
        chat.answer("\x04")
        assert chat.finish()[0] == 0


def test_batch(shop):
    (shop / "tasks.jsonl").write_text('{"id": "five", "input": "5 litres"}\n')
    ran = deephost(shop, "batch", "agent.py:agent", "tasks.jsonl", "--out", "results.jsonl")
    assert "Ordered 5 l of white" in (shop / "results.jsonl").read_text(), ran.stderr


async def test_an_editors_next_prompt_answers_the_question(shop):
    editor = Editor(shop)
    arguments = ["-m", "deephost", "acp", f"{shop}/agent.py:agent"]
    options = {"stderr": None, "shutdown_timeout": 60}
    async with acp.spawn_agent_process(
        editor, sys.executable, *arguments, env=os.environ, transport_kwargs=options
    ) as (editor.agent, _):
        await editor.agent.initialize(protocol_version=acp.PROTOCOL_VERSION)
        await editor.open()
        assert await editor.say("20 litres") == "end_turn"
        assert "Which colour" in editor.text()
        assert await editor.say("teal") == "end_turn"
        assert "Ordered 20 l of teal" in editor.text()


async def test_the_server_passes_state_context_events_and_answers(shop):
    with Server(shop, [], str(shop / "langgraph.json")) as server:
        async with server.client() as client:
            assert {each["graph_id"] for each in await client.assistants.search()} == {"agent", "pair"}
            thread = await new_thread(client)
            waiting = await client.runs.wait(
                thread, "agent", input={**says("20 litres"), "basket": ["a brush"]}
            )
            assert [each["value"] for each in waiting["__interrupt__"]] == ["Which colour for the 20 litres?"]
            stream = client.runs.stream(
                thread, "agent", command={"resume": "teal"}, context={"name": "Ann"}, stream_mode="custom"
            )
            assert [part.data async for part in stream if part.event == "custom"] == [{"mixing": "teal"}]
            values = (await client.threads.get_state(thread))["values"]
            assert values["basket"] == ["a brush", "20 l of teal"]
            assert texts(values)[-1] == "Ordered 20 l of teal for Ann."
            with pytest.raises(HTTPStatusError, match="no interrupt to resume"):
                await client.runs.wait(thread, "agent", command={"resume": "red"})

            thread = await new_thread(client)
            config = {"configurable": {"unit": "cm"}}
            waiting = await client.runs.wait(thread, "pair", input={"topic": "walls"}, config=config)
            answers = {each["id"]: each["value"] == "right" for each in waiting["__interrupt__"]}
            with pytest.raises(HTTPStatusError, match="each of these ids"):
                await client.runs.wait(thread, "pair", command={"resume": "both"})
            ended = await client.runs.wait(thread, "pair", command={"resume": answers}, config=config)
            assert ended == {"messages": [], "topic": "walls", "left": False, "right": [True, "cm"]}


async def test_a_client_cannot_overrule_the_context_from_auth(shop):
    (shop / "sign_in.py").write_text(
        'def user(request):\n    return {"id": "ann", "context": {"name": "Ann"}}\n'
    )
    with Server(shop, [], f"{shop}/agent.py:agent", "--auth", "sign_in:user") as server:
        async with server.client() as client:
            ended = await client.runs.wait(None, "agent", input=says("1 litre"), context={"name": "Bob"})
    assert texts(ended)[-1] == "Ordered 1 l of white for Ann."


def test_the_server_does_not_start_with_auth_or_a_broken_graph(shop):
    (shop / "pair.py").write_text("\nraise ValueError('no paint')\n")
    broken = deephost(shop, "serve", "--port", "0")
    assert broken.returncode and "pair.py, line 2" in broken.stderr
    change(shop, auth={"path": "./auth.py:auth"})
    guarded = deephost(shop, "serve", "--port", "0")
    assert guarded.returncode and "has `auth`" in guarded.stderr
    assert not (shop / ".deephost").exists()
