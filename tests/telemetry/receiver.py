"""An OTLP receiver on loopback, over HTTP or gRPC, that decodes what it is sent."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler

from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service

from tests.support.model_server import LoopbackServer


@dataclass
class Span:
    name: str
    trace_id: str
    id: str
    parent_id: str
    attributes: dict
    failed: bool
    message: str
    resource: dict
    scope: str


def _value(value):
    kind = value.WhichOneof("value")
    return (
        [_value(item) for item in value.array_value.values] if kind == "array_value" else getattr(value, kind)
    )


def _attributes(owner):
    return {pair.key: _value(pair.value) for pair in owner.attributes}


def tree(spans, label=lambda span: span.name):
    """The spans as indented lines. Siblings are sorted, as parallel ones come in any order."""
    ids = {span.id for span in spans}

    def below(chosen):
        blocks = [
            [label(span), *(f"  {line}" for line in below([s for s in spans if s.parent_id == span.id]))]
            for span in chosen
        ]
        return [line for block in sorted(blocks) for line in block]

    return below([span for span in spans if span.parent_id not in ids])


class Receiver:
    """Set `status` to refuse requests, or to None to leave them unanswered until `wake()`."""

    def __init__(self):
        self.status = 200
        self.spans, self.headers, self.paths = [], [], []
        self.raw = b""
        self.requests = 0
        self._lock = threading.Lock()
        self._awake = threading.Event()
        self._grpc = None
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body, status = self.rfile.read(int(self.headers["Content-Length"])), receiver.status
                receiver._take(body if status == 200 else b"", self.headers.items(), self.path)
                if status is None:
                    receiver._awake.wait()
                self.send_response(status or 200)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *args):
                pass

        self._server = LoopbackServer(Handler).__enter__()
        self.url = self._server.origin

    def serve_grpc(self):
        import grpc

        def export(body, context):
            self._take(body, context.invocation_metadata(), "grpc")
            return b""

        methods = {"Export": grpc.unary_unary_rpc_method_handler(export)}
        name = service.DESCRIPTOR.services_by_name["TraceService"].full_name
        self._grpc = grpc.server(ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler(name, methods)])
        port = self._grpc.add_insecure_port("127.0.0.1:0")
        self._grpc.start()
        return f"http://127.0.0.1:{port}"

    def trace(self, result, index=0):
        return [span for span in self.spans if span.trace_id == result.telemetry[index].trace_id]

    def wake(self):
        self.status = 200
        self._awake.set()

    def close(self):
        self.wake()
        self._server.__exit__()
        if self._grpc:
            self._grpc.stop(None).wait()

    def _take(self, body, headers, path):
        is_otlp = path in ("grpc", "/v1/traces")
        request = service.ExportTraceServiceRequest.FromString(body if is_otlp else b"")
        with self._lock:
            self.requests += 1
            self.raw += body
            self.paths.append(path)
            self.headers.append({name.lower(): value for name, value in headers})
            self.spans += [
                Span(
                    span.name,
                    span.trace_id.hex(),
                    span.span_id.hex(),
                    span.parent_span_id.hex(),
                    _attributes(span),
                    span.status.code == span.status.STATUS_CODE_ERROR,
                    span.status.message,
                    _attributes(group.resource),
                    scoped.scope.name,
                )
                for group in request.resource_spans
                for scoped in group.scope_spans
                for span in scoped.spans
            ]
