"""One measurement in one new process: python -m benchmarks.scenarios PACKAGE URL FOLDER SCENARIO [NUMBER...]

It is one program for every side: only the imported package changes. It prints JSON.
"""

import asyncio
import importlib
import json
import os
import shutil
import sys
import time
from contextlib import AsyncExitStack
from pathlib import Path

from benchmarks.probes import descendants, descriptors, parent_of, private_mb, rss_mb, size_mb

BEGAN = time.perf_counter()
PACKAGE, URL, FOLDER, SCENARIO, *NUMBERS = sys.argv[1:]
sdk = importlib.import_module(PACKAGE)
fabric = sdk.Fabric()


def config(workspace="workspace", **model):
    return sdk.FabricConfig.from_mapping(
        {
            "metadata": {"name": "bench"},
            "harness": {"adapter_id": "nvidia.fabric.langchain.deepagents"},
            "models": {"default": {"provider": "openai", "model": "bench", "base_url": URL, **model}},
            "environment": {"workspace": workspace},
            "runtime": {"artifacts": "artifacts"},
        }
    )


async def timed(turn):
    began = time.perf_counter()
    result = await turn
    assert result.status == "succeeded", result
    return time.perf_counter() - began


def one_run(text="Hello.", workspace="workspace"):
    return timed(fabric.run(config(workspace), base_dir=FOLDER, input=text))


async def runs(count):
    await one_run()
    return {"first": time.perf_counter() - BEGAN, "later": [await one_run() for _ in range(count)]}


async def conversation(turns):
    seconds, disk = [], {}
    async with await fabric.start_runtime(config(), base_dir=FOLDER) as runtime:
        for number in range(1, turns + 1):
            seconds.append(await timed(runtime.invoke(input=f"Please remember the number {number}.")))
            if number % 300 == 0:
                disk[number] = size_mb(Path(FOLDER, "artifacts"))
    return {"seconds": seconds, "disk_mb": disk}


async def long_conversation(turns):
    """A small window, so that nearly all of the history has been summarized."""
    small = config(context_window=8000)

    def invoke(runtime, number):
        return runtime.invoke(input=" ".join(f"word{(number + index) % 997}" for index in range(60)))

    async def start(**opening):
        began = time.perf_counter()
        async with await fabric.start_runtime(small, base_dir=FOLDER, **opening) as runtime:
            started = time.perf_counter() - began
            return started, started + await timed(invoke(runtime, 0))

    async def talk(runtime, count):
        for number in range(count):
            result = await invoke(runtime, number)
            assert result.status == "succeeded", result
        return result.metadata["host_pid"]

    async with (
        await fabric.start_runtime(small, base_dir=FOLDER) as old,
        await fabric.start_runtime(small, base_dir=FOLDER) as young,
    ):
        # The 100 turns around each mark span several summaries. The two alternate, to meet the same machine.
        hosts = {"old": await talk(old, turns - 50), "young": await talk(young, 50)}
        seconds = {"old": [], "young": []}
        for number in range(100):
            seconds["old"].append(await timed(invoke(old, number)))
            seconds["young"].append(await timed(invoke(young, number)))
        memory = {name: private_mb(pid) for name, pid in hosts.items()}
    starts = {"new": [], "resumed": []}
    for _ in range(15):
        starts["new"].append(await start())
        starts["resumed"].append(await start(resume=old.runtime_id))
    disk = size_mb(Path(FOLDER, "artifacts", old.runtime_id))
    return {"seconds": seconds, "host_mb": memory, "starts": starts, "disk_mb": disk}


def graph_config():
    os.environ["MODEL_URL"] = URL
    shutil.copy(Path(__file__).with_name("own_graph.py"), FOLDER)
    return {
        "extensions": {"graph": "./own_graph.py:graph"},
        "environment": {"workspace": "workspace"},
        "runtime": {"artifacts": "artifacts"},
    }


async def graph_turns(conversations):
    """Ten turns each of one graph in a host and in this process, which take turns."""
    hosted = graph_config()
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    from benchmarks.own_graph import graph

    seconds = {"hosted": [], "bare": []}
    for number in range(conversations):
        async with (
            await fabric.start_runtime(hosted, base_dir=FOLDER) as runtime,
            AsyncSqliteSaver.from_conn_string(f"{FOLDER}/{number}.sqlite") as saver,
        ):
            bare = graph.copy({"checkpointer": saver})
            await asyncio.sleep(1)  # The template forks its next spare.
            for _ in range(10):
                seconds["hosted"].append(await timed(runtime.invoke(input="Hello.")))
                began = time.perf_counter()
                await bare.ainvoke({"messages": [("user", "Hello.")]}, {"configurable": {"thread_id": "1"}})
                seconds["bare"].append(time.perf_counter() - began)
    return seconds


async def starts(of_graph, count):
    """The seconds that each of a process's first starts takes, with a pause before it."""
    agent = graph_config() if of_graph else config()
    seconds = []
    for _ in range(count):
        await asyncio.sleep(0.3)
        began = time.perf_counter()
        async with await fabric.start_runtime(agent, base_dir=FOLDER):
            seconds.append(time.perf_counter() - began)
    return seconds


async def open_at_once(count):
    """The private memory of each idle host."""
    await one_run()
    async with AsyncExitStack() as stack:
        began = time.perf_counter()
        runtimes = await asyncio.gather(
            *(fabric.start_runtime(config(), base_dir=FOLDER) for _ in range(count))
        )
        started = time.perf_counter()
        for runtime in runtimes:
            await stack.enter_async_context(runtime)
        results = await asyncio.gather(*(runtime.invoke(input="Hello.") for runtime in runtimes))
        answered = time.perf_counter()
        assert all(result.status == "succeeded" for result in results)
        hosts = [result.metadata["host_pid"] for result in results]
        memory = [private_mb(pid) for pid in hosts]
        keepers = [private_mb(parent_of(pid)) if PACKAGE == "deephost" else 0 for pid in hosts]
    return {
        "host_mb": memory,
        "with_keeper_mb": [host + keeper for host, keeper in zip(memory, keepers, strict=True)],
        "start_seconds": started - began,
        "answer_seconds": answered - started,
    }


def footprint():
    """Of the caller and of the template, which is its one child."""
    template = next(pid for pid in descendants() if parent_of(pid) == os.getpid())
    pids = {"caller": os.getpid(), "template": template}
    return {name: {"rss_mb": rss_mb(pid), "descriptors": descriptors(pid)} for name, pid in pids.items()}


async def processes_left():
    await asyncio.sleep(0.5)
    return len(descendants()) - 3  # The template, and its spare keeper and host, stay for the next run.


async def cycles(count):
    samples = {}
    for number in range(1, count + 1):
        await one_run()
        if number in (count // 20, count // 2, count):
            samples[number] = footprint()
    return {"after": samples, "processes_left": await processes_left()}


async def batch_by_hand(count, concurrency):
    """What a user of NeMo Fabric writes: a copy of the workspace and a run for each task."""
    slots = asyncio.Semaphore(concurrency)

    async def task(number):
        async with slots:
            shutil.copytree(Path(FOLDER, "workspace"), Path(FOLDER, f"copy-{number}"))
            await one_run(f"task {number}", f"copy-{number}")
            assert Path(FOLDER, f"copy-{number}", "output.txt").exists()

    began = time.perf_counter()
    await asyncio.gather(*map(task, range(count)))
    return {"tasks_per_second": count / (time.perf_counter() - began)}


async def batch(count, concurrency):
    tasks = [{"id": str(number), "input": f"task {number}"} for number in range(count)]
    began, finished, samples = time.perf_counter(), 0, {}
    async for result in fabric.batch(config(), tasks, base_dir=FOLDER, concurrency=concurrency):
        assert [call.status for call in result.output.calls if call.kind == "tool"] == ["succeeded"] * 3, (
            result
        )
        if (finished := finished + 1) in (count // 10, count // 2, count):
            samples[finished] = footprint()
    rate = finished / (time.perf_counter() - began)
    return {"tasks_per_second": rate, "after": samples, "processes_left": await processes_left()}


print(json.dumps(asyncio.run(globals()[SCENARIO](*map(int, NUMBERS)))))
