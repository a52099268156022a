"""What the largest lists cost the server: its added memory, and how long other requests wait meanwhile."""

import argparse
import asyncio
import tempfile
import time
from pathlib import Path

import httpx
import psutil

from benchmarks.server.at_rest import copy_threads
from deephost.frontends.server.settings import Limits
from tests.server.support import Server, new_thread, says, scripted

_TEXT = "word " * 10_000


async def download(http, method, path, body):
    async with http.stream(method, path, json=body) as response:
        response.raise_for_status()
        return sum([len(chunk) async for chunk in response.aiter_raw()])


async def measure(server, name, method, path, body=None, clients=1):
    process = psutil.Process(server.process.pid)
    before = peak = process.memory_info().rss
    longest = 0
    started = time.monotonic()
    async with httpx.AsyncClient(base_url=server.url, timeout=None, trust_env=False) as http:
        downloads = asyncio.gather(*(download(http, method, path, body) for _ in range(clients)))
        while not downloads.done():
            asked = time.monotonic()
            (await http.post("/threads/count", json={})).raise_for_status()
            longest = max(longest, time.monotonic() - asked)
            peak = max(peak, process.memory_info().rss)
            await asyncio.sleep(0.02)
        sent = sum(await downloads)
    print(
        f"{name}, {clients} at once: {sent / 1e6:,.1f} MB in {time.monotonic() - started:.1f} s, "
        f"{(peak - before) / 1e6:.0f} MB added, others waited at most {longest * 1000:.0f} ms",
        flush=True,
    )


async def make_small_thread(server):
    async with server.client() as client:
        await client.runs.wait(await new_thread(client), "agent", input=says(_TEXT * 2))


async def make_large_thread(client, turns, files):
    """Make a thread of 10 MB. Its last tenth of turns has the text, as such turns are slow to run."""
    thread = await new_thread(client)
    long_turns = max(turns // 10, 1)
    for text in ["Hi."] * (turns - long_turns) + ["word " * (2_000_000 // long_turns)] * long_turns:
        async for _ in client.runs.stream(thread, "agent", input=says(text), stream_mode="custom"):
            pass
    await client.threads.update_state(thread, {"files": {f"/{number}.txt": "x" for number in range(files)}})
    return thread


async def make_records(client, count):
    for number in range(count):
        await client.store.put_item(["notes", str(number)], "note", {"text": _TEXT})
        await client.assistants.create("agent", context={"text": _TEXT})
    for _ in range(Limits.crons_per_user):
        await client.crons.create("agent", schedule="0 0 29 2 *", input=says(_TEXT))


async def main(folder, arguments):
    configs = [scripted("agent", ["Done."], runtime={"artifacts": "artifacts"})]
    started = time.monotonic()
    with Server(folder, configs) as server:
        await make_small_thread(server)
    (original,) = (folder / "artifacts").glob("runtime-*")
    copy_threads(original, arguments.items - 2)
    with Server(folder, configs) as server:
        async with server.client() as client:
            thread, _ = await asyncio.gather(
                make_large_thread(client, arguments.turns, arguments.items),
                make_records(client, arguments.items),
            )
    print(f"Set up in {time.monotonic() - started:.0f} s.", flush=True)
    with Server(folder, configs) as server:  # A new process has no freed memory to use again.
        path = f"/threads/{thread}"
        page = {"limit": 1000}
        await measure(server, "history", "POST", f"{path}/history", page)
        await measure(server, "history", "POST", f"{path}/history", page, arguments.clients)
        await measure(server, "state", "GET", f"{path}/state", clients=arguments.clients)
        await measure(server, "threads", "POST", "/threads/search", page)
        wanted = {"values": {"messages": [{"content": "Done."}]}}
        await measure(server, "threads by values", "POST", "/threads/search", page | wanted)
        await measure(server, "runs", "GET", f"{path}/runs?limit=1000")
        await measure(server, "files", "GET", f"{path}/files")
        await measure(server, "items", "POST", "/store/items/search", page)
        await measure(server, "namespaces", "POST", "/store/namespaces", page)
        await measure(server, "assistants", "POST", "/assistants/search", page)
        await measure(server, "crons", "POST", "/runs/crons/search", page)


parser = argparse.ArgumentParser(prog="python -m benchmarks.server.lists", description=__doc__)
parser.add_argument("--turns", type=int, default=500, help="each has two states")
parser.add_argument("--items", type=int, default=1000, help="threads, files, stored items and assistants")
parser.add_argument("--clients", type=int, default=8)
with tempfile.TemporaryDirectory() as scratch:
    asyncio.run(main(Path(scratch), parser.parse_args()))
