"""A receiver of webhooks on loopback, which checks each with the library's own verifier."""

import base64
import threading
from http.server import BaseHTTPRequestHandler

from standardwebhooks import Webhook

from tests.support.model_server import LoopbackServer

SECRET = "whsec_" + base64.b64encode(b"a secret that only the tests use").decode()


class WebhookReceiver(LoopbackServer):
    def __init__(self):
        super().__init__(_Handler)
        self.calls = []
        """The path, the `webhook-id` and the body of each call whose signature is right."""
        self.taken = []
        """The path and the body of those that were answered with 204."""
        self.statuses = []
        """The next answers. After them it answers 204."""
        self.answering = threading.Event()
        self.answering.set()

    def bodies(self, path):
        return [body for called, _, body in self.calls if called == path]

    def __exit__(self, *exception):
        self.answering.set()
        super().__exit__(*exception)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = Webhook(SECRET).verify(
            self.rfile.read(int(self.headers["content-length"])), dict(self.headers)
        )
        status = self.server.statuses.pop(0) if self.server.statuses else 204
        self.server.calls.append((self.path, self.headers["webhook-id"], body))
        if status == 204:
            self.server.taken.append((self.path, body))
        self.server.answering.wait()
        self.send_response(status)
        self.send_header("location", "/elsewhere")
        self.end_headers()

    def log_message(self, *arguments):
        pass
