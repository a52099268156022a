"""Servers on loopback for a sandbox to reach: a web server, and a company's proxy."""

import base64
import functools
import select
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer

# Not 127.0.0.1, which in a sandbox is its own.
WEB_ADDRESS = "127.0.0.2"
PROXY_PASSWORD = "p@ss-of-the-company"


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def handle_error(self, request, client_address):
        pass  # A client that breaks off.

    def server_bind(self):
        self.socket.bind(self.server_address)  # The base class would look the address's name up.
        self.server_address = self.socket.getsockname()

    @property
    def place(self):
        return "{}:{}".format(*self.server_address)


@contextmanager
def _running(address, handler, context=None):
    with _Server((address, 0), handler) as server:
        server.seen = []
        if context:
            server.socket = context.wrap_socket(
                server.socket, server_side=True, do_handshake_on_connect=False
            )
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class _Files(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_request(self, *arguments):
        self.server.seen.append((self.requestline, self.headers))

    def log_message(self, *arguments):
        pass

    def do_POST(self):
        """Echoes the body."""
        body = self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def web_server(folder, *, address=WEB_ADDRESS, certificates=None):
    """Serves a folder. `seen` has each request's line and headers."""
    context = None
    if certificates:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificates / "server.pem", certificates / "server.key")
    return _running(address, functools.partial(_Files, directory=folder), context)


def make_certificates(folder):
    """`ca.pem`, and a certificate from it for `WEB_ADDRESS` and `*.example.test`.

    Also for `localhost`, which npm 10 checks in place of an address when it goes through any proxy.
    """

    def issue(name, *options):
        key = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key")
        command = ["openssl", "req", "-x509", *key, "-out", f"{name}.pem", "-subj", f"/CN={name}", *options]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    issue("ca", "-addext", "keyUsage=keyCertSign")
    issue(
        *("server", "-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"),
        *("-addext", f"subjectAltName=IP:{WEB_ADDRESS},DNS:*.example.test,DNS:localhost"),
    )
    return folder


class _CompanyProxy(BaseHTTPRequestHandler):
    """Wants a password, and knows every name as `WEB_ADDRESS`."""

    rbufsize = 0

    def log_message(self, *arguments):
        pass

    def do_CONNECT(self):
        if self._is_admitted():
            self.send_response(200)
            self.end_headers()
            self._join(self.path, b"")

    def do_GET(self):
        if self._is_admitted():
            _, _, authority, path = self.path.split("/", 3)
            self._join(authority, f"{self.command} /{path} HTTP/1.1\r\nHost: {authority}\r\n\r\n".encode())

    do_HEAD = do_GET

    def _is_admitted(self):
        self.server.seen.append(f"{self.command} {self.path}")
        expected = "Basic " + base64.b64encode(f"ann:{PROXY_PASSWORD}".encode()).decode()
        if self.headers["proxy-authorization"] != expected:
            self.send_error(407)
        return self.headers["proxy-authorization"] == expected

    def _join(self, authority, first):
        port = int(authority.rpartition(":")[2])
        with socket.create_connection((WEB_ADDRESS, port)) as server, suppress(OSError):
            server.sendall(first)
            other = {server: self.connection, self.connection: server}
            while True:
                for source in select.select(list(other), [], [])[0]:
                    data = source.recv(1 << 16)
                    if not data:
                        return
                    other[source].sendall(data)


def company_proxy():
    """`seen` has each request's method and target."""
    return _running("127.0.0.1", _CompanyProxy)
