"""Streamed turns through LangGraph's Python SDK, timed as its user sees them."""

import asyncio
import time
from contextlib import AsyncExitStack
from statistics import quantiles

from benchmarks.model_server import ANSWER
from benchmarks.server.servers import AGENT


class Conversation:
    def __init__(self, client, thread_id, turns=0):
        self._client, self._thread_id, self._turns = client, thread_id, turns

    @classmethod
    async def start(cls, client):
        return cls(client, (await client.threads.create())["thread_id"])

    async def turn(self):
        """Seconds until the stream ends. A turn counts only if its answer and its thread came whole."""
        self._turns += 1
        said = {"messages": [{"role": "user", "content": f"Please remember the number {self._turns}."}]}
        text, messages, began = "", [], time.perf_counter()
        modes = ["values", "messages-tuple"]
        async for part in self._client.runs.stream(self._thread_id, AGENT, input=said, stream_mode=modes):
            assert part.event != "error", part.data
            if part.event == "messages":
                text += part.data[0]["content"]
            elif part.event == "values":
                messages = part.data["messages"]
        seconds = time.perf_counter() - began
        assert (text, len(messages)) == (ANSWER, 2 * self._turns), (text, messages)
        return seconds


async def warm_up(client):
    """A server's very first turn loads libraries."""
    await (await Conversation.start(client)).turn()


def percentiles(seconds):
    cuts = quantiles(seconds, n=100, method="inclusive")
    return {f"p{rank}, ms": cuts[rank - 1] * 1000 for rank in (50, 95, 99)}


async def one_at_a_time(servers, threads, turns):
    """The servers take turns, so that a slow spell of the machine falls on all of them."""
    first, later = ({name: [] for name in servers} for _ in range(2))
    async with AsyncExitStack() as stack:
        clients = {name: await stack.enter_async_context(server.client()) for name, server in servers.items()}
        for client in clients.values():
            await warm_up(client)
        for _ in range(threads):
            talks = {name: await Conversation.start(client) for name, client in clients.items()}
            for number in range(turns):
                for name, talk in talks.items():
                    # Let the other server finish what follows its answer, such as making a spare host.
                    await asyncio.sleep(0.25 if number < 2 else 0.05)
                    (later if number else first)[name].append(await talk.turn())
    return first, later


async def all_at_once(server, threads, turns):
    """Each thread has its own client, which sends the next turn as soon as the last has ended."""

    async def keep_busy(talk):
        return [await talk.turn() for _ in range(turns)]

    async with AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(server.client()) for _ in range(threads)]
        await warm_up(clients[0])
        talks = [await Conversation.start(client) for client in clients]
        began = time.perf_counter()
        await asyncio.gather(*(talk.turn() for talk in talks))
        opened = time.perf_counter()
        times = await asyncio.gather(*map(keep_busy, talks))
        ended = time.perf_counter()
    return {
        "all first turns, s": opened - began,
        "later turns a second": threads * turns / (ended - opened),
        **percentiles([seconds for thread in times for seconds in thread]),
        "memory, MB": server.memory_mb(),
        "processes": len(server.processes()),
    }
