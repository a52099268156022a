"""`telemetry`: where traces go."""

from typing import Any

from pydantic import Field

from deephost_config.base import FabricBaseModel


class TelemetryConfig(FabricBaseModel):
    """Tracing, which is off unless a provider is named."""

    providers: dict[str, Any] = Field(default_factory=dict)
