"""A model server on loopback that speaks Chat Completions, Responses and Anthropic's Messages.

It refuses what those services refuse, and any request that does not fit their SDKs' parameter types.
"""

import json
import sys
import threading
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import ModuleType
from urllib.parse import urlsplit

from tests.support.apis import chat, claude, responses
from tests.support.apis.sdk_types import Refused
from tests.support.apis.shared import check_calls_are_answered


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
    api: ModuleType = chat

    @property
    def messages(self):
        """In the shape of Chat Completions, whatever the API."""
        return self.api.messages_of(self.body)

    @property
    def last(self):
        return text_of(self.messages[-1])

    @property
    def is_probe(self):
        return self.last.endswith("Reply with the one word OK.") and "tests the connection" in self.last

    @property
    def system(self):
        return "".join(text_of(message) for message in self.messages if message["role"] == "system")

    @property
    def inputs(self):
        return [text_of(message) for message in self.messages if message["role"] == "user"]

    @property
    def tools(self):
        return self.api.tool_names(self.body)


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

    `quirks` makes it act as one service does: see `apis/chat.py` and `apis/claude.py`. `forbidden` holds texts
    for which a request is refused with no reason given. `refusals` lists why requests were refused. `gateway`
    sees each request first, and may give a `Reply` in place of the model's. A probe uses up no queued reply.
    """

    def __init__(self, *quirks):
        super().__init__(_Handler)
        self.quirks, self.forbidden, self.refusals = set(quirks), [], []
        self.gateway = lambda request: None
        self.given = []  # The opaque values in its replies.
        self.url = f"{self.origin}/v1"
        self.requests = []
        self.models = []
        self.otherwise = lambda request: f"echo: {request.last}"
        self._queue = deque()

    def will(self, *replies):
        self._queue.extend(replies)

    def reply_to(self, request):
        self.requests.append(request)
        reply = self.gateway(request)
        if reply:
            self.refusals.append(reply.text)
            return reply
        try:
            request.api.check(request.body, self)
            check_calls_are_answered(request.messages)
            if any(text in json.dumps(request.body) for text in self.forbidden):
                raise Refused("Bad request.")
        except Refused as refusal:
            self.refusals.append(str(refusal))
            return Reply(str(refusal), status=refusal.status)
        reply = self._queue.popleft() if self._queue and not request.is_probe else self.otherwise
        reply = reply(request) if callable(reply) else reply
        if isinstance(reply, str):
            return Reply(reply)
        return (
            reply if isinstance(reply, Reply) else Reply(calls=reply if isinstance(reply, list) else [reply])
        )


class _Handler(JsonHandler):
    def do_GET(self):
        self.send(200, {"object": "list", "data": self.server.models})

    def do_POST(self):
        body = json.loads(self.read())
        api = next((api for api in (responses, claude) if urlsplit(self.path).path.endswith(api.PATH)), chat)
        headers = {name.lower(): text for name, text in self.headers.items()}
        reply = self.server.reply_to(Request(body, headers, api))
        if reply.status != 200:
            return self.send(reply.status, {"error": {"message": reply.text}}, reply.headers)
        whole, early, late = api.answer(body, reply, self.server)
        if not body.get("stream"):
            self._wait(reply)
            return self.send(200, whole)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Connection", "close")
        self.end_headers()
        self._stream(early)
        self._wait(reply)
        return None if reply.cut_off else self._stream(late)

    def _stream(self, events):
        for event in events:
            name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
            self.wfile.write(
                f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()
            )

    def _wait(self, reply):
        while reply.gate and not reply.gate.wait(0.02) and not self.server.closing.is_set():
            pass
