"""A model server on loopback that speaks OpenAI's chat completions and is as strict about history."""

import itertools
import json
import re
import sys
import threading
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_ids = itertools.count(1)


def call(name, /, **args):
    return {"name": name, "arguments": json.dumps(args)}


@dataclass
class Reply:
    text: str = ""
    calls: list = field(default_factory=list)
    reasoning: str = ""
    usage: dict = field(default_factory=dict)
    status: int = 200
    """Any other makes `text` the error's message."""
    headers: dict = field(default_factory=dict)
    finish_reason: str | None = None
    cut_off: bool = False
    """A streamed reply ends after its text."""
    gate: threading.Event | None = None
    """The reply is not finished until this is set. A streamed one sends its text first."""


def hang(text=""):
    return Reply(text, gate=threading.Event())


@dataclass
class Request:
    body: dict
    headers: dict

    @property
    def messages(self):
        return self.body["messages"]

    @property
    def last(self):
        return text_of(self.messages[-1])

    @property
    def system(self):
        return "".join(text_of(message) for message in self.messages if message["role"] == "system")

    @property
    def inputs(self):
        return [text_of(message) for message in self.messages if message["role"] == "user"]

    @property
    def tools(self):
        return {tool["function"]["name"] for tool in self.body.get("tools", ())}


def text_of(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(block.get("text", "") for block in content)


class LoopbackServer(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # A cancelled turn hangs up.
            super().handle_error(request, client_address)


class JsonHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def read(self):
        length = int(self.headers.get("content-length", 0))
        if len(body := self.rfile.read(length)) < length:
            raise ConnectionResetError("The client hung up in the middle of its request.")
        return body

    def send(self, status, value, headers=None):
        data = json.dumps(value).encode()
        self.send_response(status)
        for name, text in {
            "Content-Type": "application/json",
            "Content-Length": len(data),
            **(headers or {}),
        }.items():
            self.send_header(name, text)
        self.end_headers()
        self.wfile.write(data)


class ModelServer(LoopbackServer):
    """Gives the replies queued by `will`, and after them those of `otherwise`.

    A reply is a text, a `call`, a list of calls, a `Reply`, or a function from the `Request` to one of those.
    Each counts as 10 tokens in and 5 out, unless it says otherwise.
    """

    def __init__(self):
        super().__init__(_Handler)
        self.url = f"{self.origin}/v1"
        self.requests = []
        self.models = []
        self.otherwise = lambda request: f"echo: {request.last}"
        self._queue = deque()

    def will(self, *replies):
        self._queue.extend(replies)

    def reply_to(self, request):
        self.requests.append(request)
        if fault := _history_fault(request.messages):
            return Reply(fault, status=400)
        reply = self._queue.popleft() if self._queue else self.otherwise
        reply = reply(request) if callable(reply) else reply
        if isinstance(reply, str):
            return Reply(reply)
        return (
            reply if isinstance(reply, Reply) else Reply(calls=reply if isinstance(reply, list) else [reply])
        )


def _history_fault(messages):
    waiting = set()
    for message in messages:
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                return "a tool message answers no open call"
            waiting.remove(message["tool_call_id"])
        elif waiting:
            break
        else:
            waiting = {made["id"] for made in message.get("tool_calls") or ()}
    return "a tool call has no result" if waiting else None


class _Handler(JsonHandler):
    def do_GET(self):
        self.send(200, {"object": "list", "data": self.server.models})

    def do_POST(self):
        body = json.loads(self.read())
        reply = self.server.reply_to(
            Request(body, {name.lower(): text for name, text in self.headers.items()})
        )
        if reply.status != 200:
            return self.send(reply.status, {"error": {"message": reply.text}}, reply.headers)
        calls = [
            {"index": index, "id": f"call_{next(_ids)}", "type": "function", "function": function}
            for index, function in enumerate(reply.calls)
        ]
        usage = {"prompt_tokens": 10, "completion_tokens": 5, **reply.usage}
        usage["total_tokens"] = usage["prompt_tokens"] + usage["completion_tokens"]
        head = {"id": f"chatcmpl-{next(_ids)}", "created": 1, "model": body["model"]}
        ending = {"index": 0, "finish_reason": reply.finish_reason or ("tool_calls" if calls else "stop")}
        extras = {"tool_calls": calls} if calls else {}
        thought = {"reasoning_content": reply.reasoning} if reply.reasoning else {}
        if not body.get("stream"):
            self._wait(reply)
            message = {"role": "assistant", "content": reply.text, **thought, **extras}
            return self.send(200, {**head, "choices": [{**ending, "message": message}], "usage": usage})
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Connection", "close")
        self.end_headers()
        words = [{"content": word} for word in re.findall(r"\s*\S+\s*", reply.text)]
        for delta in [{"role": "assistant", **thought}, *words]:
            self._event({**head, "choices": [{"index": 0, "delta": delta}]})
        self._wait(reply)
        if reply.cut_off:
            return None
        self._event({**head, "choices": [{**ending, "delta": extras}]})
        self._event({**head, "choices": [], "usage": usage})
        self.wfile.write(b"data: [DONE]\n\n")
        return None

    def _event(self, value):
        self.wfile.write(f"data: {json.dumps(value)}\n\n".encode())

    def _wait(self, reply):
        while reply.gate and not reply.gate.wait(0.02) and not self.server.closing.is_set():
            pass
