"""`telemetry`: which providers record a runtime's turns, and the settings of the native one."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, Self

from pydantic import Field

from deephost_config.base import FabricBaseModel
from deephost_config.errors import Fault
from deephost_config.relay import RelayObservabilityConfig, RelayOpenTelemetryEndpointConfig

Provider = Literal["native", "relay"]

_NEEDS_RELAY = "needs NeMo Relay; move it to relay.observability"


class NativeComponentConfig(FabricBaseModel):
    """Collectors for native telemetry, in NeMo Fabric's form."""

    kind: Literal["observability"]
    """Other kinds need Relay."""
    enabled: bool = True
    """Whether its collectors are used."""
    config: RelayObservabilityConfig = Field(default_factory=RelayObservabilityConfig)
    """`opentelemetry` lists the collectors."""

    def faults(self) -> Iterator[Fault]:
        config = self.config
        for key, section in (("atof", config.atof), ("atif", config.atif)):
            if section and section.enabled:
                yield Fault(("config", key), _NEEDS_RELAY)
        for key in ("policy", "insecure_http_hosts"):
            if getattr(config, key):
                yield Fault(("config", key), _NEEDS_RELAY)
        for index, collector in enumerate(config.collectors):
            where = ("config", "opentelemetry", "endpoints", index)
            if collector.type == "full":
                yield Fault((*where, "type"), "'full' needs NeMo Relay; use 'gen_ai' or 'openinference'")
            changed = collector.model_dump(exclude_defaults=True)
            for key in ("attribute_mappings", "mark_projection", "mark_exclude_names"):
                if key in changed:
                    yield Fault((*where, key), _NEEDS_RELAY)


class NativeTelemetryConfig(FabricBaseModel):
    """Traces made with the OpenTelemetry SDK."""

    version: Literal[1] = 1
    """The version of this section's format."""
    components: list[NativeComponentConfig] = Field(default_factory=list)
    """The collectors. With none, the standard `OTEL_*` variables name one."""
    convention: Literal["gen_ai", "openinference"] | None = None
    """The spans' conventions for the collector that the variables name. By default `gen_ai`."""
    capture_content: bool | None = None
    """Record prompts, replies, tool arguments and tool output. By default off, unless
    `OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT` turns it on."""

    @property
    def collectors(self) -> list[RelayOpenTelemetryEndpointConfig]:
        return [collector for part in self.components if part.enabled for collector in part.config.collectors]

    def faults(self) -> Iterator[Fault]:
        if self.convention and self.components:
            yield Fault(("convention",), "does not apply beside components; each endpoint has its own type")


class TelemetryProviderConfig(FabricBaseModel):
    """One provider's settings."""

    config: NativeTelemetryConfig | None = None
    """For `native` only. Relay's settings are under `relay`."""


class TelemetryConfig(FabricBaseModel):
    """Tracing, which is off unless a provider is named."""

    providers: dict[Provider, TelemetryProviderConfig] = Field(default_factory=dict)
    """`native`, `relay` or both. `{}` is enough for either."""

    @property
    def native(self) -> NativeTelemetryConfig | None:
        """Native telemetry's settings, if it is on and has somewhere to send."""
        if "native" not in self.providers:
            return None
        native = self.providers["native"].config or NativeTelemetryConfig()
        return native if native.collectors or not native.components else None

    def faults(self) -> Iterator[Fault]:
        if "relay" in self.providers and self.providers["relay"].config:
            yield Fault(("providers", "relay", "config"), "is not read; Relay's settings go under relay")

    def enable_native(self, *, config: Mapping[str, Any] | None = None) -> Self:
        """Turn native telemetry on. Without `config`, its settings stay as they are."""
        if config is not None or "native" not in self.providers:
            self.providers["native"] = TelemetryProviderConfig.model_validate({"config": config})
        return self

    def enable_relay(self) -> Self:
        self.providers["relay"] = TelemetryProviderConfig()
        return self

    def remove_provider(self, provider: Provider) -> Self:
        self.providers.pop(provider, None)
        return self
