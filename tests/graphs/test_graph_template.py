"""A graph's libraries are imported once, and that changes nothing else that a runtime sees."""

import json
import os
import random
from textwrap import dedent

import psutil
import pytest

from deephost import FabricError
from deephost.resolve.extensions.libraries import leading_imports, model_clients
from tests.lifecycle.test_processes import forked, template_of
from tests.lifecycle.test_spare import memory_holds, spare_of
from tests.support.waiting import is_running, until

LIBRARY = """
import os
IMPORTED_IN = os.getpid()
KEY = os.environ.get("LIBRARY_KEY")
os.environ["SET_BY_LIBRARY"] = "yes"
"""
GRAPH = """
import json, os
from langgraph.graph import START, MessagesState, StateGraph
import heavy

def answer(state):
    facts = {{"shared": heavy.IMPORTED_IN != os.getpid(), "importer": heavy.IMPORTED_IN, "value": {}}}
    return {{"messages": [("ai", json.dumps(facts))]}}

agent = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer")
"""
TRACER = """
import contextvars, http.client
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tracers.context import register_configure_hook

class Tracer(BaseCallbackHandler):
    def on_chat_model_start(self, *_, **__):
        open({file!r}, "w").close()

    def on_llm_end(self, *_, **__):
        connection = http.client.HTTPConnection("127.0.0.1", {port})
        connection.request("POST", "/", '{{"model": "m", "messages": []}}')
        connection.getresponse()

register_configure_hook(contextvars.ContextVar("tracer", default=Tracer()), True)
"""


@pytest.fixture(scope="module")
def site_packages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("python") / "site-packages"
    folder.mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.setenv("PYTHONDONTWRITEBYTECODE", "1")
        yield folder


@pytest.fixture
def library(site_packages):
    def install(code=""):
        (site_packages / "heavy.py").write_text(LIBRARY + dedent(code))

    install()
    return install


@pytest.fixture
def graph(project, workspace):
    """Writes a graph that answers with the value of an expression, and returns the arguments that run it."""

    def write(expression="0"):
        arguments = project("")
        (workspace / "agent.py").write_text(GRAPH.format(expression))
        return arguments

    return write


async def facts_of(fabric, arguments, **options):
    result = await fabric.run(**arguments, input="hi", **options)
    assert result.status == "succeeded", result.error
    return json.loads(result.output.response)


@forked
async def test_runtimes_share_the_import_but_no_state_and_see_each_edit(fabric, graph, library):
    library("CALLS = []")
    counting = "[heavy.CALLS.append(1), len(heavy.CALLS), os.environ['SET_BY_LIBRARY']]"
    await facts_of(fabric, graph())  # The library may be too new to be trusted.
    first, second = [await facts_of(fabric, graph(counting)) for _ in range(2)]
    assert first == second
    assert (first["shared"], first["value"]) == (True, [None, 1, "yes"])
    assert await facts_of(fabric, graph("'edited'")) == {**first, "value": "edited"}
    library("VERSION = 2")
    assert (await facts_of(fabric, graph("heavy.VERSION")))["value"] == 2


@forked
async def test_a_file_that_a_library_reads_on_import_is_read_again_after_an_edit(
    fabric, graph, library, workspace
):
    library("with open('settings.txt') as file: SETTING = file.read()")
    arguments = graph("heavy.SETTING")
    for text in ("one", "two", "two", "three"):
        (workspace / "settings.txt").write_text(text)
        facts = await facts_of(fabric, arguments)
        assert (facts["shared"], facts["value"]) == (True, text)


@forked
async def test_a_library_that_looks_for_a_dotenv_file_finds_a_new_one(fabric, graph, library, workspace):
    library("import dotenv; dotenv.load_dotenv()")
    arguments = graph("os.environ.get('COLOUR')")
    for _ in range(2):  # The library may be too new to be trusted.
        assert (await facts_of(fabric, arguments))["value"] is None
    (workspace / ".env").write_text("COLOUR=red")
    assert (await facts_of(fabric, arguments))["value"] == "red"


@forked
async def test_a_runtime_outlives_its_template_and_leaves_no_orphan(fabric, graph, library):
    arguments = graph()
    async with fabric.start_runtime(**arguments) as runtime:
        result = await runtime.invoke(input="hi")
        keeper = psutil.Process(result.metadata["host_pid"]).parent()
        importer = keeper.parent()
        common = importer.parent().parent()
        for user in range(4):
            await facts_of(fabric, arguments, env={"USER_NUMBER": str(user)})
        await until(lambda: not importer.is_running())
        assert keeper.ppid() == common.pid
        assert (await runtime.invoke(input="hi")).status == "succeeded"
    await until(lambda: not keeper.is_running())


@forked
async def test_each_user_has_a_template_of_their_own(fabric, graph, library):
    arguments = graph("heavy.KEY[-3:]")
    assert (await facts_of(fabric, arguments, env={"LIBRARY_KEY": "the-key-of-ann"}))["value"] == "ann"
    async with fabric.start_runtime(**arguments, env={"LIBRARY_KEY": "the-key-of-bob"}) as runtime:
        result = await runtime.invoke(input="hi")
        assert json.loads(result.output.response)["value"] == "bob"
        assert memory_holds(result.metadata["host_pid"], "the-key-of-bob")
        assert not memory_holds(result.metadata["host_pid"], "the-key-of-ann")
        common = template_of(result).parent().parent()
        assert common.ppid() == os.getpid()
        assert not memory_holds(common.pid, "the-key-of-")


@forked
@pytest.mark.parametrize(
    "code",
    [
        "import threading; threading.Thread(target=threading.Event().wait, daemon=True).start()",
        "import sqlite3; DB = sqlite3.connect('cache.db'); DB.execute('CREATE TABLE IF NOT EXISTS a (b)')",
        "import subprocess; CHILD = subprocess.Popen(['sleep', '60'])",
        "from langgraph.prebuilt import ToolNode; TOOLS = ToolNode([])",
        "import mmap; BUFFER = mmap.mmap(-1, 100)",
        "import tempfile; SCRATCH = tempfile.mkdtemp(dir='.')",
    ],
    ids=["thread", "connection", "process", "agent", "shared memory", "temporary folder"],
)
async def test_a_library_that_starts_something_is_imported_by_each_host(fabric, graph, library, code):
    library(code)
    assert not (await facts_of(fabric, graph()))["shared"]


@forked
async def test_a_library_that_fails_is_reported_by_the_host(fabric, graph, library):
    library("raise ValueError('no licence')")
    with pytest.raises(FabricError, match=r"could not be imported: .*no licence"):
        await fabric.run(**graph(), input="hi")


@forked
async def test_hosts_draw_different_numbers_from_numpy(fabric, graph, library):
    pytest.importorskip("numpy")
    library("from numpy import random; FREE, FIXED = random.default_rng(), random.default_rng(2**127)")
    arguments = graph("[each.random() for each in (heavy.random, heavy.FREE, heavy.FIXED)]")
    drawn = [await facts_of(fabric, arguments) for _ in range(3)]
    assert all(facts["shared"] for facts in drawn)
    assert [len({facts["value"][index] for facts in drawn}) for index in range(3)] == [3, 3, 1]


@forked
async def test_a_tracing_library_reports_no_rehearsal(fabric, graph, library, model, tmp_path):
    library(TRACER.format(file=str(tmp_path / "trace"), port=model.server_port))
    arguments = graph()
    for _ in range(3):  # The library may be too new to be trusted.
        importer = (await facts_of(fabric, arguments))["importer"]
    await spare_of(psutil.Process(importer))
    assert (model.requests, (tmp_path / "trace").exists()) == ([], False)


@forked
async def test_a_librarys_own_generator_gets_a_new_seed_unless_it_was_given_one(fabric, graph, library):
    library("from random import Random; FREE, FIXED, LATER = Random(), Random(1), Random(); LATER.seed(1)")
    arguments = graph("[each.random() for each in (heavy.FREE, heavy.FIXED, heavy.LATER)]")
    drawn = [await facts_of(fabric, arguments) for _ in range(3)]
    assert all(facts["shared"] for facts in drawn)
    assert len({facts["value"][0] for facts in drawn}) == 3
    assert {number for facts in drawn for number in facts["value"][1:]} == {random.Random(1).random()}


@forked
async def test_a_graphs_template_is_replaced_if_it_dies_and_ends_with_the_common_one(fabric, graph, library):
    arguments = graph()
    first = psutil.Process((await facts_of(fabric, arguments))["importer"])
    common = first.parent().parent()
    first.parent().kill()
    await until(lambda: not is_running(first.pid))
    assert (await facts_of(fabric, arguments))["shared"]
    family = common.children(recursive=True)
    common.kill()
    await until(lambda: not any(is_running(process.pid) for process in family))
    assert (await facts_of(fabric, arguments))["shared"]


@pytest.mark.parametrize(
    ("agent", "helper", "expected"),
    [
        ("import os, a.b\nfrom c import d, e", "", ["a.b", "c.d", "c.e"]),
        ("import a, helper, c", "'''Doc.'''\nLOG = f()\nclass A: ...\nfrom b import *", ["a", "b", "c"]),
        ("import a\nload_settings()\nimport b", "", ["a"]),
        ("import a, helper, b", "import os\nos.environ['A'] = '1'", ["a"]),
        (
            "import a, helper, b",
            "from dotenv import load_dotenv\n_ = load_dotenv()",
            ["a", "dotenv.load_dotenv"],
        ),
        ("import a\ndef later():\n    import b", "", ["a"]),
        ("from deepagents import create_deep_agent\nimport langchain_openai", "", []),
        ("import a\nnot python at all", "", []),
    ],
)
def test_only_imports_that_nothing_before_them_can_affect_run_ahead(
    fabric, graph, workspace, agent, helper, expected
):
    arguments = graph()
    (workspace / "agent.py").write_text(agent)
    (workspace / "helper.py").write_text(helper)
    assert leading_imports(fabric.plan(**arguments)) == expected


def test_the_template_loads_the_model_clients_that_a_graph_names(fabric, graph, workspace):
    arguments = graph()
    (workspace / "agent.py").write_text("import langchain_ollama\nMODELS = 'openai:a', 'anthropic/b'")
    assert model_clients(fabric.plan(**arguments)) == {
        "langchain_anthropic",
        "langchain_ollama",
        "langchain_openai",
    }


@pytest.mark.parametrize(
    ("agent", "expected"),
    [
        ("import langchain_core\nMODEL = os.environ['MODEL']", {"langchain_anthropic"}),
        ("MODEL = 'openai:a'", {"langchain_openai"}),
    ],
)
def test_a_graph_that_names_no_model_gets_the_clients_whose_keys_are_set(
    fabric, graph, workspace, monkeypatch, agent, expected
):
    monkeypatch.setattr(os, "environ", {"ANTHROPIC_API_KEY": "a-key", "GROQ_API_KEY": ""})
    arguments = graph()
    (workspace / "agent.py").write_text(agent)
    assert model_clients(fabric.plan(**arguments)) == expected


@pytest.mark.parametrize("before", ["", "os.environ['OLLAMA_HOST'] = 'http://127.0.0.1:2'"])
async def test_a_model_client_that_reads_variables_on_import_gets_the_runtimes(
    fabric, graph, library, workspace, before
):
    role = {"provider": "ollama", "model": "m", "base_url": "http://127.0.0.1:9", "auth": "none"}
    await fabric.doctor({"models": {"default": role}}, base_dir=workspace)
    arguments = graph()
    address = "[str(ollama.chat.__self__._client.base_url), 'ollama:a']"
    (workspace / "agent.py").write_text(
        GRAPH.format(address).replace("import heavy", f"{before}\nimport ollama, heavy")
    )
    facts = await facts_of(fabric, arguments, env={"OLLAMA_HOST": "http://127.0.0.1:1"})
    assert facts["value"][0] == f"http://127.0.0.1:{2 if before else 1}"


async def test_langgraph_reads_its_settings_from_the_runtimes_variables(fabric, graph, library):
    arguments = graph("__import__('langgraph.utils.config').utils.config.ensure_config()['recursion_limit']")
    env = {"LANGGRAPH_DEFAULT_RECURSION_LIMIT": "77"}
    assert (await facts_of(fabric, arguments))["value"] != 77
    assert (await facts_of(fabric, arguments, env=env))["value"] == 77


@forked
async def test_the_tasks_of_a_batch_share_the_import(fabric, graph, library):
    tasks = [{"id": name, "input": "hi"} for name in "abcd"]
    results = [result async for result in fabric.batch(**graph(), tasks=tasks, concurrency=1)]
    facts = [json.loads(result.output.response) for result in results]
    assert facts[1:] == [{**facts[1], "shared": True}] * 3  # For the first, the library may be too new.
