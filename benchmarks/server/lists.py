"""What the largest lists cost the server: its added memory, and how long other requests wait meanwhile."""

import argparse
import asyncio
import tempfile
import time
from pathlib import Path

import httpx
import psutil

from tests.server.support import Server, new_thread, says, scripted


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
        f"{name}, {clients} at once: {sent / 1e6:,.0f} MB in {time.monotonic() - started:.1f} s, "
        f"{(peak - before) / 1e6:.0f} MB added, others waited at most {longest * 1000:.0f} ms",
        flush=True,
    )


async def fill(server, turns, copies):
    """Make a thread of 10 MB, and copies of one of 100 KB. Returns the former."""
    async with server.client() as client, server.http() as http:
        thread = await new_thread(client)
        for _ in range(turns):
            run = await client.runs.create(thread, "agent", input=says("word " * (2_000_000 // turns)))
            await client.runs.join(thread, run["run_id"])
        small = await new_thread(client, metadata={"kind": "small"})
        await client.runs.wait(small, "agent", input=says("word " * 20_000))
        for number in range(copies):
            await client.threads.copy(small)
            (await http.put(f"/threads/{thread}/files/{number}.txt", content=b"x")).raise_for_status()
    return thread


async def main(folder, arguments):
    configs = [scripted("agent", ["Done."])]
    with Server(folder, configs) as server:
        thread = await fill(server, arguments.turns, arguments.threads)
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


parser = argparse.ArgumentParser(prog="python -m benchmarks.server.lists", description=__doc__)
parser.add_argument("--turns", type=int, default=500, help="each has two states")
parser.add_argument("--threads", type=int, default=1000)
parser.add_argument("--clients", type=int, default=8)
with tempfile.TemporaryDirectory() as scratch:
    asyncio.run(main(Path(scratch), parser.parse_args()))
