"""What many stored threads cost a server that is not running any of them."""

import json
import random
import shutil
import time
from contextlib import closing
from statistics import median

from benchmarks.server import servers
from benchmarks.server.turns import Conversation, warm_up
from deephost.frontends.server.settings import Limits
from deephost.frontends.server.state.records import Thread
from deephost.frontends.server.state.sqlite import SqliteTables, open_file
from deephost.store.record import id_for

_SAMPLES = 10


async def measure(folder, model_url, counts):
    """One thread has a real turn. The others are copies of it, as running each would take many minutes."""
    with servers.deephost(folder, model_url) as server:
        async with server.client() as client:
            await warm_up(client)
    (original,) = (folder / "artifacts").glob("runtime-*")
    figures, stored = {}, 1
    for count in counts:
        sample, stored = random.Random(0).sample(copy_threads(original, count - stored), _SAMPLES), count
        began = time.perf_counter()
        with servers.deephost(folder, model_url) as server:
            figures[f"{count:,} threads"] = {
                "start, s": time.perf_counter() - began,
                **await _use(server, sample),
            }
    return figures


def copy_threads(original, count):
    """Copy a runtime's folder for each of `count` new threads, while no server runs. Returns their ids."""
    artifacts, header = original.parent, json.loads((original / "runtime.json").read_text())
    metadata = dict.fromkeys(("graph_id", "assistant_id"), servers.AGENT)
    threads = [Thread(owner="", agent=servers.AGENT, metadata=metadata) for _ in range(count)]
    with closing(open_file(artifacts / "server")) as db, db:
        tables = SqliteTables(db, Limits())
        for thread in threads:
            tables.add_thread(thread)
            copy = shutil.copytree(original, artifacts / id_for(thread.runtime_name))
            own = {"name": thread.runtime_name, "labels": {"thread_id": thread.thread_id}}
            (copy / "runtime.json").write_text(json.dumps(header | own))
    return [thread.thread_id for thread in threads]


async def _median_ms(calls):
    times = []
    for call in calls:
        began = time.perf_counter()
        await call
        times.append(time.perf_counter() - began)
    return median(times) * 1000


async def _use(server, thread_ids):
    server.wait_until_quiet()
    figures = {"memory, MB": server.memory_mb(), "processes": len(server.processes())}
    async with server.client() as client:
        threads, wanted = client.threads, {"graph_id": servers.AGENT}
        return figures | {
            "list the newest 10, ms": await _median_ms(threads.search(metadata=wanted) for _ in thread_ids),
            "search in vain, ms": await _median_ms(threads.search(metadata={"a": 1}) for _ in thread_ids),
            "read one, ms": await _median_ms(map(threads.get_state, thread_ids)),
            "its next turn, ms": await _median_ms(Conversation(client, one, 1).turn() for one in thread_ids),
        }
