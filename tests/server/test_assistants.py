"""Assistants, their graphs and the store, with the real SDK and several users, on SQLite and on replicas."""

import asyncio
import json
import uuid

import httpx
import pytest
from langgraph.pregel.remote import RemoteGraph
from langgraph_sdk.errors import ConflictError, NotFoundError, PermissionDeniedError

from tests.server.support import Replicas, Server, new_thread, says, scripted, texts
from tests.support.configs import KEY, deepagents

CODE = '''
import json
from dataclasses import dataclass

from langchain.agents.middleware import after_agent
from langchain.tools import ToolRuntime
from langchain_core.messages import AIMessage
from langgraph.config import get_store
from langgraph.graph import START, MessagesState, StateGraph


@dataclass
class Place:
    town: str = "nowhere"
    plan: str = "none"


def user(request):
    name = request.headers.get("x-user")
    return name and {"id": name, "context": {"plan": "free"}}


def report(config, runtime):
    given = config["configurable"]
    names = ("town", "plan", "thread_id", "run_id", "assistant_id", "graph_id", "user_id")
    item = get_store().get(("notes",), "from-client")
    get_store().put(("notes",), "from-agent", {"by": given["graph_id"]})
    return json.dumps({
        **{name: given.get(name) for name in names},
        "context": [runtime.context.town, runtime.context.plan],
        "user": [given["langgraph_auth_user"]["identity"], runtime.server_info.user.identity],
        "team": config["metadata"].get("team"),
        "model": config["metadata"].get("ls_model_name"),
        "item": item and item.value,
    })


def look(runtime: ToolRuntime[Place]) -> str:
    """Report the run's settings."""
    return report(runtime.config, runtime)


@after_agent
def greet(state, runtime):
    get_store().put(("greetings",), "last", {"town": runtime.context.get("town")})


def node(state, config, runtime):
    return {"messages": [AIMessage(report(config, runtime))]}


def chain(name, step):
    return StateGraph(MessagesState, context_schema=Place).add_node(name, step).add_edge(START, name).compile()


nested = chain("outer", chain("inner", chain("report", node)))


def factory(config):
    return chain(config["configurable"].get("town", "nowhere"), node)
'''
STEPS = [{"tool_calls": [{"name": "look", "args": {}}]}, "Done."]
NOTES = ["deephost", "memories"]
AGENTS = [
    scripted("tooled", STEPS, extensions={"tools": ["own:look"], "middleware": ["own:greet"]}),
    {
        "metadata": {"name": "nested"},
        "extensions": {"graph": "own:nested"},
        "runtime": {"artifacts": "elsewhere"},
    },
    {"metadata": {"name": "factory"}, "extensions": {"graph": "own:factory"}},
    scripted(
        "keeper",
        [{"tool_calls": [{"name": "read_file", "args": {"file_path": "/memories/tea.md"}}]}, "Done."],
        harness=deepagents(user_memory=True, todos=True),
    ),
]


@pytest.fixture(scope="module", params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def reached(request, tmp_path_factory):
    folders = [tmp_path_factory.mktemp("assistants") for _ in range(2)]
    for folder in folders:
        (folder / "own.py").write_text(CODE)
    if request.param == "sqlite":
        with Server(folders[0], AGENTS, "--auth", "own:user") as server:
            yield server
        return
    cluster = request.getfixturevalue("cluster")
    database = cluster.create_database()
    with Replicas(folders, cluster.url(database), AGENTS, "--auth", "own:user") as replicas:
        yield replicas
    cluster.drop_database(database)


@pytest.fixture
def name():
    return f"ann-{uuid.uuid4().hex[:6]}"


@pytest.fixture
async def ann(reached, name):
    async with reached.client(**{"x-user": name}) as client:
        yield client


@pytest.fixture
async def bob(reached, name):
    async with reached.client(**{"x-user": f"not-{name}"}) as client:
        yield client


def reported(values):
    return json.loads([text for text in texts(values) if text.startswith("{")][-1])


async def refusal(call):
    with pytest.raises(httpx.HTTPStatusError) as raised:
        await call
    return raised.value.response.status_code


async def test_a_served_agent_is_an_assistant_that_nobody_can_change(ann):
    built_in = await ann.assistants.get("tooled")
    own_id = built_in["assistant_id"]
    assert own_id == "01bf647c-20e1-5de4-9fdd-2c51d9452e67"  # As under `langgraph dev`.
    assert await ann.assistants.get(own_id.upper()) == built_in
    assert await ann.assistants.get_versions(own_id) == [built_in]
    assert await ann.assistants.create("nested", assistant_id=own_id, if_exists="do_nothing") == built_in
    for change in (ann.assistants.delete, ann.assistants.update):
        with pytest.raises(PermissionDeniedError):
            await change(own_id)


async def test_each_change_is_a_version_that_can_be_returned_to(ann):
    first = await ann.assistants.create("tooled", {"configurable": {"town": "Oslo"}}, metadata={"a": 1})
    own_id = first["assistant_id"]
    assert (first["name"], first["version"], first["context"]) == ("Untitled", 1, {"town": "Oslo"})
    with pytest.raises(ConflictError):
        await ann.assistants.create("nested", assistant_id=own_id)
    second = await ann.assistants.update(own_id, context={"plan": "x"}, metadata={"b": 2}, name="Two")
    assert (second["config"], second["metadata"]) == ({"configurable": {"plan": "x"}}, {"a": 1, "b": 2})
    restored = await ann.assistants.set_latest(own_id, 1)
    assert restored == {**first, "updated_at": restored["updated_at"]}
    await asyncio.gather(*(ann.assistants.update(own_id, description=str(n)) for n in range(9)))
    versions = await ann.assistants.get_versions(own_id, limit=3, offset=1)
    assert [each["version"] for each in versions] == [10, 9, 8]
    assert [each["name"] for each in await ann.assistants.get_versions(own_id, {"b": 2})] == ["Two"]
    assert await refusal(ann.assistants.set_latest(own_id, 12)) == 404
    assert await refusal(ann.assistants.update(own_id, graph_id="missing")) == 404
    await ann.assistants.delete(own_id)
    await ann.assistants.create("tooled", assistant_id=own_id)
    assert len(await ann.assistants.get_versions(own_id)) == 1


async def test_a_search_pages_over_own_and_built_in_assistants(ann):
    for name in ("m Écho", "a écho", "z"):
        await ann.assistants.create("nested", name=name, metadata={"short": len(name) < 2})
    by_name = {"sort_by": "name", "sort_order": "asc", "select": ["name"], "response_format": "object"}
    page = await ann.assistants.search(offset=2, limit=3, **by_name)
    assert page == {"assistants": [{"name": name} for name in ("keeper", "m Écho", "nested")], "next": "5"}
    assert [each["name"] for each in await ann.assistants.search(limit=2)] == ["z", "a écho"]
    filters = ({}, {"name": "ÉCHO"}, {"graph_id": "nested"}, {"metadata": {"short": True}})
    assert [await ann.assistants.count(**each) for each in filters] == [7, 2, 4, 1]


async def test_an_assistant_is_its_owners_alone(ann, bob):
    own_id = (await ann.assistants.create("tooled", name="Ann's"))["assistant_id"]
    theirs = bob.assistants
    for call in (theirs.get, theirs.update, theirs.delete, theirs.get_versions, theirs.get_schemas):
        with pytest.raises(NotFoundError):
            await call(own_id)
    assert await refusal(bob.runs.wait(None, own_id, input=says("Hi."))) == 404
    assert await theirs.count() == len(AGENTS)
    await theirs.create("nested", assistant_id=own_id)
    await theirs.delete(own_id)
    assert len(await ann.assistants.get_versions(own_id)) == 1


async def test_an_assistant_with_a_secret_or_a_bad_config_is_not_stored(ann):
    for fields in (
        {"context": {"search": {"api_key": "q8Zr41LmXw0pT7vB"}}},
        {"description": f"Use {KEY}."},
        {"config": {"recursion_limit": 0}},
        {"config": {"configurable": {"town": "Oslo"}}, "context": {"town": "Rome"}},
    ):
        assert await refusal(ann.assistants.create("tooled", **fields)) == 422
    assert await refusal(ann.assistants.create("tooled", context={"text": "x " * 40_000})) == 413
    assert await ann.assistants.count() == len(AGENTS)


@pytest.mark.parametrize("graph", ["tooled", "nested"])
async def test_the_code_gets_the_assistant_under_the_run_under_the_user(ann, name, graph):
    made = await ann.assistants.create(graph, context={"town": "Oslo", "plan": "a"}, metadata={"team": "red"})
    own_id = made["assistant_id"]
    thread = await new_thread(ann)
    forged = dict.fromkeys(
        ("plan", "thread_id", "run_id", "assistant_id", "user_id", "langgraph_auth_user"), "x"
    )
    values = await ann.runs.wait(
        thread, own_id, input=says("A"), context=forged, metadata={"ls_model_name": "x"}
    )
    [run] = await ann.runs.list(thread)
    ids = {"assistant_id": own_id, "graph_id": graph}
    assert reported(values) == {
        "town": "Oslo",
        "plan": "free",
        "context": ["Oslo", "free"],
        "team": "red",
        "model": None,
        "thread_id": thread,
        "run_id": run["run_id"],
        **ids,
        "user_id": name,
        "user": [name, name],
        "item": None,
    }
    if graph == "tooled":
        assert (await ann.store.get_item(["greetings"], "last"))["value"] == {"town": "Oslo"}
    assert (run["assistant_id"], run["metadata"]) == (own_id, {"team": "red", "ls_model_name": "x", **ids})
    assert (await ann.threads.get(thread))["metadata"] == ids

    config = {"configurable": {"town": "Rome"}}
    values = await ann.runs.wait(thread, own_id, input=says("B"), config=config, metadata={"team": "blue"})
    assert (reported(values)["context"], reported(values)["team"]) == (["Rome", "free"], "blue")
    values = await ann.runs.wait(thread, graph, input=says("C"))
    assert reported(values)["context"] == ["nowhere", "free"]
    assert [text for text in texts(values) if len(text) == 1] == ["A", "B", "C"]
    assert await refusal(ann.runs.wait(thread, "factory", input=says("D"))) == 409


async def test_an_assistants_threads_can_be_deleted_with_it(ann):
    own_id = (await ann.assistants.create("tooled", {"recursion_limit": 1}))["assistant_id"]
    used, other = [await new_thread(ann) for _ in range(2)]
    with pytest.raises(Exception, match="GraphRecursionError"):
        await ann.runs.wait(used, own_id, input=says("Hi."))
    await ann.assistants.delete(own_id, delete_threads=True)
    assert [each["thread_id"] for each in await ann.threads.search()] == [other]
    assert await refusal(ann.assistants.get(own_id)) == 404


async def test_a_config_agent_has_the_schemas_and_nodes_that_it_is_compiled_with(ann):
    schemas = await ann.assistants.get_schemas("keeper")
    assert {"messages", "todos"} <= schemas["state_schema"]["properties"].keys()
    assert "messages" in schemas["input_schema"]["properties"]
    assert "messages" in schemas["output_schema"]["properties"]
    nodes = [node["id"] for node in (await ann.assistants.get_graph("tooled"))["nodes"]]
    assert {"__start__", "model", "tools"} <= set(nodes)
    assert any("greet" in node for node in nodes)


async def test_a_graph_is_drawn_to_the_depth_that_is_asked_for(ann):
    remote = RemoteGraph("nested", client=ann)
    for xray, node in ((False, "outer"), (1, "outer:inner"), (True, "outer:inner:report")):
        assert set((await remote.aget_graph(xray=xray)).nodes) == {"__start__", node, "__end__"}
    assert list(await ann.assistants.get_subgraphs("nested")) == ["outer"]
    assert list(await ann.assistants.get_subgraphs("nested", recurse=True)) == ["outer", "outer|inner"]
    [inner] = (await ann.assistants.get_subgraphs("nested", "outer|inner")).values()
    assert inner["context_schema"]["properties"]["town"]["default"] == "nowhere"


async def test_a_graphs_function_is_drawn_for_the_assistants_settings(ann):
    own_id = (await ann.assistants.create("factory"))["assistant_id"]
    for town in ("Oslo", "Rome"):
        await ann.assistants.update(own_id, context={"town": town})
        assert town in (await RemoteGraph(own_id, client=ann).aget_graph()).nodes


@pytest.mark.slow
async def test_an_edit_to_a_graph_shows_in_its_schemas(tmp_path):
    async def has_field(name):
        return name in (await client.assistants.get_schemas("nested"))["context_schema"]["properties"]

    (tmp_path / "own.py").write_text(CODE)
    with Server(tmp_path, [AGENTS[1]]) as server:
        async with server.client() as client, asyncio.timeout(30):
            assert await has_field("town")
            (tmp_path / "own.py").write_text(CODE.replace("    town: str", "    village: str"))
            while not await has_field("village"):
                await asyncio.sleep(0.1)


async def test_a_client_and_every_agent_share_the_users_items(ann, bob):
    await ann.store.put_item(["notes"], "from-client", {"key": KEY})
    for graph in ("tooled", "nested"):
        assert reported(await ann.runs.wait(None, graph, input=says("Hi.")))["item"] == {"key": "[redacted]"}
        assert (await ann.store.get_item(["notes"], "from-agent"))["value"] == {"by": graph}
    found = (await ann.store.search_items(["notes"]))["items"]
    assert [item["key"] for item in found] == ["from-agent", "from-client"]
    assert await ann.store.search_items([], filter={"by": "tooled"}) == {"items": []}
    assert await bob.store.get_item(["notes"], "from-client") is None
    assert await bob.store.search_items([]) == {"items": []}
    assert await bob.store.list_namespaces() == {"namespaces": []}
    await bob.store.delete_item(["notes"], "from-client")
    await ann.store.delete_item(["notes"], "from-agent")
    assert [item["key"] for item in (await ann.store.search_items(["notes"]))["items"]] == ["from-client"]

    await ann.store.put_item(NOTES, "/tea.md", {"content": "Oolong."})
    assert "Oolong." in texts(await ann.runs.wait(None, "keeper", input=says("Hi.")))[2]
    assert "Oolong." not in texts(await bob.runs.wait(None, "keeper", input=says("Hi.")))[2]


async def test_items_are_filtered_paged_and_listed(ann):
    store = ann.store
    for number, namespace in enumerate((["a"], ["a", "b"], ["a", "b", "c"], ["ab", "b"])):
        await store.put_item(namespace, f"k{number}", {"n": number}, index=["n"])
    found = await store.search_items(["a"], filter={"n": {"$gte": 1}}, offset=1, query="anything")
    assert [(item["key"], item["score"]) for item in found["items"]] == [("k1", None)]
    assert (await store.list_namespaces(suffix=["b"]))["namespaces"] == [["a", "b"], ["ab", "b"]]
    assert (await store.list_namespaces(["*", "b"], max_depth=1, offset=1))["namespaces"] == [["ab"]]
    assert await refusal(store.search_items(["none"], filter={"n": {"$in": [1]}})) == 422
    for namespace, key in (([], "k"), ([""], "k"), (["langgraph"], "k"), (["a"], KEY)):
        assert await refusal(store.put_item(namespace, key, {})) == 422


async def test_a_page_of_large_items_comes_whole(ann):
    value = {"text": "x " * 400_000}
    for key in "abc":
        await ann.store.put_item(["large"], key, value)
    found = (await ann.store.search_items(["large"]))["items"]
    assert [(item["key"], item["value"] == value) for item in found] == [(key, True) for key in "cba"]


async def test_an_item_expires_after_its_ttl(ann):
    await ann.store.put_item(["a"], "brief", {}, ttl=1e-9)
    await ann.store.put_item(["a"], "lasting", {}, ttl=60)
    assert await ann.store.get_item(["a"], "brief", refresh_ttl=True) is None
    assert [item["key"] for item in (await ann.store.search_items(["a"]))["items"]] == ["lasting"]
