"""A model server that answers at once. It prints its port, and ends when its stdin closes.

An input that starts with "task" gets three tool calls, one after the other, before its answer.
"""

import asyncio
import itertools
import json
import re
import sys

STEPS = [
    ("ls", {"path": "/"}),
    ("read_file", {"file_path": "/input.txt"}),
    ("write_file", {"file_path": "/output.txt", "content": "done"}),
]
HEAD = "HTTP/1.1 200 OK\r\nContent-Type: application/json"
serial = itertools.count()


def reply_to(messages):
    message = {"role": "assistant", "content": "Noted, and I will keep it in mind."}
    first = next(sent for sent in messages if sent["role"] == "user")
    if first["content"].startswith("task") and (
        done := sum(sent["role"] == "tool" for sent in messages)
    ) < len(STEPS):
        function = {"name": STEPS[done][0], "arguments": json.dumps(STEPS[done][1])}
        message.update(
            content="", tool_calls=[{"id": f"call_{next(serial)}", "type": "function", "function": function}]
        )
    return {
        "id": f"chatcmpl-{next(serial)}",
        "object": "chat.completion",
        "created": 1,
        "model": "bench",
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15},
    }


async def answer(reader, writer):
    try:
        while True:
            length = re.search(rb"content-length: (\d+)", (await reader.readuntil(b"\r\n\r\n")).lower())
            reply = (
                reply_to(json.loads(await reader.readexactly(int(length[1])))["messages"])
                if length
                else {"data": []}
            )
            body = json.dumps(reply)
            writer.write(f"{HEAD}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
    except (EOFError, ConnectionError):
        writer.close()


async def main():
    server = await asyncio.start_server(answer, "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(main())
