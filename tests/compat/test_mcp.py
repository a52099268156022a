import asyncio

import anyio
from mcp import ClientSession

from deephost_adapter.compat.mcp import next_request_id


async def test_the_next_request_has_the_predicted_id():
    to_client, incoming = anyio.create_memory_object_stream()
    outgoing, sent = anyio.create_memory_object_stream()
    with to_client, incoming, outgoing, sent:
        client = ClientSession(incoming, outgoing)
        for _ in range(2):
            foretold = next_request_id(client)
            asking = asyncio.create_task(client.send_ping())
            assert (await sent.receive()).message.root.id == foretold
            asking.cancel()
