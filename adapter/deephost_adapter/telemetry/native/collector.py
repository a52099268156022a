"""Set up the exporter for one collector, from the config or the standard variables."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any
from urllib.parse import urlsplit

from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import SpanExporter

from deephost.resolve.checks.telemetry import otlp_variable
from deephost.resolve.redaction.credentials import without_credentials
from deephost_adapter.telemetry.native.delivery import Delivery
from deephost_adapter.telemetry.native.gen_ai import GEN_AI
from deephost_adapter.telemetry.native.openinference import OPENINFERENCE
from deephost_config.relay import RelayOpenTelemetryEndpointConfig as EndpointConfig
from deephost_config.variables import expand_values

_VERSION = version("deephost")
_HEADER_VARIABLES = ("OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS")


class Collector:
    """One destination for traces, with its own tracer and naming convention."""

    def __init__(
        self, endpoint: EndpointConfig | None, convention: str, agent_name: str, capture_content: bool
    ) -> None:
        """Without an `endpoint`, the SDK reads the `OTEL_EXPORTER_OTLP_*` variables."""
        address = endpoint.endpoint if endpoint else otlp_variable("ENDPOINT")
        self.address = without_credentials(address) if address else None
        self.convention_name = convention
        self.convention = OPENINFERENCE if convention == "openinference" else GEN_AI
        self.capture_content = capture_content
        provider = TracerProvider(
            resource=_resource(endpoint, agent_name),
            shutdown_on_exit=False,
            # OpenInference spends several attributes on each message, and the SDK keeps the last 128.
            span_limits=SpanLimits(max_span_attributes=SpanLimits.UNSET),
        )
        self.delivery = Delivery(_exporter(endpoint), large_spans=capture_content)
        provider.add_span_processor(self.delivery)
        self.tracer = provider.get_tracer(
            endpoint.instrumentation_scope if endpoint else "deephost", _VERSION
        )


def _resource(endpoint: EndpointConfig | None, agent_name: str) -> Resource:
    attributes: dict[str, Any] = {"service.name": agent_name, **OTELResourceDetector().detect().attributes}
    if endpoint:
        attributes |= endpoint.resource_attributes
        named = endpoint.model_dump(exclude_defaults=True)
        for part in ("name", "namespace", "version"):
            value = named.get(f"service_{part}")
            if value:
                attributes[f"service.{part}"] = value
    return Resource.create(attributes)


def _exporter(endpoint: EndpointConfig | None) -> SpanExporter:
    grpc = (endpoint.transport if endpoint else otlp_variable("PROTOCOL")) == "grpc"
    if endpoint is None:
        return _exporter_class(grpc)()
    url = urlsplit(endpoint.endpoint)
    if not grpc and url.path in ("", "/"):
        url = url._replace(path="/v1/traces")
    headers = expand_values(endpoint.headers, os.environ)
    headers |= {name: os.environ[key].strip() for name, key in endpoint.header_env.items()}
    with _without_ambient_headers():
        return _exporter_class(grpc)(  # type: ignore[call-arg]
            endpoint=url.geturl(),
            headers={name.lower(): value for name, value in headers.items()},  # gRPC takes no capitals.
            timeout=endpoint.timeout_millis / 1000,
        )


def _exporter_class(grpc: bool) -> type[SpanExporter]:
    # Only the one in use is imported, and gRPC never before a fork.
    if grpc:
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc

        return over_grpc.OTLPSpanExporter
    from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http

    return over_http.OTLPSpanExporter


@contextmanager
def _without_ambient_headers() -> Iterator[None]:
    """Hide the standard header variables, which hold one collector's key but reach every exporter."""
    hidden = {name: os.environ.pop(name) for name in _HEADER_VARIABLES if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(hidden)
