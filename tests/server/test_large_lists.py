"""A response costs the server a chunk of memory, whatever its length, and waits for a slow client."""

import asyncio
import json

import psutil
import pytest

from deephost.frontends.server.json_lists import json_list
from tests.server.support import says, texts


@pytest.mark.parametrize("is_async", [False, True])
async def test_an_item_is_made_only_when_the_client_has_taken_the_last(is_async):
    made = []
    chunks = []

    def item(number):
        made.append(number)
        return {"values": {"messages": [{"content": "é" * 300_000}] * 4, "empty": []}, "n": number}

    async def send(message):
        chunks.append(message.get("body", b""))
        assert len(made) <= sum(map(len, chunks)) // 2_400_000 + 1

    async def items():
        for number in range(5):
            yield item(number)

    response = await json_list(items() if is_async else map(item, range(5)))
    await response({}, asyncio.Event().wait, send)
    assert max(map(len, chunks)) < 2_000_000
    assert json.loads(b"".join(chunks)) == [item(number) for number in range(5)]


@pytest.mark.slow
async def test_histories_that_nobody_reads_hold_neither_memory_nor_others(server, client, http, thread):
    await client.threads.update(thread, metadata={"graph_id": "echo"})
    await client.threads.update_state(thread, {"messages": [("user", "word " * 20_000)] * 30})
    for number in range(20):
        await client.threads.update_state(thread, says(str(number)))
    process = psutil.Process(server.process.pid)
    before = process.memory_info().rss
    request = http.build_request("POST", f"/threads/{thread}/history", json={"limit": 1000})
    responses = await asyncio.gather(*(http.send(request, stream=True) for _ in range(8)))
    assert texts(await client.runs.wait(None, "echo", input=says("Hi."))) == ["Hi.", "You said: Hi."]
    assert process.memory_info().rss - before < 150e6  # Together they are 500 MB.
    states = json.loads(await responses[0].aread())
    assert [len(state["values"]["messages"]) for state in states] == [*range(50, 29, -1), 0]
    for response in responses:
        await response.aclose()
