"""Memory across conversations: the store that tools get, and `/memories/`."""

import asyncio
import json

import pytest

from deephost.store import items_for
from deephost.types.items import MEMORY_NAMESPACE, Put, Search
from tests.environments.support import using_provider
from tests.support.configs import KEY, deepagents, tool_results
from tests.support.model_server import call
from tests.support.waiting import until

NOTES = "/memories/AGENTS.md"
TOOLS = '''
import pathlib, time
from langchain.tools import ToolRuntime, tool
from langgraph.config import get_store

@tool
def keep(key: str, runtime: ToolRuntime, variable: str = "") -> str:
    """Sync code on a thread."""
    import os
    runtime.store.put(("notes",), key, {"text": os.environ.get(variable, "plain")})
    return "kept"

@tool
async def recall(runtime: ToolRuntime) -> str:
    """Async code, which uses the sync methods too."""
    large = {"text": "x" * 1_000_000}
    runtime.store.put(("large",), "it", large)
    assert runtime.store.get(("large",), "it").value == large
    await get_store().adelete(("large",), "it")
    return str([(item.key, item.value["text"]) for item in await runtime.store.asearch(())])

@tool
def count(runtime: ToolRuntime, pause: str = "") -> str:
    """Reads, perhaps waits for a file to go, and writes."""
    item = runtime.store.get(("counts",), "n")
    if pause:
        pathlib.Path(pause).touch()
        while pathlib.Path(pause).exists():
            time.sleep(0.02)
    runtime.store.put(("counts",), "n", {"n": (item.value["n"] if item else 0) + 1})
    return "counted"
'''


@pytest.fixture
def with_tools(config, tmp_path):
    (tmp_path / "store_tools.py").write_text(TOOLS)
    config["extensions"] = {"tools": [f"store_tools:{name}" for name in ("keep", "recall", "count")]}
    return {"config": config, "base_dir": tmp_path}


@pytest.fixture
def provider(request, tmp_path):
    with using_provider(request.param, tmp_path):
        yield request.param


async def results_of(runtime, model, *calls):
    model.will(*calls, "Done.")
    result = await runtime.invoke(input="go")
    assert result.status == "succeeded", result.error
    return tool_results(result)[-sum(len(each) if isinstance(each, list) else 1 for each in calls) :]


def stored(fabric, config, user):
    [found] = items_for(fabric.plan(config)).batch(user, [Search()])
    return {item.key: item.value for item in found.items}


def write(path, content):
    return call("write_file", file_path=path, content=content)


def edit(old, new):
    return call("edit_file", file_path=NOTES, old_string=old, new_string=new)


async def test_tools_get_their_users_store_without_secrets(fabric, with_tools, model, tmp_path):
    async with fabric.start_runtime(**with_tools, user="ann") as first:
        await first.invoke(input="hello")
        assert not (tmp_path / "artifacts" / "memory.sqlite").exists()
        await results_of(
            first, model, call("keep", key="a"), call("keep", key="b", variable="TEST_MODEL_KEY")
        )
    async with fabric.start_runtime(**with_tools, fork=first.runtime_id) as fork:
        assert await results_of(fork, model, call("recall")) == ["[('b', '[redacted]'), ('a', 'plain')]"]
    assert KEY not in json.dumps(stored(fabric, with_tools["config"] | {"extensions": {}}, "ann"))
    model.will(call("recall"), "Done.")
    assert tool_results(await fabric.run(**with_tools, user="bob", input="go")) == ["[]"]


async def test_a_put_that_would_undo_another_runtimes_fails(fabric, with_tools, model, tmp_path):
    pause = tmp_path / "pause"
    async with (
        fabric.start_runtime(**with_tools, user="ann") as slow,
        fabric.start_runtime(**with_tools, user="ann") as quick,
    ):
        model.will(call("count", pause=str(pause)))
        paused = asyncio.create_task(slow.invoke(input="go"))
        await until(pause.exists)
        await results_of(quick, model, call("count"))
        pause.unlink()
        assert "Another runtime changed the item" in tool_results(await paused)[0]
        assert await results_of(slow, model, call("count")) == ["counted"]
    assert stored(fabric, with_tools["config"] | {"extensions": {}}, "ann") == {"n": {"n": 2}}


async def test_the_notes_are_in_their_users_prompt_and_not_in_the_thread(fabric, config, model, workspace):
    config["harness"] = deepagents(user_memory=True)
    async with fabric.start_runtime(config, user="ann") as runtime:
        await results_of(runtime, model, write(NOTES, "Likes oolong."))
    later = await fabric.run(config, user="ann", input="hello")
    assert "Likes oolong." in model.requests[-1].system
    transcript = await fabric.read_runtime(config, later.runtime_id)
    assert "oolong" not in transcript.model_dump_json()
    prompts = "".join(map(transcript.recording.text, transcript.recording.texts))
    assert "<user_memory>" in prompts and "oolong" not in prompts
    await fabric.run(config, input="hello")
    assert "oolong" not in model.requests[-1].system
    assert list(workspace.iterdir()) == []


async def test_two_runtimes_lose_none_of_each_others_notes(fabric, config, model):
    config["harness"] = deepagents(user_memory=True)
    read = call("read_file", file_path=NOTES)
    async with (
        fabric.start_runtime(config, user="ann") as one,
        fabric.start_runtime(config, user="ann") as two,
    ):
        await results_of(one, model, write(NOTES, "end"))
        assert "was not read" in (await results_of(two, model, write(NOTES, "mine")))[0]
        await results_of(two, model, edit("end", "two end"))
        assert "was not read" in (await results_of(two, model, write(NOTES, "mine")))[0]
        assert "has changed since it was read" in (await results_of(one, model, write(NOTES, "mine")))[0]

        def reply(request):
            name = request.inputs[-1]
            number = [message["role"] for message in reversed(request.messages)].index("user") // 2
            return edit("end", f"{name}{number} end") if number < 6 else "Done."

        model.otherwise = reply
        await asyncio.gather(one.invoke(input="a"), two.invoke(input="b"))
        words = stored(fabric, config, "ann")["/AGENTS.md"]["content"].split()
        assert set(words) == {"two", "end", *(f"{name}{number}" for name in "ab" for number in range(6))}
        await results_of(one, model, read, write(NOTES, "mine"))
    assert stored(fabric, config, "ann")["/AGENTS.md"]["content"] == "mine"


@pytest.mark.store("folder")
@pytest.mark.parametrize(
    "provider", ["local", "bubblewrap", pytest.param("b3os", marks=pytest.mark.slow)], indirect=True
)
async def test_every_file_tool_works_in_the_folder(fabric, config, model, provider, tmp_path):
    config["harness"] = deepagents(user_memory=True)
    config["environment"]["provider"] = provider
    odd = [
        Put(namespace=MEMORY_NAMESPACE, key=key, value={"content": "x"}) for key in ("/../../out", "", "/")
    ]
    items_for(fabric.plan(config)).batch(None, odd)
    async with fabric.start_runtime(config) as runtime:
        _, root, listed, globbed, found, large, _, missing = await results_of(
            runtime,
            model,
            write("/memories/trips/rome.md", "Went in 2024.\n"),
            call("ls", path="/"),
            call("ls", path="/memories"),
            call("glob", pattern="**/*.md", path="/memories/"),
            call("grep", pattern="20[0-9]+", path="/memories"),
            write("/memories/large.md", "x" * 300_000),
            call("delete", file_path="/memories/trips"),
            call("read_file", file_path="/memories/trips/rome.md"),
        )
    assert "/memories/" in root and listed == "['/memories/trips/']"
    assert "/memories/trips/rome.md" in globbed and "/memories/trips/rome.md" in found
    assert "at most 256 KiB" in large and "not found" in missing
    assert not list(tmp_path.rglob("out"))


@pytest.mark.store("folder")
async def test_path_permissions_hold_in_the_folder(fabric, config, model):
    rule = {"operations": ["write"], "paths": ["/memories/fixed/**"], "mode": "deny"}
    config["harness"] = deepagents(user_memory=True, permissions=[rule])
    async with fabric.start_runtime(config) as runtime:
        denied, _ = await results_of(runtime, model, write("/memories/fixed/a", "x"), write(NOTES, "y"))
    assert "permission denied" in denied and list(stored(fabric, config, None)) == ["/AGENTS.md"]


GRAPHS = """
from deepagents import create_deep_agent
from deepagents.backends import StoreBackend

def with_its_own_backend(model):
    return create_deep_agent(model, system_prompt="Help.", backend=StoreBackend(namespace=lambda _: ("files",)))

def with_ours(model, backend, middleware):
    return create_deep_agent(model, backend=backend, middleware=middleware)
"""


@pytest.mark.slow
@pytest.mark.parametrize("graph", ["with_its_own_backend", "with_ours"])
async def test_a_users_graph_has_the_store_and_the_folder(fabric, config, model, tmp_path, graph):
    (tmp_path / "graphs.py").write_text(GRAPHS)
    config["extensions"] = {"graph": f"{tmp_path}/graphs.py:{graph}"}
    config["harness"] = deepagents(user_memory=graph == "with_ours")
    read = call("read_file", file_path=NOTES)
    async with fabric.start_runtime(config, user="ann") as runtime:
        await results_of(runtime, model, write(NOTES, "Likes oolong."))
    async with fabric.start_runtime(config, user="ann") as runtime:
        if graph == "with_ours":
            assert "was not read" in (await results_of(runtime, model, write(NOTES, "mine")))[0]
            assert "Likes oolong." in model.requests[-1].system
        assert "Likes oolong." in (await results_of(runtime, model, read))[0]
