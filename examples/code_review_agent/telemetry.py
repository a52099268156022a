"""The code review agent, traced by NeMo Relay. Both need deephost's `relay` extra and a collector."""

from typing import Literal

from deephost import (
    FabricConfig,
    RelayAtifConfig,
    RelayAtofConfig,
    RelayObservabilityConfig,
    RelayOpenTelemetryConfig,
    RelayOpenTelemetryEndpointConfig,
)


def with_relay_otel(config: FabricConfig, endpoint: str = "http://localhost:4318/v1/traces") -> FabricConfig:
    """A copy of `config` that sends GenAI spans to an OpenTelemetry collector."""
    return _with_relay(config, "gen_ai", endpoint)


def with_relay_openinference(
    config: FabricConfig, endpoint: str = "http://localhost:6006/v1/traces"
) -> FabricConfig:
    """A copy of `config` that sends OpenInference spans, by default to a local Phoenix."""
    return _with_relay(config, "openinference", endpoint)


def _with_relay(
    config: FabricConfig, spans: Literal["gen_ai", "openinference"], endpoint: str
) -> FabricConfig:
    name = config.metadata.name
    collector = RelayOpenTelemetryEndpointConfig(type=spans, endpoint=endpoint, service_name=name)
    return config.model_copy(deep=True).enable_relay(
        observability=RelayObservabilityConfig(
            atof=RelayAtofConfig(enabled=True),
            atif=RelayAtifConfig(enabled=True, agent_name=name),
            opentelemetry=RelayOpenTelemetryConfig(enabled=True, endpoints=[collector]),
        )
    )
